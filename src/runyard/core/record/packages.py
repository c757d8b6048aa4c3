"""The releases of GitHub's runner, which hosts download."""

from runyard.core.budget import back_off_s
from runyard.core.calls import (
    ListPackages,
)
from runyard.core.facts import PackagesListed
from runyard.core.fleet import Fleet
from runyard.core.record import (
    calls,
)
from runyard.core.timers import Alarm

FIND_EVERY_S = 6 * 3600.0


def due(fleet: Fleet, _: str) -> None:
    """Any scope can answer. They take turns after a failure, in case one of them is the cause."""
    scopes = sorted({fleet.policy.scope_of(name) for name in fleet.repos} | fleet.policy.orgs)
    if scopes:
        fleet.want_read(ListPackages(scopes[fleet.packages_failures % len(scopes)]))
    fleet.timers.set((Alarm.PACKAGES, ""), fleet.now + (FIND_EVERY_S if scopes else 2))


def listed(fleet: Fleet, fact: PackagesListed) -> None:
    fleet.packages = {(package.os, package.arch): package for package in fact.packages}
    fleet.reorder.update(fleet.hosts)
    for scope, kind in list(fleet.troubles):
        if kind is ListPackages:
            calls.clear_trouble(fleet, scope, kind)


def failed(fleet: Fleet) -> None:
    fleet.packages_failures += 1
    fleet.timers.set((Alarm.PACKAGES, ""), fleet.now + back_off_s(fleet.packages_failures, 2, 300))
