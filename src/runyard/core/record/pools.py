"""Pools: the policy for them, their state after a restart, and what a plan does with them."""

import math
from typing import assert_never

from runyard.core.actions import Dismiss, Gauge, Inquire, Launch, PoolAction
from runyard.core.budget import back_off_s
from runyard.core.calls import ListRunners
from runyard.core.cloud import (
    EndInstance,
    ListInstances,
    Rented,
    StartInstances,
)
from runyard.core.fleet import Fleet
from runyard.core.history import Decision
from runyard.core.jobs import Job
from runyard.core.months import month_around
from runyard.core.pools import PoolSpec
from runyard.core.reasons import Problem, Reason
from runyard.core.record import habits, health, instances, strikes
from runyard.core.rental import Pool
from runyard.core.reruns import CLOCK_SLACK_S

LAUNCH_BACK_OFF_S = (5.0, 300.0)
# With no controller, an instance ends itself after its jobs. The cloud does not say when, and lists it for
# only an hour more.
OUTLIVES_US_BY_S = 3600.0


def follow(fleet: Fleet) -> None:
    specs = sorted(fleet.policy.pools, key=lambda spec: fleet.policy.tier_of(spec.name))
    pools = {spec.name: fleet.pools.get(spec.name) or _recalled(fleet, Pool(spec)) for spec in specs}
    for spec in specs:
        pools[spec.name].spec = spec
    fleet.pools = pools | {name: pool for name, pool in fleet.pools.items() if name not in pools}
    for name, pool in fleet.pools.items():
        pool.retired = name not in pools
    fleet.restock.update(dict.fromkeys(fleet.instances))


def _recalled(fleet: Fleet, pool: Pool) -> Pool:
    """Its marks outlast it, so one that comes back into the config keeps its spend."""
    for key, at in sorted(fleet.marks.items()):
        kind, subject, *about = key.split()
        if subject == pool.subject:
            _restore_pool(fleet, pool, kind, about, at)
    return pool


def pool_named(fleet: Fleet, name: str) -> Pool:
    if name not in fleet.pools:
        fleet.pools[name] = _recalled(fleet, Pool(PoolSpec(name, frozenset(), max=0), retired=True))
    return fleet.pools[name]


def restore(fleet: Fleet) -> None:
    marks = [(key.split(), at) for key, at in sorted(fleet.marks.items())]
    for (kind, name, *about), at in marks:
        if kind == "instance":
            pool, market, instance_type, hourly_usd = about
            rented = Rented(name, pool, at, market == "spot", instance_type.strip("-"), float(hourly_usd))
            instances.enter(fleet, pool_named(fleet, pool), rented)
        elif kind == "launch":  # it must be settled even if its pool has left the config
            pool_named(fleet, name.removeprefix("pool/"))
    for (kind, name, *about), at in marks:
        if name in fleet.instances:
            _restore_instance(fleet, name, kind, about, at)
    strikes.restore(fleet)


def _restore_instance(fleet: Fleet, name: str, kind: str, about: list[str], at: float) -> None:
    host = fleet.instances[name]
    instance = host.instance
    assert instance is not None
    match kind:
        case "ready":
            instance.ready_at = at
        case "idle":
            instance.idle_since = at
        case "proved":
            instance.proved = True
        case "warned":
            instance.warned_at = at
        case "leaving":
            instance.leaving = Reason(about[0])
            health.assess(fleet, host)


def _restore_pool(fleet: Fleet, pool: Pool, kind: str, about: list[str], at: float) -> None:
    match kind:
        case "launch":
            token, count, market, reason = about
            pool.launch = StartInstances(fleet.id, pool.name, token, int(count), market == "spot")
            pool.launch_reason, pool.launched_at = Reason(reason), at
            if fleet.now >= at + OUTLIVES_US_BY_S:  # what it started has gone, and so may the need
                settle_launch(fleet, pool, pool.launch)
        case "spent":
            pool.month, pool.ended_usd = month_around(float(about[0])), at
        case "boot":
            pool.boot_s = at
        case "duds":
            pool.duds = int(at)
        case "paused":
            pool.paused_until = at
            fleet.notice(f"{pool.subject} (boots)", Problem(Reason.POOL_PAUSED))
        case "woken":
            pool.woken_to, pool.woken_until = int(about[0]), at
        case "dormant":
            pool.dormant = True


