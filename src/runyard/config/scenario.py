"""A scenario: an ordinary config, and a [replay] table for what a config does not say."""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import AfterValidator, Field, ValidationError

from runyard.config.editing import Draft
from runyard.config.errors import ConfigError
from runyard.config.fields import MOST_SLOTS, Context, Label, LaneName, ModeName, Name, Table
from runyard.config.locate import find_config_file, find_state_dir, read_document
from runyard.config.messages import describe
from runyard.config.pool_tables import PoolName
from runyard.config.schema import LaneTable
from runyard.config.settings import Settings

Delay = Annotated[float, Field(ge=0, le=30)]  # much longer, and GitHub or the controller would give up
Period = Annotated[float, Field(ge=1, le=60)]


def _selects_jobs(lane: LaneTable) -> LaneTable:
    if not (lane.labels or lane.repos or lane.runner_names):
        raise ValueError("selects no jobs; give it labels, repos or runner_names")
    return lane


class DelaysTable(Table):
    webhook_s: Delay = 1
    registration_s: Delay = 1
    runner_start_s: float = Field(default=5, ge=0, le=100)
    dispatch_s: Delay = 2
    runner_exit_s: Delay = 0.5
    cloud_call_s: Delay = 1.5


class MachineTable(Table):
    """None keeps what is known of the host."""

    slots: int | None = Field(default=None, ge=0, le=MOST_SLOTS)
    os: Literal["linux", "macos"] | None = None
    arch: Literal["x64", "arm64", "arm"] | None = None
    labels: list[Label] | None = None
    lanes: dict[LaneName, Annotated[LaneTable, AfterValidator(_selects_jobs)]] | None = None
    warm: bool | None = None
    admission_mode: ModeName | None = None
    standing_per_repo: int | None = Field(default=None, ge=0, le=100)
    cost_per_hour: float = Field(default=0, ge=0)


class PoolModelTable(Table):
    boot_s: float | None = Field(default=None, ge=0, le=3600)  # None: as the history shows
    idle_check_s: float = Field(default=0, ge=0, le=86400)
    scatter: bool = False


class ReplayTable(Table):
    live: bool = True
    ignore_labels: bool = False
    repo_per_workflow: bool = False
    needs: bool = True
    job_timeout_minutes: float = Field(default=360, ge=1, le=7200)
    webhooks: bool | None = None
    rate_limits: bool = True
    single_use_too: bool = False
    tick_s: Period | None = None
    hook_poll_s: Period | None = None
    seed: int = 0
    delays: DelaysTable = DelaysTable()
    hosts: dict[Name, MachineTable] = Field(default={})
    pools: dict[PoolName, PoolModelTable] = Field(default={})


class ScenarioFile(Table):
    replay: ReplayTable


@dataclass(frozen=True, slots=True)
class Scenario:
    settings: Settings
    replay: ReplayTable


def load_scenario(file: Path | None, changes: Sequence[str] = ()) -> Scenario:
    """`changes` are KEY=VALUE, laid over the file. Raises `ConfigError`."""
    file = find_config_file(file)
    document = read_document(file)
    errors: list[tuple[str, str]] = []
    for change in changes:
        try:
            _lay_over(document, _parse(change))
        except ValueError:
            errors.append(("--set", f"{change!r} is not KEY=VALUE; write it as in host.slots=4"))
    table = {"replay": document.pop("replay", {})}
    try:
        settings = Draft(file, tomlkit.dumps(document)).check()
    except ConfigError as invalid:
        errors += invalid.errors
    try:
        replay = ScenarioFile.model_validate(table, context=Context(file, None)).replay
    except ValidationError as invalid:
        errors += describe(invalid, ScenarioFile)
    if errors:
        raise ConfigError(None if changes else file, errors)
    return Scenario(replace(settings, file=file, state_dir=find_state_dir(file)), replay)


def _parse(change: str) -> dict[str, Any]:
    """A shell takes the quotes off a word, so a value that is not TOML is text."""
    key, value = change.split("=", 1)
    try:
        return tomllib.loads(change)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(f"{key} = {json.dumps(value.strip())}")


def _lay_over(table: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if value and isinstance(value, dict) and isinstance(table.get(key), dict):
            _lay_over(table[key], value)
        else:
            table[key] = value
