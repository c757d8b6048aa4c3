"""Runs that may have lost a runner: judged when they end, and run again or reported."""

from dataclasses import replace

from runyard.core.budget import back_off_s
from runyard.core.calls import ListRuns, ReadEnding, Rerun
from runyard.core.facts import EndingRead
from runyard.core.fleet import Fleet
from runyard.core.history import Decision, JobRecord, Metric
from runyard.core.jobs import Job, JobStatus, owner_of
from runyard.core.model import Runner
from runyard.core.pools import is_instance_id
from runyard.core.reasons import Problem, Reason
from runyard.core.record import missing, postings, runners
from runyard.core.rental import Loss, Missing, Posting
from runyard.core.reruns import CLOCK_SLACK_S, EndedJob, Judgement, RunEnding, judge
from runyard.core.timers import Alarm

LOST_HOST = "lost was/"  # before an instance's id: the mark of when its loss may have begun
NOTICED_WITHIN_S = 60.0  # a loss may have begun this long before we knew
SHUTDOWN_S = 2 * NOTICED_WITHIN_S  # from then on, a step's failure is no longer put down to it
LOOK_EVERY_S = 60.0
LOOK_SOON_S = 15.0
IN_DOUBT_FOR_S = 900.0
GIVE_UP_AFTER_S = 7 * 86_400.0
_FINAL = (Reason.NOT_FOUND, Reason.MISSING_PERMISSION)
MOST_REFUSALS = 3


def restore(fleet: Fleet) -> None:
    postings.restore(fleet)
    missing.restore(fleet)
    marks = [(key.split(), at) for key, at in fleet.marks.items() if key.startswith(("killed ", "judged "))]
    for (kind, run_id, attempt, repo, runner, *job_id), at in marks:
        loss = fleet.losses.setdefault(int(run_id), Loss(repo, int(run_id), int(attempt)))
        if kind == "killed":
            loss.lost_from[runner] = at
        else:
            loss.killed[runner], loss.failures = int(job_id[0]), int(at)
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now)


def _about(loss: Loss, runner: str) -> str:
    return f"{loss.run_id} {loss.attempt} {loss.repo} {runner}"


def _mark_judged(fleet: Fleet, loss: Loss, failures: int | None) -> None:
    """So that a controller that restarts often counts each job once, and gives up in the end."""
    for runner, job_id in loss.killed.items():
        fleet.mark(f"judged {_about(loss, runner)} {job_id}", failures)


def suspect(fleet: Fleet, posting: Posting, runner: str, lost_from: float) -> Loss | None:
    """None if a later attempt is under suspicion already."""
    loss = fleet.losses.get(posting.run_id)
    if loss is not None and loss.attempt > posting.attempt:
        return None
    if loss is not None and loss.attempt < posting.attempt:
        _overtaken(fleet, loss)
    loss = fleet.losses.setdefault(posting.run_id, Loss(posting.repo, posting.run_id, posting.attempt))
    fleet.mark(f"killed {_about(loss, runner)}", loss.lost_from.setdefault(runner, lost_from))
    fleet.timers.advance((Alarm.RERUN, loss.run_id), fleet.now + 2)
    return loss


def runner_lost(fleet: Fleet, runner: Runner) -> None:
    """It was never seen to end a job, and may have had one that we know nothing of."""
    if not is_judged(fleet, runner.host.name):
        return
    since, job = runner.created_at - CLOCK_SLACK_S, runner.demand.job if runner.demand else None
    for posting in filter(None, (Posting.of(job) if job else None, fleet.postings.get(runner.name))):
        suspect(fleet, posting, runner.name, since)
    if job is None or job.runner_name != runner.name:
        missing.add(fleet, runner.name, Missing(runner.scope, since, fleet.now))
        for repo in (runner.scope, *(name for name in fleet.hot if owner_of(name) == runner.scope)):
            if repo in fleet.repos:
                fleet.want_read(ListRuns(repo))


def is_judged(fleet: Fleet, host_name: str) -> bool:
    """A loss on an instance is, even with re-runs off, so that it is reported."""
    return is_instance_id(host_name) or fleet.policy.reruns.own_hosts


def report_unjudged(fleet: Fleet, job: Job) -> None:
    fleet.count(Metric.JOBS_KILLED)
    _report(fleet, job.repo, job.id, job.runner_name, Reason.RERUNS_OFF)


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
    elif Rerun(loss.repo, run_id) not in fleet.reads_out:
        # If a re-run still waits for the budget, a newer run may have begun since it was judged.
        fleet.reads_due.pop(Rerun(loss.repo, run_id), None)
        fleet.want_read(ReadEnding(loss.repo, run_id))


def ending_read(fleet: Fleet, fact: EndingRead) -> None:
    loss = fleet.losses.get(fact.call.run_id)
    if loss is None or Rerun(loss.repo, loss.run_id) in fleet.reads_due | fleet.reads_out:
        return
    if fact.attempt > loss.attempt:
        _overtaken(fleet, loss)
    elif fact.ending is None or fact.attempt < loss.attempt:
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + LOOK_EVERY_S)
    elif any(_is_in_doubt(fleet, job) for job in fact.ending.jobs if job.runner_name not in loss.lost_from):
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + LOOK_SOON_S)
    else:
        _act_on(fleet, loss, _judge(fleet, loss, fact.ending))


