"""Whether a pool may launch. The planner decides by these, and `explain` answers by them."""

import math

from runyard.core.cause import Cause
from runyard.core.fleet import Fleet
from runyard.core.months import month_around
from runyard.core.reasons import Reason
from runyard.core.rental import Pool


def hold_on(fleet: Fleet, pool: Pool) -> Cause | None:
    """What keeps the pool from launching now."""
    now, spec = fleet.now, pool.spec
    if pool.trouble is not None and (now < pool.retry_at or pool.launch):
        return Cause(pool.trouble.reason, pool.trouble.detail, pool.name, until=max(now, pool.retry_at))
    if now < pool.paused_until:
        return Cause(Reason.POOL_PAUSED, host=pool.name, until=pool.paused_until)
    if pool.is_over_budget(now):
        detail = f"${pool.spent_usd(now):.2f} of ${spec.monthly_budget_usd:.2f}"
        return Cause(Reason.POOL_BUDGET, detail, pool.name, until=month_around(now)[1])
    if not fleet.inventory.is_read:  # there may be instances that the journal has lost
        problem = fleet.problems.get("AWS")
        return Cause(problem.reason, problem.detail) if problem else Cause(Reason.INSTANCE_BOOTING)
    if room_in(pool) <= 0:
        return Cause(Reason.POOL_FULL, f"{spec.max} at most", pool.name)
    return None


def room_in(pool: Pool) -> int:
    """An instance that is being reclaimed is as good as gone, and is replaced at once."""
    live = sum(instance.warned_at is None for instance in pool.instances.values())
    room = pool.spec.max - live - (pool.launch.count if pool.launch else 0)
    if pool.paused_until > -math.inf:  # after a pause, one instance must first show that they boot again
        return min(room, 1 - sum(not instance.proved for instance in pool.instances.values()))
    return room
