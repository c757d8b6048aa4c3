"""Jobs, kept as a set of ids: events are compared with what we hold, never counted."""

from dataclasses import replace

from runyard.core import cadence
from runyard.core.calls import ListJobs
from runyard.core.fleet import Fleet
from runyard.core.heat import Heat
from runyard.core.history import JobRecord
from runyard.core.jobs import Job, JobKey, JobStatus
from runyard.core.model import Demand, Repo, Watch
from runyard.core.pools import is_instance_id
from runyard.core.record import failures, indexes, losses, pairing, pools, runners, standing, strikes
from runyard.core.record.recent import remember
from runyard.core.timers import Alarm

FINISHED_KEPT = 20_000
LISTING_LAG_S = 15.0  # a listing may be this far behind what a webhook or a host has told us
DURATIONS_KEPT = 5000
NEWEST_DURATION_WEIGHT = 0.3
LIKELY_HALF_LIFE_S = 1800.0


def watch_run(fleet: Fleet, repo: Repo, run_id: int) -> Watch:
    watch = fleet.watches.get(run_id)
    if watch is None:
        watch = fleet.watches[run_id] = repo.watches[run_id] = Watch(repo, run_id, fleet.now)
    return watch


def drop_watch(fleet: Fleet, watch: Watch) -> None:
    for demand in list(watch.live.values()):
        drop_job(fleet, watch, demand)
    del fleet.watches[watch.run_id], watch.repo.watches[watch.run_id]
    fleet.timers.cancel((Alarm.RUN, watch.run_id))


def job_seen(fleet: Fleet, repo: Repo, job: Job, listed_at: float | None) -> None:
    """`listed_at` is when the listing was asked for, and None for a webhook."""
    confirmed = fleet.finished.get(job.id, fleet.finished_before.get(job.id))
    if confirmed is not None:
        if not confirmed and job.status is JobStatus.COMPLETED:
            _remember_end(fleet, job, confirmed=True)
        return

    demand = fleet.jobs.get(job.id)
    if demand is None:
        demand = fleet.jobs[job.id] = Demand(job, fleet.policy.scope_of(job.repo), fleet.now)
        watch_run(fleet, repo, job.run_id).live[job.id] = demand
        _note_arrival(fleet, demand)
        strikes.recall(fleet, demand)
    elif job.status is demand.job.status and job.runner_name == demand.job.runner_name:
        _doubt_guess(fleet, demand, listed_at)
        return
    elif not _is_news(fleet, demand, job, listed_at):
        return
    else:
        # The indexes are keyed by these, so it must leave them under the old values.
        first = demand.job
        if job.queued_at != first.queued_at or job.labels != first.labels:
            demand.job = replace(first, status=JobStatus.HELD)
            indexes.index_job(fleet, demand)
        demand.job, demand.changed_at = job, fleet.now
    _follow_status(fleet, demand)


def _is_news(fleet: Fleet, demand: Demand, job: Job, listed_at: float | None) -> bool:
    before = demand.job.status
    if job.status is JobStatus.COMPLETED:
        return True
    if job.status is JobStatus.RUNNING:
        return before is not JobStatus.RUNNING or bool(job.runner_name)
    if before is JobStatus.RUNNING:
        return listed_at is not None and listed_at > demand.changed_at + LISTING_LAG_S
    if listed_at is not None and listed_at >= demand.changed_at:
        return True
    # Queued or held? An approval sends both, in any order, so only GitHub's present state can say.
    fleet.want_read(ListJobs(job.repo, job.run_id))
    return False


def _doubt_guess(fleet: Fleet, demand: Demand, listed_at: float | None) -> None:
    runner = demand.runner
    if listed_at is None or runner is None or runner.took_job_at is None:
        return
    if demand.job.status is JobStatus.QUEUED and listed_at > runner.took_job_at + LISTING_LAG_S:
        runner.job_known = True  # at least, no further guess is worth a job's wait
        pairing.release_job(fleet, runner)


