"""The capacity settings: what is in force, and changing it by way of the config file."""

import asyncio
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.config.changes import without_restart
from runyard.config.errors import ConfigError
from runyard.config.fields import Table
from runyard.config.load import load_settings
from runyard.config.policy_tables import AutoscaleTable, RuleTable, TiersTable
from runyard.config.pool_tables import PoolTable, RerunsTable
from runyard.config.schema import AdmissionTable, HostTable, LaneTable
from runyard.config.settings import Settings
from runyard.core.history import Decision
from runyard.core.pools import Growth, Market
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.insight.log import announce

Value = bool | int | float | str | list[str] | None
Kind = Literal["choice", "switch", "number", "list"]

# Never a path, a credential, a label or a user: whoever may edit these cannot choose what runs, or as whom.
_OF_HOST = ("slots", "warm", "min_free_disk_gb", "min_plain_free_gb")
_OF_POOL = ("min", "max", "market", "monthly_budget_usd", "growth", "idle_s", "burst_idle_s", "warm")
_OF_RULE = ("priority", "reserved_slots", "max_per_repo")


@dataclass(frozen=True, slots=True)
class Setting:
    key: str
    table: str
    name: str
    kind: Kind
    value: Value
    choices: list[str]
    default: str
    meaning: str


@dataclass(frozen=True, slots=True)
class SettingsView:
    file: str | None
    read_only: str  # why nothing can be changed here; empty if it can
    settings: list[Setting]


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    old: Value
    new: Value


def in_force(settings: Settings) -> dict[str, Setting]:
    return {setting.key: setting for setting in _settings(settings)}


def settings_view(access: FleetAccess) -> SettingsView:
    file = access.settings.file
    return SettingsView(str(file) if file else None, _why_read_only(access), [*_settings(access.settings)])


def check_editable(settings: Settings, keys: Iterable[str]) -> None:
    editable = in_force(settings)
    if others := [key for key in keys if key not in editable]:
        problem = "is not a capacity setting of this fleet; edit the config file for the others"
        raise ConfigError(None, [(key[:100], problem) for key in others])


async def edit_settings(access: FleetAccess, wanted: Mapping[str, Value]) -> list[Change]:
    """None goes back to the default. All or nothing; raises `ConfigError`. Callers must take turns."""
    before = access.settings
    check_editable(before, wanted)
    if refusal := _why_read_only(access):
        raise ConfigError(before.file, [("", refusal)])
    assert isinstance(access, Daemon)
    written = await asyncio.to_thread(_write, before, wanted)
    # The command line may have named more repositories than the file does.
    policy = replace(written.policy, repos=before.policy.repos, owners=before.policy.owners)
    return apply_audited(access, without_restart(before, replace(written, policy=policy))[0])


def apply_audited(daemon: Daemon, settings: Settings) -> list[Change]:
    old, now = in_force(daemon.settings), time.time()  # what shares an instant is one change to the analytics
    daemon.apply(settings)
    changes = [
        Change(key, old[key].value, new.value)
        for key, new in in_force(settings).items()
        if key in old and old[key].value != new.value
    ]
    decisions = [_decision(change, now) for change in changes]
    daemon.archive.add(decisions)
    for decision in decisions:
        announce(decision)
    return changes


def _decision(change: Change, now: float) -> Decision:
    detail = f"{change.key}: {json.dumps(change.old)} -> {json.dumps(change.new)}"
    return Decision(now, "settings", Reason.OPERATOR, detail=detail)


def _why_read_only(access: FleetAccess) -> str:
    file = access.settings.file
    if not isinstance(access, Daemon):
        return f"The stack's Lambda has the settings. Edit {file}, then run `runyard aws deploy`."
    if access.peers and access.peers.others():
        return "Each controller has a config file of its own. Edit them all; each is taken up within seconds."
    if file is None:
        return "runyard runs with no config file. Write one with `runyard init`, and start runyard again."
    if not os.path.exists(file):
        return f"{file} is gone. runyard keeps the settings that it had; put the file back to change them."
    if not (os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)):
        return f"runyard's user may not write {file}. Edit it with sudo; runyard takes it up within seconds."
    return ""


def _write(running: Settings, wanted: Mapping[str, Value]) -> Settings:
    from runyard.config.editing import editing  # tomlkit is large, and seldom needed

    assert running.file is not None
    settings = in_force(running)
    with editing(running.file) as draft:
        for key, value in wanted.items():
            path: tuple[str, ...] = ()
            for name in _path(settings[key]):  # the file may spell a lane's or a pool's name in capitals
                table = draft.get(path)
                spelt = table if isinstance(table, dict) else ()
                path += (next((each for each in spelt if each.strip().lower() == name), name),)
            if value is None:
                draft.remove(path)
            else:
                draft.set(path, value)
    return load_settings(running.file)


def _path(setting: Setting) -> tuple[str, ...]:
    """The name that a user chose comes last in its table's, and may have dots in it."""
    depth = 2 if setting.table.startswith("host.") else 1
    return (*setting.table.split(".", depth), setting.name)


def toml_key(setting: Setting) -> str:
    return ".".join(map(json.dumps, _path(setting)))


def _settings(settings: Settings) -> Iterator[Setting]:
    host, policy = settings.host, settings.policy
    if host.in_process:
        yield from _table("host", HostTable, host.spec, _OF_HOST)
        for lane in host.spec.lanes:
            yield from _table(f"host.lanes.{lane.name}", LaneTable, lane, ("slots",))
        yield from _table("admission", AdmissionTable, host.admission)
    yield from _table("autoscale", AutoscaleTable, policy.autoscale)
    yield _setting("tiers", TiersTable, "order", policy.tier_order)
    yield from _table("tiers", TiersTable, policy.tiers, tuple(TiersTable.model_fields)[1:])
    for rule in policy.rules:
        yield from _table(f"rules.{rule.name}", RuleTable, rule, _OF_RULE)
    for pool in policy.pools:
        yield from _table(f"pools.{pool.name}", PoolTable, pool, _OF_POOL)
    yield from _table("reruns", RerunsTable, policy.reruns)


def _table(table: str, model: type[Table], source: object, names: tuple[str, ...] = ()) -> Iterator[Setting]:
    for name in names or model.model_fields:
        yield _setting(table, model, name, attrgetter(name)(source))


def _setting(table: str, model: type[Table], name: str, held: object) -> Setting:
    field = model.model_fields[name]
    kind: Kind
    value: Value
    choices = []
    match held:
        case Mode() | Market() | Growth():
            kind, value, choices = "choice", held.value, [each.value for each in type(held)]
        case bool():
            kind, value = "switch", held
        case tuple() | frozenset():
            kind, value = "list", list(held) if isinstance(held, tuple) else sorted(held)
        case _:
            assert held is None or isinstance(held, int | float)
            kind, value = "number", int(held) if held is not None and held == int(held) else held
    if isinstance(field.json_schema_extra, dict):
        default = str(field.json_schema_extra["default_text"])
    else:
        default = "none" if field.is_required() or field.default in (None, []) else str(field.default).lower()
    return Setting(f"{table}.{name}", table, name, kind, value, choices, default, field.description or "")
