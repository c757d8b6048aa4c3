"""What a replay can know of the user's fleet besides the config."""

from collections.abc import Iterator
from contextlib import closing
from glob import escape
from statistics import median
from typing import Any

from runyard.config.settings import Settings
from runyard.core.hosts import HostSpec, Lane
from runyard.core.pools import is_instance_id
from runyard.core.rules import Mode
from runyard.core.standing import Activity
from runyard.host.standing.roll import Roll
from runyard.replay.whatif.setup import Installed, Known, Machine

LATEST_BOOTS = 9  # few, so that a newly baked image soon shows
State = dict[str, Any]  # as /api/state gives it, or a part of that


def known_fleet(settings: Settings, state: State | None) -> Known:
    """With no controller to ask, this host's standing runners are taken to have all of its labels.

    Raises `HostError`.
    """
    roll = Roll(settings.state_dir).read()
    if state is None:
        own_standing = (
            Installed(each.scope, each.name, None, each.adopted) for each in roll if not each.dormant
        )
        return Known(tuple(own_standing), boot_s=_stored_boots_s(settings) if settings.policy.pools else {})
    registered_by_us = {each.key for each in roll if not each.adopted}
    own = settings.host.spec.name if settings.host.in_process else None
    hosts = {host["name"]: host for host in state["hosts"] if not is_instance_id(host["name"])}
    return Known(
        tuple(_standing(hosts[own]["standing"], registered_by_us)) if own in hosts else (),
        tuple(_machine(host) for name, host in hosts.items() if name != own and host["labels"]),
        tuple(_standing([each for each in state["unmanaged"] if each["activity"] != Activity.DEAD], set())),
        {pool["name"]: round(pool["boot_s"]) for pool in state["pools"]},
    )


def _stored_boots_s(settings: Settings) -> dict[str, float]:
    """By pool, the median of its latest boots."""
    from runyard.store.database import Database, StoreError  # the store is slow to import
    from runyard.store.history import History

    try:
        with closing(Database.existing(settings.state_dir, settings.store_url)) as database:
            instances = History(database).instances(since=0)
    except StoreError:  # there need be no store for a replay of a file
        return {}
    boots_s: dict[str, list[float]] = {}
    for each in instances:
        if each.ready_at is not None:
            boots_s.setdefault(each.pool, []).append(each.ready_at - each.launched_at)
    return {pool: round(median(spans_s[-LATEST_BOOTS:])) for pool, spans_s in boots_s.items()}


def _machine(host: State) -> Machine:
    """The report tells which standing runners are in a lane, but not which labels or repos are."""
    labels, standing = frozenset(host["labels"]), host["standing"]
    lanes = tuple(
        Lane(
            lane["name"],
            lane["slots"],
            runner_names=tuple(escape(each["name"]) for each in standing if lane["name"] in each["lanes"]),
        )
        for lane in host["lanes"]
    )
    os = "macos" if "macos" in labels else "linux"
    arch = next((each for each in ("arm64", "arm") if each in labels), "x64")
    spec = HostSpec(host["name"], host["slots"], os, arch, labels, lanes)
    return Machine(spec, Mode(host["admission_mode"]), tuple(_standing(standing, set())))


def _standing(runners: list[State], registered_by_us: set[str]) -> Iterator[Installed]:
    """Those that take jobs. Single-use runners have replaced the migrated."""
    for runner in runners:
        if runner["role"] not in ("migrated", "fallback") and runner["drained_by"] != "operator":
            labels = None if runner["labels"] is None else frozenset(runner["labels"])
            yield Installed(runner["scope"], runner["name"], labels, runner["key"] not in registered_by_us)
