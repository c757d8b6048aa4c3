"""An instance's life.

    launched or found -> ready -> dismissed -> ended by us
    any of them -> reclaimed, or ended by itself

Each step is a mark, so that a restart carries on from it.
"""

from collections.abc import Mapping
from dataclasses import replace

from runyard.core.budget import back_off_s
from runyard.core.cloud import Rented
from runyard.core.facts import Registration
from runyard.core.fleet import Fleet
from runyard.core.history import Decision, Metric
from runyard.core.hosts import HostReport
from runyard.core.jobs import JobStatus
from runyard.core.journal import Stage
from runyard.core.model import Host
from runyard.core.months import month_around
from runyard.core.reasons import Problem, Reason
from runyard.core.record import health, losses, reruns, runners
from runyard.core.rental import LIST_AT_MOST_EVERY_S, Instance, Pool

DUDS_TO_PAUSE = 3
PAUSE_S = (1800.0, 86_400.0)  # the first and the longest
NEWEST_BOOT_WEIGHT = 0.3
RECLAIMED_AFTER_S = 90.0  # the warning comes two minutes ahead, and reaches us late


def note(fleet: Fleet, instance: Instance, action: str, reason: Reason, detail: str = "") -> None:
    entry = Decision(fleet.now, action, reason, host=instance.rented.id, detail=detail or instance.pool.name)
    fleet.outcome.history.append(entry)


def enter(fleet: Fleet, pool: Pool, rented: Rented) -> Instance:
    hourly_usd = pool.spec.hourly_usd if rented.hourly_usd is None else rented.hourly_usd
    instance = Instance(rented, pool, hourly_usd, known_since=fleet.now)
    # Those of one launch keep the order that they came in.
    by_age = sorted([*pool.instances.values(), instance], key=lambda each: each.rented.launched_at)
    pool.instances = {each.rented.id: each for each in by_age}
    host = fleet.hosts[rented.id] = fleet.instances[rented.id] = health.unheard_host(fleet, rented.id)
    host.instance = instance
    launched(fleet, instance, rented.launched_at)
    health.sort_tiers(fleet)
    health.assess(fleet, host)
    fleet.reorder[host.name] = host  # an agent answers a new order at once
    fleet.rematch = True
    return instance


def launched(fleet: Fleet, instance: Instance, at: float) -> None:
    rented = instance.rented = replace(instance.rented, launched_at=at)
    kind = f"{'spot' if rented.spot else 'on-demand'} {rented.instance_type or '-'}"
    fleet.mark(f"instance {rented.id} {instance.pool.name} {kind} {instance.hourly_usd!r}", at)


def look_again(fleet: Fleet) -> None:
    fleet.inventory.hasten()
    fleet.rematch = True


def reported(fleet: Fleet, host: Host, report: HostReport) -> None:
    instance = host.instance
    assert instance is not None
    if instance.ready_at is None and report.not_ready is None:
        pool, instance.ready_at = instance.pool, fleet.now
        fleet.mark(f"ready {host.name}", fleet.now)
        fleet.recount(host)
        if instance.known_since < instance.rented.launched_at + LIST_AT_MOST_EVERY_S * 2:
            boot_s = fleet.now - instance.rented.launched_at
            known = f"boot {pool.subject}" in fleet.marks
            pool.boot_s += (boot_s - pool.boot_s) * (NEWEST_BOOT_WEIGHT if known else 1)
            fleet.mark(f"boot {pool.subject}", pool.boot_s)
        note(fleet, instance, "instance-ready", Reason.INSTANCE_READY)
        fleet.outcome.history.append(instance.record())
        fleet.rematch = True
    if not instance.proved and any(seen.job_name for seen in report.runners):
        instance.proved = True
        fleet.mark(f"proved {host.name}", fleet.now)
        count_duds(fleet, instance.pool, 0)
        fleet.rematch = True
    fleet.resize |= instance.leaving is not None


def take_stock(fleet: Fleet, host: Host) -> None:
    instance = host.instance
    assert instance is not None
    instance.work, instance.is_steady = host.work, False
    if instance.ready_at is None or not host.up:
        return
    idle = not instance.work
    if idle != (instance.idle_since is not None):
        instance.idle_since = fleet.now if idle else None
        fleet.mark(f"idle {host.name}", instance.idle_since)
    # A short disk or high pressure passes with the jobs that cause it.
    unfit = host.failures >= health.TRIAL_AFTER_FAILURES or (host.blocker is not None and idle)
    if not instance.pool.spec.labels <= host.spec.labels:
        unfit = unfit or _lacks_wanted_labels(fleet, host, instance.pool)
        fleet.recount(host)  # that changes with the queue
    if unfit != (instance.unfit_since is not None):
        instance.unfit_since = fleet.now if unfit else None
    instance.is_steady = not (idle or unfit)


def _lacks_wanted_labels(fleet: Fleet, host: Host, pool: Pool) -> bool:
    """It was launched before its pool got a label, and would be kept for jobs that it cannot take."""
    return any(labels <= pool.spec.labels and not labels <= host.spec.labels for _, labels in fleet.queues)


