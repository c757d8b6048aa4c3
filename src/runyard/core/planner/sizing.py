"""Pools: read the cloud's list, end the instances that are done, and launch what the backlog needs."""

from runyard.core.cloud import ListInstances
from runyard.core.planner.draft import Draft
from runyard.core.planner.growing import grow_pools
from runyard.core.planner.shrinking import shrink
from runyard.core.timers import Alarm

_POOLS = (Alarm.POOLS, "")


def size_pools(draft: Draft) -> None:
    fleet, inventory = draft.fleet, draft.fleet.inventory
    looks_at = [shrink(draft, pool) for pool in fleet.pools.values() if pool.instances]
    if fleet.stopping_at is None:
        looks_at.append(grow_pools(draft))
    if not inventory.is_out:
        if draft.now >= inventory.due_at:
            draft.add(ListInstances(fleet.id))
        else:
            looks_at.append(inventory.due_at)
    if looks_at:
        draft.wake(_POOLS, min(looks_at))
