"""One turn of the controller. Daemon, replay and fault simulation differ only in who performs its outcome."""

from collections.abc import Iterable
from dataclasses import replace

from runyard.core.actions import Plan
from runyard.core.calls import ListRuns
from runyard.core.facts import Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.hosts import Desired
from runyard.core.journal import Saved
from runyard.core.model import Host
from runyard.core.planner import plan
from runyard.core.policy import Policy
from runyard.core.record import habits, pools, reruns, roles, runners, settings
from runyard.core.record.alarms import ring
from runyard.core.record.dispatch import record_action, record_fact
from runyard.core.standing import StandingOrders
from runyard.core.timers import Alarm


def restore(saved: Saved, policy: Policy, now: float) -> Fleet:
    fleet = Fleet(saved.fleet_id, saved.epoch, policy, now)
    settings.restore_marks(fleet, saved.timers)
    settings.follow(fleet, policy)
    pools.restore(fleet)
    habits.restore(fleet)
    reruns.restore(fleet)
    for name in policy.repos:
        fleet.budget(name).sent(ListRuns, now)  # the checks before a start have just listed each
    for intent in saved.intents:
        runners.restore(fleet, intent)
    return fleet


def step(fleet: Fleet, facts: Iterable[Fact], now: float) -> Outcome:
    fleet.now = now
    for fact in facts:
        record_fact(fleet, fact)
    while True:
        while (wake_at := fleet.timers.next_at()) <= now:
            ring(fleet, fleet.timers.pop())
        while fleet.rerole:
            roles.assign_roles(fleet, fleet.rerole.popitem()[0])
        if not (
            fleet.rematch or fleet.repoll or fleet.review or fleet.reshift or fleet.retend or fleet.resize
        ):
            break
        if fleet.resize:
            pools.take_stock(fleet)
        _record_plan(fleet, plan(fleet, fleet.policy, now))

    outcome, fleet.outcome = fleet.outcome, Outcome()
    outcome.wake_at = wake_at
    if fleet.reorder:
        outcome.orders = {name: _next_desired(fleet, host) for name, host in fleet.reorder.items()}
        fleet.reorder.clear()
    return outcome


def _record_plan(fleet: Fleet, planned: Plan) -> None:
    if fleet.rematch:
        fleet.rematch, fleet.reshift, fleet.resize = False, bool(fleet.standing), bool(fleet.pools)
    elif fleet.reshift:
        fleet.reshift = fleet.resize = False
    else:
        fleet.resize = False
        fleet.retend.clear()
    fleet.repoll = False
    fleet.review.clear()
    for timer, at in planned.timers.items():
        fleet.timers.set(timer, at)
    for key, mark in planned.marks.items():
        fleet.mark(key, mark)
    for action in planned.actions:
        record_action(fleet, action)


def _next_desired(fleet: Fleet, host: Host) -> Desired:
    host.serial += 1
    fleet.timers.cancel((Alarm.ORDERS, host.name))
    if host.standing_orders is None and host.report is not None:
        runners = host.standing.values()
        host.standing_orders = StandingOrders(
            {runner.key: runner.owner for runner in runners if runner.owner},
            {runner.key: runner.labels for runner in runners if runner.labels},
            tuple(host.tasks.values()),
        )
    stored = frozenset(each for each, stored in host.admissions.items() if stored)
    if host.standing_orders is not None and stored != host.standing_orders.stored:
        host.standing_orders = replace(host.standing_orders, stored=stored)
    package = fleet.packages.get((host.spec.os, host.spec.arch))
    return Desired((fleet.epoch, host.serial), tuple(host.orders.values()), package, host.standing_orders)