def _is_in_doubt(fleet: Fleet, job: EndedJob) -> bool:
    """It failed on an instance that may have ended too, which we hear of later than GitHub does."""
    host = fleet.instances.get(runners.host_of(fleet, job.runner_name))
    harmed = job.conclusion in ("failure", "cancelled")
    if not harmed or host is None or fleet.now > job.completed_at + IN_DOUBT_FOR_S:
        return False
    return job.runner_name in host.runners or bool(host.instance and host.instance.warned_at)


def _act_on(fleet: Fleet, loss: Loss, judgement: Judgement) -> None:
    _note_killed(fleet, loss, [job for job in judgement.killed if job.runner_name not in loss.killed])
    if judgement.refusal is Reason.RERUN_CAP:
        fleet.count(Metric.RERUNS_SKIPPED_AT_CAP)
    if judgement.refusal is not None:
        _skip(fleet, loss, Problem(judgement.refusal, judgement.detail))
    elif judgement.killed:
        _mark_judged(fleet, loss, loss.failures)
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + LOOK_EVERY_S)
        fleet.want_read(Rerun(loss.repo, loss.run_id))
    else:
        _close(fleet, loss)


def _judge(fleet: Fleet, loss: Loss, ending: RunEnding) -> Judgement:
    cleared = {job.runner_name for job in ending.jobs if _has_own_failure(fleet, job)}
    lost_from = {runner: at for runner, at in loss.lost_from.items() if runner not in cleared}
    shut_down = {job.id for job in ending.jobs if _is_in_shutdown(fleet, job.runner_name, job.completed_at)}
    judgement = judge(ending, lost_from, fleet.policy.reruns.max_attempt, shut_down)
    hosts = [runners.host_of(fleet, job.runner_name) for job in judgement.killed]
    wanted = fleet.policy.reruns
    if hosts and not any(wanted.pools if is_instance_id(name) else wanted.own_hosts for name in hosts):
        return Judgement(judgement.killed, Reason.RERUNS_OFF)
    return judgement


def _has_own_failure(fleet: Fleet, job: EndedJob) -> bool:
    """Of all the ways to lose a runner, only its instance's shutdown can fail a step."""
    return job.step_failed_at is not None and not _is_in_shutdown(fleet, job.runner_name, job.step_failed_at)


def _is_in_shutdown(fleet: Fleet, runner: str, at: float) -> bool:
    since = fleet.marks.get(LOST_HOST + runners.host_of(fleet, runner))
    return since is not None and since <= at <= since + SHUTDOWN_S


def _note_killed(fleet: Fleet, loss: Loss, killed: list[EndedJob]) -> None:
    if killed:
        fleet.count(Metric.JOBS_KILLED, len(killed))
    for each in killed:
        loss.killed[each.runner_name] = each.id
        missing.drop(fleet, each.runner_name)
        # The history fills in whatever is left blank here.
        names = (each.id, loss.repo, loss.run_id, loss.attempt, each.name, "")
        bare = Job(*names, frozenset(), JobStatus.COMPLETED, each.created_at, runner_name=each.runner_name)
        job = replace(
            loss.jobs.get(each.id, bare),
            started_at=each.started_at,
            completed_at=each.completed_at,
            conclusion=each.conclusion,
        )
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
    if loss.killed:
        fleet.count(Metric.RUNS_RERUN)
    for runner, job_id in loss.killed.items():
        entry = Decision(fleet.now, "rerun", Reason.RERUN, runner, "", loss.repo, job_id)
        fleet.outcome.history.append(entry)
    _close(fleet, loss)


def call_failed(fleet: Fleet, call: ReadEnding | Rerun, problem: Problem) -> None:
    loss = fleet.losses.get(call.run_id)
    if loss is None:
        return
    loss.failures += 1
    _mark_judged(fleet, loss, loss.failures)
    if problem.reason in _FINAL and loss.failures >= MOST_REFUSALS:
        _skip(fleet, loss, problem)
    else:
        fleet.timers.set((Alarm.RERUN, loss.run_id), fleet.now + back_off_s(loss.failures, 5, 600))


def _skip(fleet: Fleet, loss: Loss, problem: Problem) -> None:
    failed = {job.runner_name: job.id for job in loss.jobs.values()}
    jobs = loss.killed or failed or dict.fromkeys(loss.lost_from)
    for runner, job_id in jobs.items():
        _report(fleet, loss.repo, job_id, runner, problem.reason, problem.detail)
    _close(fleet, loss)


def _report(
    fleet: Fleet, repo: str, job_id: int | None, runner: str, reason: Reason, detail: str = ""
) -> None:
    fleet.outcome.history.append(Decision(fleet.now, "no-rerun", reason, runner, "", repo, job_id, detail))


def _close(fleet: Fleet, loss: Loss) -> None:
    for runner in loss.lost_from:
        fleet.mark(f"killed {_about(loss, runner)}", None)
    _mark_judged(fleet, loss, None)
    del fleet.losses[loss.run_id]
    fleet.timers.cancel((Alarm.RERUN, loss.run_id))
    fleet.reads_due.pop(Rerun(loss.repo, loss.run_id), None)
