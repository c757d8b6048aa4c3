"""Standing runners: ours as their hosts report them, and other people's as GitHub lists them."""

import heapq

from runyard.core.actions import Shift, Tend
from runyard.core.calls import ListJobs, ListRunners
from runyard.core.commands import Reply
from runyard.core.facts import RunnersListed
from runyard.core.fleet import Fleet
from runyard.core.history import RunnerEvent
from runyard.core.hosts import HostReport
from runyard.core.jobs import Job, JobStatus, owner_of
from runyard.core.model import Demand, Host, Removal, Standing
from runyard.core.reasons import Problem, Reason
from runyard.core.record import failures, indexes, pairing
from runyard.core.record.roles import is_watched
from runyard.core.rules import Mode
from runyard.core.standing import LAPSING, LASTING, OURS, Activity, StandingReport, standing_key
from runyard.core.timers import Alarm

LIST_EVERY_S = 300.0  # labels change seldom, and an unchanged list is free
LIST_AFTER_STRANGER_S = 30.0
LIST_JOBS_AFTER_END_S = 2.0
SHUN_S = 120.0
LOST_AFTER_S = 60.0
_LASTING = (Reason.REMOVING, Reason.HOST_DRAINED, Reason.MIGRATED)
_WHATEVER_THE_MODE = (Reason.FALLBACK, Reason.OFF_HOURS)
# Looking a member up on its enum is slow enough to show when a tier is drained.
_DEAD, _ENFORCE, _ADOPTED, _JOB_QUEUED = Activity.DEAD, Mode.ENFORCE, Reason.ADOPTED, Reason.JOB_QUEUED


def event(fleet: Fleet, runner: Standing, kind: str, reason: Reason, detail: str = "") -> None:
    job_id = runner.demand.job.id if runner.demand else None
    fleet.outcome.history.append(
        RunnerEvent(fleet.now, kind, reason, runner.name, runner.host_name, runner.scope, job_id, detail)
    )


def reported(
    fleet: Fleet, host: Host, before: HostReport | None, reports: tuple[StandingReport, ...]
) -> None:
    if before is not None and len(before.standing) == len(reports) == len(host.standing):
        # Nearly always the same runners in the same order, of which one or two have changed.
        changed = [(old, new) for old, new in zip(before.standing, reports, strict=True) if old is not new]
        if all(old.key == new.key and old.adopted == new.adopted for old, new in changed):
            for old, new in changed:
                if old != new:
                    _changed(fleet, host.standing[new.key], new)
            return
    unreported = host.standing.copy()
    for seen in reports:
        runner = unreported.pop(seen.key, None) or _take_over(fleet, host, seen)
        if runner is not None and seen is not runner.seen and seen != runner.seen:
            _changed(fleet, runner, seen)
    for runner in unreported.values():
        drop(fleet, runner)
    note_adopted(fleet, host.name, {seen.scope for seen in reports if seen.adopted})
    if before is None:
        _catch_up(fleet, host)


def _catch_up(fleet: Fleet, host: Host) -> None:
    """On a host's first report, with what was learnt or left before it."""
    # A runner that was cleared away while no controller ran must not take a new one of its name with it.
    kept = {removal_mark(runner) for runner in host.standing.values()}
    for key in [key for key in fleet.marks if key.startswith(f"remove {host.name} ") and key not in kept]:
        fleet.mark(key, None)
    busy = {runner.name for runner in host.standing.values() if runner.is_busy}
    for demand in fleet.jobs.values() if busy else ():
        if demand.job.runner_name in busy and demand.runner is None:
            job_moved(fleet, demand)


def removal_mark(runner: Standing) -> str:
    return f"remove {runner.host_name} {runner.key}"


def note_adopted(fleet: Fleet, host: str, scopes: set[str]) -> None:
    """Kept in the journal, so that a restart starts no single-use runner for them before the host reports."""
    before = fleet.adopted_on.get(host, set())
    if scopes != before:
        for scope in sorted(scopes ^ before):
            fleet.mark(f"adopted {host} {scope}", fleet.now if scope in scopes else None)
            fleet.rerole[scope] = None
        fleet.adopted_on[host] = scopes
        fleet.adopted = set().union(*fleet.adopted_on.values())
        fleet.rematch = True


def _add(fleet: Fleet, key: str, scope: str, name: str) -> Standing:
    runner = fleet.standing[key] = Standing(key, scope, name, idle_since=fleet.now)
    fleet.standing_in.setdefault(scope, {})[key] = runner
    fleet.rerole[scope] = None
    return runner


def _take_over(fleet: Fleet, host: Host, seen: StandingReport) -> Standing | None:
    runner = fleet.standing.get(seen.key) or _add(fleet, seen.key, seen.scope, seen.name)
    if runner.host is not None:
        return None  # one host's word must not move another's runner
    pairing.part_standing(fleet, runner)
    runner.host, host.standing[runner.key] = host, runner
    if seen.drained_by in OURS:
        runner.wanted, runner.owner = Reason.ADOPTED, seen.drained_by
    if removal_mark(runner) in fleet.marks:
        runner.removal, fleet.removing[runner.key] = Removal.DRAINING, runner
    if not is_watched(fleet, runner.scope):
        runner.registered = False
    elif runner.labels is None:
        fleet.want_read(ListRunners(runner.scope))
    fleet.rerole[runner.scope] = None
    fleet.reorder_standing(host)
    return runner