def _follow_status(fleet: Fleet, demand: Demand) -> None:
    job = demand.job
    watch = fleet.watches[job.run_id]
    watch.active_at = fleet.now
    indexes.index_job(fleet, demand)
    runner = fleet.runners.get(job.runner_name) if job.started_at is not None else None
    if runner is not None and runner.holds_slot:
        runners.job_confirmed(fleet, runner, demand)
    elif job.status is not JobStatus.QUEUED:
        pairing.release_runner(fleet, demand)
    elif demand.runner is None and demand.standing is None:
        pairing.guess_runner(fleet, demand)
    if job.status is not JobStatus.QUEUED and runner is None:
        standing.job_moved(fleet, demand)
    if job.status is JobStatus.RUNNING and fleet.blocked_owners:
        failures.job_started(fleet, job)
    if job.status is JobStatus.RUNNING and (fleet.pools or fleet.missing):
        losses.job_running(fleet, job)

    if job.status is JobStatus.COMPLETED:
        end_job(fleet, job, confirmed=True)
    else:
        fleet.outcome.history.append(JobRecord(job, _host_of(fleet, job)))


def _host_of(fleet: Fleet, job: Job) -> str:
    runner = standing.find(fleet, job.repo, job.runner_name) if fleet.standing else None
    return runner.host_name if runner else runners.host_of(fleet, job.runner_name)


def end_job(fleet: Fleet, job: Job, confirmed: bool) -> None:
    watch = fleet.watches[job.run_id]
    drop_job(fleet, watch, fleet.jobs[job.id])
    _remember_end(fleet, job, confirmed)
    watch.active_at = watch.job_ended_at = fleet.now


def drop_job(fleet: Fleet, watch: Watch, demand: Demand) -> None:
    job = demand.job
    if job.status is JobStatus.QUEUED:
        demand.job = replace(job, status=JobStatus.COMPLETED)
    indexes.index_job(fleet, demand)
    pairing.release_runner(fleet, demand)
    if demand.standing is not None:
        pairing.part_standing(fleet, demand.standing)
    del fleet.jobs[job.id], watch.live[job.id]
    fleet.timers.cancel((Alarm.JOB, job.id))
    strikes.forget(fleet, job.id)


def after_change(fleet: Fleet, watch: Watch) -> None:
    """Set the next listing of a run whose jobs a webhook or a host has just changed."""
    timer = (Alarm.RUN, watch.run_id)
    if watch.live:
        fleet.timers.advance(timer, fleet.now + cadence.HOOKED_AFTER_CHANGE_S)
    elif watch.status is JobStatus.COMPLETED:
        drop_watch(fleet, watch)
    else:
        fleet.timers.set(timer, fleet.now + cadence.list_jobs_in_s(fleet, watch))


def _remember_end(fleet: Fleet, job: Job, confirmed: bool) -> None:
    if len(fleet.finished) >= FINISHED_KEPT:
        fleet.finished_before, fleet.finished = fleet.finished, {}
    fleet.finished[job.id] = confirmed
    host = _host_of(fleet, job)
    failure = failures.classify(fleet, job) if confirmed else None
    fleet.outcome.history.append(JobRecord(job, host, failure))
    if not (confirmed and host):
        return
    # A job that its instance's shutdown ends can conclude either way.
    if job.conclusion == "failure" or (job.conclusion == "cancelled" and is_instance_id(host)):
        losses.job_failed(fleet, job, host)
    elif job.conclusion == "success" and job.started_at and job.completed_at:
        _note_duration(fleet, job.key, job.completed_at - job.started_at)


def _note_duration(fleet: Fleet, key: JobKey, took_s: float) -> None:
    before_s = fleet.durations_s.get(key, took_s)
    remember(fleet.durations_s, key, before_s + (took_s - before_s) * NEWEST_DURATION_WEIGHT, DURATIONS_KEPT)


def _note_arrival(fleet: Fleet, demand: Demand) -> None:
    job, policy = demand.job, fleet.policy
    if not job.labels or job.queued_at < fleet.now - policy.warm_for_s or not fleet.serves(job.repo):
        return
    if job.conclusion == "skipped":
        return
    rented = bool(fleet.pools) and pools.job_arrived(fleet, job)
    if not (rented or any(job.labels <= host.spec.labels for host in fleet.tiers)):
        return
    kind = (demand.scope, job.labels)
    if kind not in fleet.likely:
        # Forget what has gone cold only as new kinds come, which bounds the table without a timer.
        fleet.likely = {key: heat for key, heat in fleet.likely.items() if heat.count(fleet.now) > 0.01}
        fleet.likely[kind] = Heat(LIKELY_HALF_LIFE_S)
    fleet.likely[kind].add(fleet.now)
    fleet.rematch = True


def rest_over(fleet: Fleet, job_id: int) -> None:
    demand = fleet.jobs[job_id]
    demand.resting_until, demand.probably_over = None, False
    strikes.reconsider(fleet, demand)
    indexes.index_job(fleet, demand)