def job_arrived(fleet: Fleet, job: Job) -> bool:
    """Whether a pool could run it."""
    terms = fleet.policy.terms(job.repo, job.labels)
    pools = [pool for pool in fleet.pools.values() if pool.fits(job.labels, terms)]
    for pool in pools:
        if pool.dormant and job.queued_at >= fleet.marks[f"dormant {pool.subject}"] - CLOCK_SLACK_S:
            pool.dormant = False
            fleet.mark(f"dormant {pool.subject}", None)
    return bool(pools)


def take_stock(fleet: Fleet) -> None:
    """Before the pools are sized."""
    changed, fleet.restock = fleet.restock, {}
    for name in changed:
        if host := fleet.instances.get(name):
            instances.take_stock(fleet, host)
    for pool in list(fleet.pools.values()):
        if pool.spec.monthly_budget_usd is not None or f"{pool.subject} (budget)" in fleet.problems:
            spent = Problem(Reason.POOL_BUDGET) if pool.is_over_budget(fleet.now) else None
            fleet.notice(f"{pool.subject} (budget)", spent)
        if pool.trouble is not None and fleet.now >= pool.retry_at + LAUNCH_BACK_OFF_S[1] and not pool.launch:
            launch_went(fleet, pool, None)  # nothing has needed another, so no success will come to say so
        if pool.retired and not (pool.instances or pool.launch):
            instances.count_duds(fleet, pool, 0)
            launch_went(fleet, pool, None)
            del fleet.pools[pool.name]


def acted(fleet: Fleet, action: PoolAction) -> None:
    match action:
        case Launch():
            _launching(fleet, fleet.pools[action.call.pool], action)
        case Dismiss():
            instances.dismiss(fleet, fleet.instances[action.instance_id], action.reason)
        case Inquire():
            host = fleet.instances[action.instance_id]
            fleet.pools[host.known_as].instances[host.name].inquired_at = fleet.now
            for runner in host.runners.values():
                fleet.want_read(ListRunners(runner.scope))
        case Gauge():
            habits.gauged(fleet, action)
        case EndInstance():
            instance = fleet.pools[action.pool].instances[action.instance_id]
            instance.ending = True
            instances.note(fleet, instance, "end-instance", action.reason)
            fleet.outcome.cloud_calls.append(action)
        case ListInstances():
            fleet.inventory.is_out, fleet.inventory.asked_at = True, fleet.now
            fleet.inventory.due_at = math.inf
            fleet.outcome.cloud_calls.append(action)
        case _:
            assert_never(action)


def _launch_key(pool: Pool, call: StartInstances) -> str:
    market = "spot" if call.spot else "on-demand"
    return f"launch {pool.subject} {call.token} {call.count} {market} {pool.launch_reason}"


def _launching(fleet: Fleet, pool: Pool, action: Launch) -> None:
    call = action.call
    if call != pool.launch:
        pool.launch, pool.launch_reason, pool.launched_at = call, action.reason, fleet.now
        pool.launches += 1
        fleet.mark(_launch_key(pool, call), fleet.now)
        detail = f"{call.count} {'spot' if call.spot else 'on demand'} for {pool.name}"
        fleet.outcome.history.append(Decision(fleet.now, "launch", action.reason, detail=detail))
    pool.launch_is_out = True
    fleet.outcome.cloud_calls.append(call)


def settle_launch(fleet: Fleet, pool: Pool, call: StartInstances) -> None:
    fleet.mark(_launch_key(pool, call), None)
    pool.launch, pool.launch_is_out = None, False


def launch_went(fleet: Fleet, pool: Pool, problem: Problem | None) -> None:
    pool.trouble = problem
    pool.failures = pool.failures + 1 if problem else 0
    pool.retry_at = fleet.now + back_off_s(pool.failures, *LAUNCH_BACK_OFF_S) if problem else -math.inf
    fleet.notice(pool.subject, problem)
