"""Failures that are not the fault of the job's own code, and the hook's decisions that bear on them."""

from runyard.core.calls import ListAnnotations
from runyard.core.diagnosis import is_for_github
from runyard.core.facts import AdmissionsStored, AnnotationsListed
from runyard.core.fleet import Fleet
from runyard.core.history import AdmissionRecord, JobRecord, OutcomesRecord
from runyard.core.hosts import HostReport
from runyard.core.jobs import Job, owner_of
from runyard.core.model import Demand, Host
from runyard.core.outcomes import OutcomeBatch
from runyard.core.reasons import Problem, Reason
from runyard.core.record.recent import remember
from runyard.core.standing import Admission, Verdict
from runyard.core.timers import Alarm

LONG_HOLD_S = 120.0
QUEUE_LIMIT_S = 86_400.0
BLOCKED_FOR_S = 6 * 3600.0  # unless a job on GitHub's own runners starts sooner
REMEMBERED = 200
_NEVER_STARTED = {
    "payments have failed": Reason.ACCOUNT_BLOCKED,
    "account is locked": Reason.ACCOUNT_BLOCKED,
    "budget is preventing": Reason.ACCOUNT_QUOTA,
    "was not acquired by runner": Reason.NO_RUNNER,
    "while awaiting a runner": Reason.NO_RUNNER,
}


def admissions_reported(fleet: Fleet, host: Host, report: HostReport) -> None:
    """And its test outcomes, which the host also keeps until they are stored."""
    for batch in report.outcomes:
        if batch.id not in host.admissions:
            fleet.outcome.history.append(OutcomesRecord(host.name, batch))
    for each in report.admissions:
        if each.id in host.admissions:
            continue
        fleet.outcome.history.append(AdmissionRecord(host.name, each))
        fleet.failed_open += each.verdict is Verdict.FAILED_OPEN
        if each.held_s >= LONG_HOLD_S:
            key = (each.runner.lower(), each.run_id)
            remember(fleet.long_holds, key, None, REMEMBERED)
            if job := fleet.cut_short.pop(key, None):
                fleet.want_read(ListAnnotations(job.repo, job))
    kept: tuple[Admission | OutcomeBatch, ...] = (*report.admissions, *report.outcomes)
    host.admissions = {each.id: host.admissions.get(each.id, False) for each in kept}


def admissions_stored(fleet: Fleet, fact: AdmissionsStored) -> None:
    if host := fleet.hosts.get(fact.host):
        host.admissions.update(dict.fromkeys(fact.ids & host.admissions.keys(), True))
        fleet.reorder[host.name] = host


def note_loss(fleet: Fleet, host: Host, demand: Demand | None) -> None:
    host.lost_at.append(fleet.now)
    if demand is not None:
        remember(fleet.lost_jobs, demand.job.id, None, REMEMBERED)


def job_started(fleet: Fleet, job: Job) -> None:
    if owner_of(job.repo) in fleet.blocked_owners and is_for_github(job.labels):
        unblock(fleet, owner_of(job.repo))


def unblock(fleet: Fleet, owner: str) -> None:
    del fleet.blocked_owners[owner]
    fleet.timers.cancel((Alarm.ACCOUNT, owner))
    fleet.notice(owner, None)


def classify(fleet: Fleet, job: Job) -> Reason | None:
    """What can be told at once. Annotations cost calls, so they are read only where there is a suspicion."""
    if job.conclusion not in ("failure", "cancelled"):
        return None
    if job.id in fleet.lost_jobs:
        return Reason.RUNNER_LOST
    if job.started_at is None:
        if (job.completed_at or fleet.now) >= job.queued_at + QUEUE_LIMIT_S:
            return Reason.NO_RUNNER
        if (
            job.conclusion == "failure"
            and job.run_attempt == 1
            and owner_of(job.repo) not in fleet.blocked_owners
        ):
            fleet.want_read(ListAnnotations(job.repo, job))
        elif job.conclusion == "failure" and is_for_github(job.labels):
            return fleet.blocked_owners.get(owner_of(job.repo))
    elif fleet.standing:
        # A timeout concludes as a superseded run does. The hook's record and the job's end come in any order.
        key = (job.runner_name.lower(), job.run_id)
        if key in fleet.long_holds:
            fleet.want_read(ListAnnotations(job.repo, job))
        else:
            remember(fleet.cut_short, key, job, REMEMBERED)
    return None


def annotations_listed(fleet: Fleet, fact: AnnotationsListed) -> None:
    job, text = fact.call.job, " ".join(fact.messages).lower()
    if job.started_at is not None:
        reason = Reason.ADMISSION_HOLD if "exceeded the maximum execution time" in text else None
    else:
        reason = next((reason for words, reason in _NEVER_STARTED.items() if words in text), None)
    if reason is None:
        return
    fleet.outcome.history.append(JobRecord(job, failure=reason))
    if reason in (Reason.ACCOUNT_BLOCKED, Reason.ACCOUNT_QUOTA):
        owner = owner_of(job.repo)
        fleet.blocked_owners[owner] = reason
        fleet.timers.set((Alarm.ACCOUNT, owner), fleet.now + BLOCKED_FOR_S)
        fleet.notice(owner, Problem(reason))
