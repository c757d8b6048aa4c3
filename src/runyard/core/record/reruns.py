"""Runs that have lost a runner: noted at once, judged when they end, and run again or reported."""

from dataclasses import replace

from runyard.core.budget import back_off_s
from runyard.core.calls import ReadEnding, Rerun
from runyard.core.facts import EndingRead
from runyard.core.fleet import Fleet
from runyard.core.history import Decision, JobRecord, Metric
from runyard.core.jobs import Job, JobStatus
from runyard.core.journal import Stage
from runyard.core.model import Host, Runner
from runyard.core.pools import is_instance_id
from runyard.core.reasons import Problem, Reason
from runyard.core.record import postings, runners
from runyard.core.rental import Loss, Posting
from runyard.core.reruns import CLOCK_SLACK_S, EndedJob, Judgement, RunEnding, judge
from runyard.core.timers import Alarm

NOTICED_WITHIN_S = 60.0  # a loss may have begun this long before we knew
SHUTDOWN_S = 2 * NOTICED_WITHIN_S  # from then on, a step's failure is no longer put down to it
LOOK_EVERY_S = 60.0
GIVE_UP_AFTER_S = 7 * 86_400.0
HOST_REMEMBERED_S = 3600.0  # GitHub takes about ten minutes to fail a job whose runner was killed
FAILURES_KEPT = 50
_FINAL = (Reason.NOT_FOUND, Reason.MISSING_PERMISSION)
MOST_REFUSALS = 3


def restore(fleet: Fleet) -> None:
    postings.restore(fleet)
    for key, at in fleet.marks.items():
        if key.startswith("killed "):
            _, run_id, attempt, repo, runner = key.split(maxsplit=4)
            loss = fleet.losses.setdefault(int(run_id), Loss(repo, int(run_id), int(attempt)))
            loss.lost_from[runner] = at
            fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now)


def runner_lost(fleet: Fleet, runner: Runner) -> None:
    """It was never seen to end its job. That is known for sure only once GitHub has named the runner."""
    if _is_judged(fleet, runner.host.name):
        guessed = Posting.of(runner.demand.job) if runner.demand else None
        for posting in dict.fromkeys(filter(None, (guessed, fleet.postings.get(runner.name)))):
            _suspect(fleet, posting, runner.name, runner.created_at - CLOCK_SLACK_S)


def host_lost(fleet: Fleet, host: Host, lost_from: float) -> None:
    """An instance has ended, and not by our doing."""
    assert host.instance is not None
    at_work = [runner for runner in host.runners.values() if runner.stage is not Stage.STOPPING]
    for runner in at_work:
        runner_lost(fleet, runner)
    _forget_old_hosts(fleet)
    if at_work or host.instance.leaving in (None, Reason.RECLAIMED):
        fleet.mark(f"lost was/{host.name}", lost_from)
        for job in host.instance.failed_jobs:
            _weigh(fleet, job, host.name, lost_from)


def _forget_old_hosts(fleet: Fleet) -> None:
    needed = {runners.host_of(fleet, runner) for loss in fleet.losses.values() for runner in loss.lost_from}
    for key, at in list(fleet.marks.items()):
        name = key.removeprefix("lost was/")
        if name != key and name not in needed and at < fleet.now - HOST_REMEMBERED_S:
            fleet.mark(key, None)


def job_running(fleet: Fleet, job: Job) -> None:
    """GitHub shows it so for minutes after its instance has ended, and we may be down when it fails."""
    lost_from = fleet.marks.get(f"lost was/{runners.host_of(fleet, job.runner_name)}")
    if lost_from is not None:
        _suspect(fleet, Posting.of(job), job.runner_name, min(lost_from, job.started_at or lost_from))


def job_failed(fleet: Fleet, job: Job, host_name: str) -> None:
    host, loss = fleet.hosts.get(host_name), fleet.losses.get(job.run_id)
    lost_from = loss.lost_from.get(job.runner_name) if loss else None
    if lost_from is None:
        lost_from = fleet.marks.get(f"lost was/{host_name}")
    if lost_from is None and host is not None:
        if job.id in fleet.lost_jobs or (host.instance is not None and host.report is None):
            lost_from = job.started_at or job.queued_at
        elif host.report is not None and host.silent_since is not None:
            lost_from = host.silent_since - NOTICED_WITHIN_S
    if lost_from is not None:
        _weigh(fleet, job, host_name, lost_from)
    elif host is not None and host.instance is not None:
        host.instance.failed_jobs = [*host.instance.failed_jobs[-FAILURES_KEPT:], job]