def count_duds(fleet: Fleet, pool: Pool, duds: int) -> None:
    if duds == pool.duds:
        return
    paused = duds >= DUDS_TO_PAUSE
    # Instances that were launched together fail together, and must not lengthen the pause.
    if not paused:
        pool.paused_until = float("-inf")
    elif fleet.now >= pool.paused_until:
        pool.paused_until = fleet.now + back_off_s(duds - DUDS_TO_PAUSE + 1, *PAUSE_S)
    pool.duds = duds
    fleet.mark(f"duds {pool.subject}", duds or None)
    fleet.mark(f"paused {pool.subject}", pool.paused_until if paused else None)
    fleet.notice(f"{pool.subject} (boots)", Problem(Reason.POOL_PAUSED) if paused else None)


def dismiss(fleet: Fleet, host: Host, reason: Reason) -> None:
    instance = host.instance
    assert instance is not None
    if instance.leaving is not None:
        if reason is not Reason.FORCED:
            return
        fleet.mark(f"leaving {host.name} {instance.leaving}", None)
    instance.leaving = reason
    fleet.mark(f"leaving {host.name} {reason}", fleet.now)
    note(fleet, instance, "dismiss-instance", reason)
    pool = instance.pool
    if reason is Reason.NEVER_REPORTED or (reason is Reason.INSTANCE_UNFIT and not instance.proved):
        count_duds(fleet, pool, pool.duds + 1)
    elif reason is Reason.INSTANCE_IDLE and instance.unfit_since is None and pool.duds < DUDS_TO_PAUSE:
        count_duds(fleet, pool, 0)  # to have reported is not enough: its runners may not start
    health.assess(fleet, host)
    fleet.review.update(dict.fromkeys(host.runners))
    fleet.rematch = True


def warned(fleet: Fleet, host: Host) -> None:
    instance = host.instance
    assert instance is not None
    if instance.warned_at is None:
        instance.warned_at = fleet.now
        fleet.mark(f"warned {host.name}", fleet.now)
        fleet.count(Metric.SPOT_INTERRUPTIONS)
        dismiss(fleet, host, Reason.RECLAIMED)
        # A job that has not reached its runner yet would only be killed there.
        runners.release_idle(fleet, host)


def gone(fleet: Fleet, host: Host, reclaimed: bool, ended_at: float) -> None:
    instance = host.instance
    assert instance is not None
    pool, now = instance.pool, fleet.now
    if reclaimed and instance.warned_at is None:
        fleet.count(Metric.SPOT_INTERRUPTIONS)
    reason = Reason.RECLAIMED if reclaimed or instance.warned_at is not None else instance.leaving
    if reason is None and instance.ready_at is None:  # a boot that fails powers the instance off
        reason = Reason.NEVER_REPORTED
        count_duds(fleet, pool, pool.duds + 1)
    reason = reason or Reason.INSTANCE_GONE
    if reason is not Reason.FORCED:
        losses.instance_lost(fleet, host, _lost_from(instance, host.silent_since or now))
    for runner in list(host.runners.values()):
        runners.processes_ended(fleet, runner)

    _charge(fleet, instance, ended_at)
    note(fleet, instance, "instance-ended", reason)
    fleet.outcome.history.append(instance.record(ended_at, reason))
    fleet.inventory.ended.append(host.name)
    del pool.instances[host.name], fleet.instances[host.name]
    host.silent_since = host.silent_since or now
    health.drop_host(fleet, host)
    fleet.rematch = True


def _lost_from(instance: Instance, noticed_at: float) -> float:
    """A job that failed before this failed by itself."""
    if instance.warned_at is not None and instance.warned_at + RECLAIMED_AFTER_S <= noticed_at:
        return instance.warned_at + RECLAIMED_AFTER_S
    return noticed_at - reruns.NOTICED_WITHIN_S


def _charge(fleet: Fleet, instance: Instance, ended_at: float) -> None:
    pool, now = instance.pool, fleet.now
    if now >= pool.month[1]:
        fleet.mark(f"spent {pool.subject} {pool.month[0]:.0f}", None)
        pool.month, pool.ended_usd = month_around(now), 0.0
    pool.ended_usd += instance.cost_usd(pool.month[0], max(ended_at, instance.rented.launched_at + 60))
    fleet.mark(f"spent {pool.subject} {pool.month[0]:.0f}", pool.ended_usd)


def runners_listed(fleet: Fleet, scope: str, listed: Mapping[str, Registration], listed_at: float) -> None:
    """A long-silent instance gives up each runner that GitHub has offline, with no job running."""
    for host in fleet.instances.values():
        instance = host.instance
        assert instance is not None
        if host.silent_since is None or not host.silent_since < instance.inquired_at <= listed_at:
            continue
        for runner in [runner for runner in host.runners.values() if runner.scope == scope]:
            found = listed.get(runner.name)
            running = runner.demand is not None and runner.demand.job.status is JobStatus.RUNNING
            if running or runner.stage is Stage.DELETING or (found and (found.online or found.busy)):
                instance.looked_idle.discard(runner.name)
            elif runner.name not in instance.looked_idle:  # one listing can be wrong
                instance.looked_idle.add(runner.name)
            else:
                reruns.runner_lost(fleet, runner)
                runners.leave_over(fleet, runner)
