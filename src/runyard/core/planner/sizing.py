"""Pools: read the cloud's list, end the instances that are done, and launch what the work needs."""

import math

from runyard.core.actions import Gauge
from runyard.core.cloud import ListInstances
from runyard.core.fleet import Fleet
from runyard.core.planner.draft import Draft
from runyard.core.planner.growing import grow
from runyard.core.planner.keeping import instances_worth_having
from runyard.core.planner.overflow import loads_of
from runyard.core.planner.shrinking import shrink
from runyard.core.timers import Alarm

HEAR_HOSTS_S = 15.0  # after a restart, an own host that is about to report may have room
RECONSIDER_S = 15.0  # a slot that a job was left to wait for may turn out to be late


def size_pools(draft: Draft) -> None:
    fleet, now, inventory = draft.fleet, draft.now, draft.fleet.inventory
    loads, deferred = loads_of(draft)
    look_at = now + RECONSIDER_S if deferred else math.inf
    if listening := _awaits_own_host(fleet):
        look_at = min(look_at, fleet.started_at + HEAR_HOSTS_S)
    for name, pool in fleet.pools.items():
        load = loads[name]
        jobs = load.running + load.queued
        level = min(pool.spec.max, math.ceil(jobs / pool.spec.slots))
        if level != pool.habits.level and not listening:
            draft.add(Gauge(name, level))
        worth = instances_worth_having(pool, jobs, now)
        if pool.instances:
            look_at = min(look_at, shrink(draft, pool, worth))
        if fleet.stopping_at is None and not listening:
            look_at = min(look_at, grow(draft, pool, load, worth))
    if not inventory.is_out:
        if now >= inventory.due_at:
            draft.add(ListInstances(fleet.id))
        else:
            look_at = min(look_at, inventory.due_at)
    draft.wake((Alarm.POOLS, ""), look_at)


def _awaits_own_host(fleet: Fleet) -> bool:
    return fleet.now < fleet.started_at + HEAR_HOSTS_S and any(
        host.report is None and host.instance is None for host in fleet.tiers
    )