def _weigh(fleet: Fleet, job: Job, host_name: str, lost_from: float) -> None:
    if (job.completed_at or fleet.now) < lost_from:
        return
    if _is_judged(fleet, host_name):
        if loss := _suspect(fleet, Posting.of(job), job.runner_name, lost_from):
            loss.jobs[job.id] = job
    elif job.id in fleet.lost_jobs:
        fleet.count(Metric.JOBS_KILLED)
        _report(fleet, job.repo, job.id, job.runner_name, Reason.RERUNS_OFF)


def _is_judged(fleet: Fleet, host_name: str) -> bool:
    """A loss on an instance is, even with re-runs off, so that it is reported."""
    return is_instance_id(host_name) or fleet.policy.reruns.own_hosts


def _is_on(fleet: Fleet, host_name: str) -> bool:
    reruns = fleet.policy.reruns
    return reruns.pools if is_instance_id(host_name) else reruns.own_hosts


def _key(loss: Loss, runner: str) -> str:
    return f"killed {loss.run_id} {loss.attempt} {loss.repo} {runner}"


def _suspect(fleet: Fleet, posting: Posting, runner: str, lost_from: float) -> Loss | None:
    """None if a later attempt is under suspicion already."""
    loss = fleet.losses.get(posting.run_id)
    if loss is not None and loss.attempt > posting.attempt:
        return None
    if loss is not None and loss.attempt < posting.attempt:
        _overtaken(fleet, loss)
    loss = fleet.losses.setdefault(posting.run_id, Loss(posting.repo, posting.run_id, posting.attempt))
    fleet.mark(_key(loss, runner), loss.lost_from.setdefault(runner, lost_from))
    fleet.timers.advance((Alarm.RERUN, loss.run_id), fleet.now + 2)
    return loss


def run_ended(fleet: Fleet, run_id: int) -> None:
    fleet.timers.advance((Alarm.RERUN, run_id), fleet.now + 1)


def due(fleet: Fleet, run_id: int) -> None:
    loss, watch = fleet.losses[run_id], fleet.watches.get(run_id)
    if loss.repo not in fleet.repos and not fleet.policy.covers(loss.repo):
        _close(fleet, loss)
    elif fleet.now > min(loss.lost_from.values()) + GIVE_UP_AFTER_S:
        _skip(fleet, loss, Problem(Reason.GITHUB_ERROR, "the run did not end within a week"))
    elif watch is not None and any(each.job.run_attempt == loss.attempt for each in watch.live.values()):
        fleet.timers.set((Alarm.RERUN, run_id), fleet.now + LOOK_EVERY_S / 12)
    elif Rerun(loss.repo, run_id) not in fleet.reads_due | fleet.reads_out:
        fleet.want_read(ReadEnding(loss.repo, run_id))


def ending_read(fleet: Fleet, fact: EndingRead) -> None:
    loss = fleet.losses.get(fact.call.run_id)
    if loss is None or Rerun(loss.repo, loss.run_id) in fleet.reads_due | fleet.reads_out:
        return
    if fact.attempt > loss.attempt:
        _overtaken(fleet, loss)
    elif fact.ending is None or fact.attempt < loss.attempt:
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + LOOK_EVERY_S)
    else:
        judgement = _judge(fleet, loss, fact.ending)
        if loss.judgement is None:
            _note_killed(fleet, loss, judgement)
        loss.judgement = judgement
        if judgement.refusal is Reason.RERUN_CAP:
            fleet.count(Metric.RERUNS_SKIPPED_AT_CAP)
        if judgement.refusal is not None:
            _skip(fleet, loss, Problem(judgement.refusal, judgement.detail))
        elif judgement.killed:
            fleet.timers.cancel((Alarm.RERUN, loss.run_id))
            fleet.want_read(Rerun(loss.repo, loss.run_id))
        else:
            _close(fleet, loss)


