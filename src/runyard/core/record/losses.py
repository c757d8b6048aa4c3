"""Finding the runs in which a job may have been killed.

A suspicion costs a few calls and proves nothing: only a job that GitHub says failed on that runner counts.
"""

from runyard.core.fleet import Fleet
from runyard.core.jobs import Job, JobStatus, Run, owner_of
from runyard.core.journal import Stage
from runyard.core.model import Host
from runyard.core.reasons import Reason
from runyard.core.record import missing, reruns, runners
from runyard.core.rental import Posting

REMEMBERED_S = 3600.0  # GitHub takes about ten minutes to fail a job whose runner was killed
FAILURES_KEPT = 50


def newest_listed(fleet: Fleet, repo: str, runs: tuple[Run, ...]) -> None:
    """A run that began and ended unseen shows nowhere else."""
    for runner, lost in fleet.missing.items():
        if lost.scope in (repo, owner_of(repo)) and repo not in lost.sought_in:
            lost.sought_in.add(repo)
            for run in runs:
                spared = run.status is JobStatus.COMPLETED and (run.failed_at or 0) < lost.since
                if not spared and run.created_at <= lost.noticed_at:
                    reruns.suspect(fleet, Posting(repo, run.id, run.attempt), runner, lost.since)
    for runner, lost in list(fleet.missing.items()):
        if lost.noticed_at < fleet.now - REMEMBERED_S:
            missing.drop(fleet, runner)


def instance_lost(fleet: Fleet, host: Host, lost_from: float) -> None:
    """It has ended, and not by force of ours."""
    assert host.instance is not None
    at_work = [runner for runner in host.runners.values() if runner.stage is not Stage.STOPPING]
    for runner in at_work:
        reruns.runner_lost(fleet, runner)
    _forget_old_instances(fleet)
    if at_work or host.instance.leaving in (None, Reason.RECLAIMED):
        fleet.mark(reruns.LOST_HOST + host.name, lost_from)
        for job in host.instance.failed_jobs:
            # If it has not reported since our restart, it may have ended at any time before.
            _weigh(fleet, job, lost_from if host.report else job.started_at or job.queued_at)


def _forget_old_instances(fleet: Fleet) -> None:
    needed = {runners.host_of(fleet, runner) for loss in fleet.losses.values() for runner in loss.lost_from}
    for key, at in list(fleet.marks.items()):
        name = key.removeprefix(reruns.LOST_HOST)
        if name != key and name not in needed and at < fleet.now - REMEMBERED_S:
            fleet.mark(key, None)


def job_running(fleet: Fleet, job: Job) -> None:
    """GitHub shows it so for minutes after its runner has gone, and we may be down when it fails."""
    if (lost_from := _known_lost_from(fleet, job)) is not None:
        reruns.suspect(fleet, Posting.of(job), job.runner_name, min(lost_from, job.started_at or lost_from))


def job_failed(fleet: Fleet, job: Job, host_name: str) -> None:
    host, lost_from = fleet.hosts.get(host_name), _known_lost_from(fleet, job)
    if host and host.instance and host.instance.warned_at is not None:  # it has probably gone
        fleet.inventory.hasten()
        fleet.rematch = True
    if lost_from is not None:
        _weigh(fleet, job, lost_from)
    elif job.id in fleet.lost_jobs:
        if reruns.is_judged(fleet, host_name):
            _weigh(fleet, job, job.started_at or job.queued_at)
        else:
            reruns.report_unjudged(fleet, job)
    elif host is not None and host.instance is not None:  # the cloud will say whether it has ended
        host.instance.failed_jobs = [*host.instance.failed_jobs[-FAILURES_KEPT:], job]
    elif host and host.report and host.silent_since is not None and reruns.is_judged(fleet, host_name):
        _weigh(fleet, job, host.silent_since - reruns.NOTICED_WITHIN_S)


def _known_lost_from(fleet: Fleet, job: Job) -> float | None:
    if (loss := fleet.losses.get(job.run_id)) and job.runner_name in loss.lost_from:
        return loss.lost_from[job.runner_name]
    if lost := fleet.missing.get(job.runner_name):
        return lost.since
    return fleet.marks.get(reruns.LOST_HOST + runners.host_of(fleet, job.runner_name))


def _weigh(fleet: Fleet, job: Job, lost_from: float) -> None:
    if (job.completed_at or fleet.now) >= lost_from and (
        loss := reruns.suspect(fleet, Posting.of(job), job.runner_name, lost_from)
    ):
        loss.jobs[job.id] = job