def drop(fleet: Fleet, runner: Standing) -> None:
    runner.activity, runner.seen = Activity.STOPPED, None
    pairing.part_standing(fleet, runner)
    del fleet.standing[runner.key], fleet.standing_in[runner.scope][runner.key]
    if not fleet.standing_in[runner.scope]:
        del fleet.standing_in[runner.scope]
        fleet.grow_after.pop(runner.scope, None)
        fleet.told_to_grow.pop(runner.scope, None)
    fleet.removing.pop(runner.key, None)
    fleet.mark(removal_mark(runner), None)
    tell_remover(fleet, runner, f"{runner.key} left its host before GitHub had deleted it.")
    fleet.timers.cancel((Alarm.STANDING, runner.key))
    fleet.notice(runner.key, None)
    fleet.rerole[runner.scope] = None
    if host := runner.host:
        del host.standing[runner.key]
        fleet.reorder_standing(host)


def tell_remover(fleet: Fleet, runner: Standing, error: str) -> None:
    if runner.command_id is not None:
        fleet.outcome.replies[runner.command_id] = Reply(False, (error,))
        runner.command_id = None


def _changed(fleet: Fleet, runner: Standing, seen: StandingReport) -> None:
    before, was_busy, was_kept = runner.seen, runner.is_busy, runner.drained_by_another
    was_dead = runner.activity is _DEAD
    runner.seen, runner.activity = seen, seen.activity
    died_or_rose = was_dead != (seen.activity is _DEAD)
    if runner.drained_by_another != was_kept or died_or_rose:
        fleet.rerole[runner.scope] = None
    if before is not None:
        _count_mishaps(fleet, runner, before, seen)
    if runner.is_busy != was_busy:
        runner.idle_since, runner.shunned_until, runner.released = fleet.now, 0, False
        if was_busy:
            _job_over(fleet, runner)
        else:
            _seek_job(fleet, runner)
    if before is None or died_or_rose or seen.problem != before.problem:
        assess(fleet, runner)
    indexes.index_standing(fleet, runner)


def assess(fleet: Fleet, runner: Standing) -> None:
    seen = runner.seen
    if seen is None:
        return
    if seen.activity is _DEAD:
        fleet.notice(runner.key, Problem(Reason.DEAD_SERVICE, seen.problem.detail if seen.problem else ""))
    elif not is_watched(fleet, runner.scope):
        fleet.notice(runner.key, Problem(Reason.UNWATCHED))
    else:
        fleet.notice(runner.key, seen.problem)


def _count_mishaps(fleet: Fleet, runner: Standing, before: StandingReport, seen: StandingReport) -> None:
    if seen.restarts > before.restarts:
        event(fleet, runner, "restarted", Reason.DEAD_SERVICE)
    if seen.races_lost > before.races_lost:
        fleet.races_lost += seen.races_lost - before.races_lost
        event(fleet, runner, "race-lost", Reason.RACE_LOST)


def _job_over(fleet: Fleet, runner: Standing) -> None:
    demand = runner.demand
    if demand is not None:
        if not fleet.repos[demand.job.repo].hooked:
            fleet.timers.advance((Alarm.RUN, demand.job.run_id), fleet.now + LIST_JOBS_AFTER_END_S)
        if demand.job.status is JobStatus.RUNNING:
            demand.left_at = None if runner.activity is Activity.UNKNOWN else fleet.now
            pairing.part_standing(fleet, runner)


def _seek_job(fleet: Fleet, runner: Standing) -> None:
    """With no webhook to say which job it took, list the runs of the likeliest few."""
    repo = fleet.repos.get(runner.scope)
    if repo is not None and repo.hooked:
        return
    name = runner.seen.job_name if runner.seen else ""
    likely = (demand.job for demand in fleet.open_to(runner) if name in ("", demand.job.name))
    for job in heapq.nsmallest(3, likely, key=lambda job: job.queued_at):
        fleet.timers.advance((Alarm.RUN, job.run_id), fleet.now + 1)


def job_moved(fleet: Fleet, demand: Demand) -> None:
    """GitHub says that the job is no longer queued, and maybe who has it."""
    job = demand.job
    runner = find(fleet, job.repo, job.runner_name) if job.started_at is not None else None
    if runner is not None and job.status is JobStatus.RUNNING:
        runner.released = False
        if runner.host is None:
            runner.activity = Activity.BUSY
        pairing.expect(fleet, runner, demand)
    elif demand.standing is not None:
        pairing.part_standing(fleet, demand.standing)

    if runner is not None and runner.host is not None and _was_lost(demand):
        event(fleet, runner, "exited", Reason.RUNNER_LOST)
        failures.note_loss(fleet, runner.host, demand)
        fleet.rematch = True  # its host may now be unfit, which wakes the next tier
    elif runner is not None and runner.host is None and job.status is JobStatus.COMPLETED:
        fleet.want_read(ListRunners(runner.scope))  # it may have been good for one job only
    elif runner is None and _is_on_stranger(fleet, job):
        fleet.timers.advance((Alarm.RUNNERS, demand.scope), fleet.now + LIST_AFTER_STRANGER_S)