def _judge(fleet: Fleet, loss: Loss, ending: RunEnding) -> Judgement:
    cleared = {job.runner_name for job in ending.jobs if _has_own_failure(fleet, job)}
    lost_from = {runner: at for runner, at in loss.lost_from.items() if runner not in cleared}
    judgement = judge(ending, lost_from, fleet.policy.reruns.max_attempt)
    hosts = [runners.host_of(fleet, job.runner_name) for job in judgement.killed]
    if hosts and not any(_is_on(fleet, name) for name in hosts):
        return Judgement(judgement.killed, Reason.RERUNS_OFF)
    return judgement


def _has_own_failure(fleet: Fleet, job: EndedJob) -> bool:
    """Of all the ways to lose a runner, only its instance's shutdown can fail a step."""
    if job.step_failed_at is None:
        return False
    since = fleet.marks.get(f"lost was/{runners.host_of(fleet, job.runner_name)}")
    return since is None or not since <= job.step_failed_at <= since + SHUTDOWN_S


def _note_killed(fleet: Fleet, loss: Loss, judgement: Judgement) -> None:
    if judgement.killed:
        fleet.count(Metric.JOBS_KILLED, len(judgement.killed))
    for each in judgement.killed:
        # The history fills in whatever is left blank here.
        bare = Job(
            each.id, loss.repo, loss.run_id, loss.attempt, each.name, "", frozenset(), JobStatus.COMPLETED, 0
        )
        known = loss.jobs.get(each.id) or replace(
            bare, queued_at=each.created_at, runner_name=each.runner_name
        )
        times = {"started_at": each.started_at, "completed_at": each.completed_at}
        job = replace(known, conclusion=each.conclusion, **times)  # type: ignore[arg-type]
        fleet.outcome.history.append(JobRecord(job, failure=Reason.RUNNER_LOST))


def accepted(fleet: Fleet, call: Rerun) -> None:
    if loss := fleet.losses.get(call.run_id):
        _overtaken(fleet, loss)
    # Polling would find the new attempt only among the newest runs.
    if repo := fleet.repos.get(call.scope):
        fleet.timers.advance((Alarm.GLANCE, repo.name), fleet.now + 1)
        fleet.timers.advance((Alarm.SWEEP, repo.name), fleet.now + 1)


def _overtaken(fleet: Fleet, loss: Loss) -> None:
    """There is a later attempt: ours if we asked for one, even if the answer was lost."""
    if loss.judgement is not None:
        fleet.count(Metric.RUNS_RERUN)
        for job in loss.judgement.killed:
            entry = Decision(fleet.now, "rerun", Reason.RERUN, job.runner_name, "", loss.repo, job.id)
            fleet.outcome.history.append(entry)
    _close(fleet, loss)


def call_failed(fleet: Fleet, call: ReadEnding | Rerun, problem: Problem) -> None:
    loss = fleet.losses.get(call.run_id)
    if loss is None:
        return
    loss.failures += 1
    if problem.reason in _FINAL and loss.failures >= MOST_REFUSALS:
        _skip(fleet, loss, problem)
    else:
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + back_off_s(loss.failures, 5, 600))


def _skip(fleet: Fleet, loss: Loss, problem: Problem) -> None:
    killed = loss.judgement.killed if loss.judgement else ()
    jobs = {job.runner_name: job.id for job in killed or loss.jobs.values()} or dict.fromkeys(loss.lost_from)
    for runner, job_id in jobs.items():
        _report(fleet, loss.repo, job_id, runner, problem.reason, problem.detail)
    _close(fleet, loss)


def _report(
    fleet: Fleet, repo: str, job_id: int | None, runner: str, reason: Reason, detail: str = ""
) -> None:
    fleet.outcome.history.append(Decision(fleet.now, "no-rerun", reason, runner, "", repo, job_id, detail))


def _close(fleet: Fleet, loss: Loss) -> None:
    for runner in loss.lost_from:
        fleet.mark(_key(loss, runner), None)
    del fleet.losses[loss.run_id]
    fleet.timers.cancel((Alarm.RERUN, loss.run_id))
    fleet.reads_due.pop(Rerun(loss.repo, loss.run_id), None)
