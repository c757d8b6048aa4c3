"""What the fleet can run: from the config, and from a running controller where there is one."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.core.pools import PoolSpec
from runyard.core.rules import Mode
from runyard.workflows.capacity import Capacity, Offer, Rent

if TYPE_CHECKING:
    from runyard.insight.pools import PoolView
    from runyard.insight.state import State


def capacity_of(settings: Settings, state: "State | None") -> Capacity:
    policy, host = settings.policy, settings.host
    order = {name: place for place, name in enumerate(policy.tier_order)}
    views = {view.name: view for view in state.pools} if state else {}
    specs = sorted(policy.pools, key=lambda spec: order.get(spec.name, len(order)))
    pools = [_pool(spec, views.get(spec.name)) for spec in specs]
    # Only standing runners are held, and without a controller any host may have some.
    hold_s = host.admission.max_wait_s if host.admission.mode is Mode.ENFORCE else 0
    if state:
        own, unseen = [*_hosts(settings, state)], _unheard(state)
    else:
        spec, unseen = host.spec, _beyond_the_config(settings)
        here = Offer(spec.name, spec.labels, spec.slots, spec.lanes, hold_s=hold_s)
        own = [here] if host.in_process and not settings.aws.serverless else []
    return Capacity(policy, (*own, *pools), unseen, hold_s if unseen else 0)


def _pool(spec: PoolSpec, view: "PoolView | None") -> Offer:
    from runyard.core.planner.keeping import idle_window_s  # slow to import
    from runyard.core.rental import Pool

    fresh = Pool(spec)
    boot_s, idle_s = (view.boot_s, view.idle_s) if view else (fresh.boot_s, idle_window_s(fresh, 0))
    hourly_usd = view.instances[0].hourly_usd if view and view.instances else spec.hourly_usd
    rent = Rent(hourly_usd, boot_s, idle_s, spec.min > 0, spec.monthly_budget_usd)
    return Offer(spec.name, spec.labels, spec.slots * spec.max, rent=rent)


def _hosts(settings: Settings, state: "State") -> Iterator[Offer]:
    here, max_wait_s = settings.host.spec, settings.host.admission.max_wait_s
    for host in state.hosts:
        if not host.pool:
            yield Offer(
                host.name, frozenset(host.labels), host.slots, here.lanes if host.name == here.name else ()
            )
        for runner in host.standing:
            hold_s = max_wait_s if runner.hooked and host.admission_mode is Mode.ENFORCE else 0
            yield Offer(host.name, frozenset(runner.labels or ()), 1, scope=runner.scope, hold_s=hold_s)
    for runner in state.unmanaged:
        yield Offer(runner.name, frozenset(runner.labels or ()), 1, scope=runner.scope)


def _unheard(state: "State") -> str:
    for host in state.hosts:
        if not (host.labels or host.pool):  # the config has an instance's
            return f"host {host.name} has not reported its labels"
        if runner := next((runner for runner in host.standing if runner.labels is None), None):
            return f"the labels of runner {runner.name} are unread"
    return ""


def _beyond_the_config(settings: Settings) -> str:
    named = {*settings.policy.tier_order}.union(*(rule.hosts for rule in settings.policy.rules))
    others = named - {settings.host.spec.name} - {pool.name for pool in settings.policy.pools}
    if settings.file is None:
        return "there is no config to describe the fleet. Pass --config"
    if others or settings.agents.listen or os.path.exists(settings.state_dir / state_files.INVITATION):
        return "only the running controller knows the other hosts. Run this beside it"
    if os.path.exists(settings.state_dir) and _has_roll(settings):
        return "only the running controller knows the standing runners. Run this beside it"
    return ""


def _has_roll(settings: Settings) -> bool:
    from runyard.host.standing.roll import Roll  # slow to import

    return os.path.exists(Roll(settings.state_dir).path)