def _was_lost(demand: Demand) -> bool:
    """A listener that is gone may only be restarting. GitHub tells, by failing the job long afterwards."""
    job, left_at = demand.job, demand.left_at
    return (
        job.conclusion == "failure"
        and left_at is not None
        and (job.completed_at or 0) > left_at + LOST_AFTER_S
    )


def _is_on_stranger(fleet: Fleet, job: Job) -> bool:
    """On a runner that we have not heard of, though a host of ours could have run it."""
    if not job.runner_name or job.runner_name.startswith(fleet.prefix):
        return False
    return any(job.labels <= host.spec.labels for host in fleet.tiers)


def find(fleet: Fleet, repo: str, name: str) -> Standing | None:
    return fleet.standing.get(standing_key(repo, name)) or fleet.standing.get(
        standing_key(owner_of(repo), name)
    )


def listed(fleet: Fleet, fact: RunnersListed, listed_at: float) -> None:
    scope = fact.call.scope
    unlisted = fleet.standing_in.get(scope, {}).copy()
    for found in fact.runners:
        if found.name.startswith(fleet.prefix):
            continue
        key = standing_key(scope, found.name)
        runner = unlisted.pop(key, None) or _add(fleet, key, scope, found.name)
        if runner.host is not None and runner.registered and found.labels == runner.labels:
            continue
        before = (runner.registered, runner.labels, runner.activity)
        # A listing without labels is no reason to guess: the last reading stands.
        runner.registered, runner.labels = True, found.labels or runner.labels
        if runner.host is None:
            runner.activity = (
                Activity.DEAD if not found.online else Activity.BUSY if found.busy else Activity.IDLE
            )
        if before != (runner.registered, runner.labels, runner.activity):
            _relisted(fleet, runner)
    for runner in unlisted.values():
        if runner.host is None:
            drop(fleet, runner)
        elif runner.registered is None and runner.idle_since <= listed_at:
            runner.registered = False
            _relisted(fleet, runner)
        elif runner.registered is None:
            fleet.want_read(fact.call)
    if scope in fleet.standing_in:
        fleet.timers.set((Alarm.RUNNERS, scope), fleet.now + LIST_EVERY_S)


def _relisted(fleet: Fleet, runner: Standing) -> None:
    fleet.rerole[runner.scope] = None
    indexes.index_standing(fleet, runner)
    if host := runner.host:
        fleet.reorder_standing(host)


def deadline_passed(fleet: Fleet, runner: Standing) -> None:
    """The job that we expected it to take has not come, or it may be counted on again."""
    demand = runner.demand
    if demand is not None and not (runner.is_busy and demand.job.status is JobStatus.RUNNING):
        fleet.want_read(ListJobs(demand.job.repo, demand.job.run_id))
        if not runner.is_busy and demand.job.status is JobStatus.QUEUED:
            event(fleet, runner, "untaken", Reason.UNTAKEN)
            fleet.want_read(ListRunners(runner.scope))
            runner.shunned_until = fleet.now + SHUN_S
            pairing.strike(fleet, demand)
        pairing.part_standing(fleet, runner)
    indexes.index_standing(fleet, runner)


def tended(fleet: Fleet, action: Tend) -> None:
    runner, reason = fleet.standing[action.runner], action.reason
    observing = fleet.policy.tiers.mode is not _ENFORCE
    if not action.drain:
        owner = ""
    elif reason in _LASTING:
        owner = LASTING
    else:
        owner = "" if observing and reason not in _WHATEVER_THE_MODE else LAPSING
    relabelled = action.drain and runner.wanted is _ADOPTED and owner == runner.owner
    if not relabelled:
        verb = "drain" if action.drain else "resume"
        event(fleet, runner, "tiers", reason, verb if owner or runner.owner else f"would {verb}")
    runner.released = reason is _JOB_QUEUED
    runner.wanted = reason if action.drain else None
    if owner != runner.owner and runner.host is not None:
        runner.owner = owner
        fleet.reorder_standing(runner.host)
    indexes.index_standing(fleet, runner)


def shifted(fleet: Fleet, action: Shift) -> None:
    host = fleet.hosts[action.host]
    host.stance = action.stance
    would = "" if fleet.policy.tiers.mode is Mode.ENFORCE else "would "
    for reason, what in action.changes:
        fleet.outcome.history.append(
            RunnerEvent(fleet.now, "tiers", reason, "(tiers)", host.name, detail=f"{would}{what}")
        )
    host_changed(fleet, host)


def host_changed(fleet: Fleet, host: Host) -> None:
    fleet.retend.update(dict.fromkeys(runner.scope for runner in host.standing.values()))
    fleet.rematch = True
