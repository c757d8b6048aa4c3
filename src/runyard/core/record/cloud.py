"""What the cloud says: its answers to our calls, and its warnings."""

from typing import assert_never

from runyard.core.budget import back_off_s
from runyard.core.cloud import (
    CloudFact,
    CloudFailed,
    EndInstance,
    InstanceEnded,
    InstancesListed,
    InstancesStarted,
    ListInstances,
    ReclaimWarned,
    Rented,
    StartInstances,
)
from runyard.core.fleet import Fleet
from runyard.core.model import Host
from runyard.core.pools import Market
from runyard.core.reasons import Problem, Reason
from runyard.core.record import instances, pools
from runyard.core.rental import Pool

LIST_EVERY_S = 120.0
LIST_IDLE_EVERY_S = 1800.0
LISTED_WITHIN_S = 300.0  # a new instance can be missing from the list for minutes
CALL_BACK_OFF_S = (2.0, 120.0)
GIVE_UP_LAUNCH_S = 600.0  # by then the list shows whatever it started
ON_DEMAND_FOR_S = 120.0
LISTED = "listed instances"  # the mark of when there last were some


def said(fleet: Fleet, fact: CloudFact) -> None:
    fleet.rematch = True
    match fact:
        case InstancesStarted():
            _started(fleet, fleet.pools[fact.call.pool], fact)
        case InstancesListed():
            _listed(fleet, fact)
        case InstanceEnded():
            if host := fleet.instances.get(fact.call.instance_id):
                instances.gone(fleet, host, reclaimed=False, ended_at=fleet.now)
        case ReclaimWarned():
            if host := fleet.instances.get(fact.instance_id):
                instances.warned(fleet, host)
        case CloudFailed():
            _failed(fleet, fact)
        case _:
            assert_never(fact)


def _found(fleet: Fleet, rented: Rented) -> None:
    if not rented.ended and rented.id not in fleet.instances and rented.id not in fleet.inventory.ended:
        instance = instances.enter(fleet, pools.pool_named(fleet, rented.pool), rented)
        fleet.outcome.history.append(instance.record())


def _started(fleet: Fleet, pool: Pool, fact: InstancesStarted) -> None:
    pools.settle_launch(fleet, pool, fact.call)
    for rented in fact.instances:
        _found(fleet, rented)
    fleet.inventory.due_at = min(fleet.inventory.due_at, fleet.now + LIST_EVERY_S)
    problem = None
    if len(fact.instances) < fact.call.count:
        problem = fact.problem or Problem(Reason.NO_CAPACITY)
        if fact.call.spot and pool.spec.market is Market.SPOT_THEN_ON_DEMAND:
            pool.on_demand_until, problem = fleet.now + ON_DEMAND_FOR_S, None
    pools.launch_went(fleet, pool, problem)


def _listed(fleet: Fleet, fact: InstancesListed) -> None:
    inventory = fleet.inventory
    listed = {rented.id: rented for rented in fact.instances}
    for name, host in list(fleet.instances.items()):
        _compare(fleet, host, listed.get(name))
    for rented in fact.instances:
        _found(fleet, rented)
    fleet.mark(LISTED, inventory.asked_at if fleet.instances else None)
    inventory.is_out, inventory.is_read, inventory.failures = False, True, 0
    watchful = any(host.instance and host.instance.warned_at is not None for host in fleet.instances.values())
    every_s = LIST_EVERY_S / 6 if watchful else LIST_EVERY_S if fleet.instances else LIST_IDLE_EVERY_S
    inventory.due_at = min(inventory.due_at, fleet.now + every_s)
    fleet.notice("AWS", None)


def _compare(fleet: Fleet, host: Host, listed: Rented | None) -> None:
    assert host.instance is not None
    launched_at = host.instance.rented.launched_at
    ended_at = min(fleet.now, max(launched_at, fleet.marks.get(LISTED, 0)) + pools.OUTLIVES_US_BY_S)
    if listed is None:
        if not host.up and fleet.inventory.asked_at > launched_at + LISTED_WITHIN_S:
            instances.gone(fleet, host, reclaimed=False, ended_at=ended_at)
    elif listed.ended:
        instances.gone(fleet, host, listed.reclaimed, ended_at)
    elif listed.launched_at < launched_at - pools.LAUNCH_BACK_OFF_S[0]:
        # The answer to a repeated launch does not say when the first call took effect.
        instances.launched(fleet, host.instance, listed.launched_at)


def _failed(fleet: Fleet, fact: CloudFailed) -> None:
    now = fleet.now
    match call := fact.call:
        case StartInstances():
            pool = fleet.pools[call.pool]
            pool.launch_is_out = False
            if now >= pool.launched_at + GIVE_UP_LAUNCH_S:
                pools.settle_launch(fleet, pool, call)
                instances.look_again(fleet)
            pools.launch_went(fleet, pool, fact.problem)
        case EndInstance():
            if (host := fleet.instances.get(call.instance_id)) and (instance := host.instance):
                instance.ending, instance.failures = False, instance.failures + 1
                instance.retry_at = now + back_off_s(instance.failures, *CALL_BACK_OFF_S)
                instances.note(
                    fleet, instance, "end-instance-failed", fact.problem.reason, fact.problem.detail
                )
        case ListInstances():
            inventory = fleet.inventory
            inventory.is_out, inventory.failures = False, inventory.failures + 1
            inventory.due_at = now + back_off_s(inventory.failures, *CALL_BACK_OFF_S)
            fleet.notice("AWS", fact.problem)
