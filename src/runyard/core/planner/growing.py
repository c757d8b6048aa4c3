"""How many instances to launch."""

import math

from runyard.core.actions import Launch
from runyard.core.cloud import StartInstances
from runyard.core.fleet import Fleet
from runyard.core.planner.draft import Draft
from runyard.core.planner.launching import hold_on, room_in
from runyard.core.planner.overflow import Load
from runyard.core.pools import Growth, Market
from runyard.core.reasons import Reason
from runyard.core.rental import Pool


def grow(draft: Draft, pool: Pool, load: Load, worth: int) -> float:
    """`worth` is how many the work is worth, headroom included. Returns when to look again."""
    fleet = draft.fleet
    if pool.launch_is_out:
        return math.inf
    if pool.launch is not None:
        if draft.now < pool.retry_at:
            return pool.retry_at
        draft.add(Launch(pool.launch, pool.launch_reason))
        return math.inf
    wanted, reason = _wanted(pool, load, worth, draft.now)
    if wanted <= load.instances or pool.retired:
        return math.inf
    if hold := hold_on(fleet, pool):
        return hold.until or math.inf
    draft.add(Launch(_call(fleet, pool, min(wanted - load.instances, room_in(pool))), reason))
    return math.inf


def _wanted(pool: Pool, load: Load, worth: int, now: float) -> tuple[int, Reason]:
    slots = pool.spec.slots
    for_queue = math.ceil((load.running + load.queued + load.unusable) / slots) if load.queued else 0
    if pool.spec.growth is Growth.CLASSIC:
        for_queue, worth = 0 if load.booting else min(for_queue, load.instances + 1), 0
    wanted = {
        Reason.JOB_QUEUED: for_queue,
        Reason.RECLAIMED: math.ceil(load.running / slots),
        Reason.OPERATOR if now < pool.woken_until else Reason.POOL_MINIMUM: pool.least(now),
        Reason.HEADROOM: worth,
    }
    reason = next((reason for reason, count in wanted.items() if count > load.instances), Reason.HEADROOM)
    return max(wanted.values()), reason


def _call(fleet: Fleet, pool: Pool, count: int) -> StartInstances:
    market = pool.spec.market
    spot = market is Market.SPOT or (market is not Market.ON_DEMAND and fleet.now >= pool.on_demand_until)
    # The time keeps tokens apart even if the store was restored from a backup.
    token = f"{fleet.id}-{pool.name}-{int(fleet.now)}-{fleet.epoch}-{pool.launches}"
    return StartInstances(fleet.id, pool.name, token, count, spot)
