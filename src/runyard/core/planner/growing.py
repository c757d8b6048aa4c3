"""How many instances to launch."""

import math

from runyard.core.actions import Launch
from runyard.core.cause import Cause
from runyard.core.cloud import StartInstances
from runyard.core.fleet import Fleet
from runyard.core.months import month_around
from runyard.core.planner.draft import Draft
from runyard.core.planner.forecast import Forecast, can_register, is_coming, queued_in_turn
from runyard.core.planner.keeping import slots_worth_having
from runyard.core.pools import Growth, Market
from runyard.core.reasons import Reason
from runyard.core.record.pairing import STRIKES
from runyard.core.rental import Pool

HEAR_HOSTS_S = 15.0  # after a restart, an own host that is about to report may have room
RECONSIDER_S = 15.0  # a slot that a job was left to wait for may turn out to be late
NEAR_BOOT_S = 2.0


def grow_pools(draft: Draft) -> float:
    """Returns when to look again."""
    fleet, now = draft.fleet, draft.now
    if now < fleet.started_at + HEAR_HOSTS_S and any(
        host.report is None and host.instance is None for host in fleet.tiers
    ):
        return fleet.started_at + HEAR_HOSTS_S
    needed, deferred = _backlog(fleet) if fleet.queues else ({}, False)
    look_at = now + RECONSIDER_S if deferred else math.inf
    for pool in fleet.pools.values():
        if pool.launch_is_out:
            continue
        if pool.launch is not None and now >= pool.retry_at:
            draft.add(Launch(pool.launch, pool.launch_reason))
            continue
        count, reason = _wanted(fleet, pool, needed.get(pool.name, 0))
        hold = hold_on(fleet, pool) if count > 0 or pool.launch else None
        if hold is not None:
            look_at = min(look_at, hold.until or math.inf)
        elif count > 0:
            draft.add(Launch(_call(fleet, pool, min(count, _room(pool))), reason))
    return look_at


def hold_on(fleet: Fleet, pool: Pool) -> Cause | None:
    """What keeps the pool from launching now."""
    now, spec = fleet.now, pool.spec
    if pool.trouble is not None and now < pool.retry_at:
        return Cause(pool.trouble.reason, pool.trouble.detail, pool.name, until=pool.retry_at)
    if now < pool.paused_until:
        return Cause(Reason.POOL_PAUSED, host=pool.name, until=pool.paused_until)
    if pool.is_over_budget(now):
        detail = f"${pool.spent_usd(now):.2f} of ${spec.monthly_budget_usd:.2f}"
        return Cause(Reason.POOL_BUDGET, detail, pool.name, until=month_around(now)[1])
    if not fleet.inventory.is_read:  # there may be instances that the journal has lost
        problem = fleet.problems.get("AWS")
        return Cause(
            problem.reason if problem else Reason.INSTANCE_BOOTING, problem.detail if problem else ""
        )
    if _room(pool) <= 0:
        return Cause(Reason.POOL_FULL, f"{spec.max} at most", pool.name)
    return None


def _room(pool: Pool) -> int:
    """One that is being reclaimed is as good as gone, and is replaced at once."""
    live = sum(instance.warned_at is None for instance in pool.instances.values())
    room = pool.spec.max - live - (pool.launch.count if pool.launch else 0)
    if (
        pool.paused_until > -math.inf
    ):  # the pause is over, and one instance at a time must show that it may be
        return min(room, 1 - sum(not instance.proved for instance in pool.instances.values()))
    return room


def _call(fleet: Fleet, pool: Pool, count: int) -> StartInstances:
    market = pool.spec.market
    spot = market is Market.SPOT or (market is not Market.ON_DEMAND and fleet.now >= pool.on_demand_until)
    # The time keeps tokens apart even if the store was restored from a backup.
    token = f"{fleet.id}-{pool.name}-{int(fleet.now)}-{fleet.epoch}-{pool.launches}"
    return StartInstances(fleet.id, pool.name, token, count, spot)


def _wanted(fleet: Fleet, pool: Pool, for_backlog: int) -> tuple[int, Reason]:
    if pool.retired:
        return 0, Reason.POOL_REMOVED
    hosts = [fleet.hosts[name] for name, instance in pool.instances.items() if instance.leaving is None]
    worth = math.ceil(slots_worth_having(fleet, pool) / pool.spec.slots)
    woken = fleet.now < pool.woken_until
    return max(
        (for_backlog, Reason.JOB_QUEUED),
        (pool.least(fleet.now) - len(hosts), Reason.OPERATOR if woken else Reason.POOL_MINIMUM),
        (worth - len(hosts), Reason.HEADROOM),
        key=lambda each: each[0],
    )


def _backlog(fleet: Fleet) -> tuple[dict[str, int], bool]:
    """By pool, the instances that queued jobs need; and whether any was left to wait for a busy slot."""
    room = {name: _room(pool) for name, pool in fleet.pools.items() if hold_on(fleet, pool) is None}
    needed: dict[str, int] = {}
    forecast, deferred, now = Forecast(fleet), False, fleet.now
    for demand in queued_in_turn(fleet):
        job = demand.job
        terms = fleet.policy.terms(job.repo, job.labels)
        pools = [pool for pool in fleet.pools.values() if pool.fits(job.labels, terms)]
        if not pools or demand.strikes >= STRIKES or not can_register(fleet, demand.scope):
            continue
        pool = next((pool for pool in pools if room.get(pool.name, 0) > 0), None)
        if pool is None:
            needed.setdefault(pools[0].name, 1)  # so that we look again when its hold ends
            if not any(room.values()):
                break
            continue
        free_at = forecast.next_at(job)
        if pool.spec.growth is Growth.CLASSIC:
            booting = any(is_coming(fleet.hosts[name], each) for name, each in pool.instances.items())
            if booting or pool.launch or (pool.name in needed and free_at > now):
                continue
            patience_s = 0.0
        else:
            patience_s = pool.boot_s + NEAR_BOOT_S
        if free_at > now + patience_s:
            needed[pool.name] = needed.get(pool.name, 0) + 1
            room[pool.name] -= 1
            forecast.add(pool, 1)
        deferred = True
        forecast.take(job)
    return needed, deferred
