"""`runyard cleanup`. It needs no daemon, and one folder that fails stops no other."""

import os
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from runyard.config.settings import Settings
from runyard.core.hosts import Vitals, is_near_floor
from runyard.host.account import account_of, user_named
from runyard.host.errors import HostError
from runyard.host.layout import HostPaths
from runyard.host.probes import Probes
from runyard.host.standing.users import plain_agent_uid
from runyard.host.trees import measure, remove
from runyard.host.upkeep.grounds import Grounds
from runyard.host.upkeep.litter import DIRLOCK_STALE_S, InUse, Kind, Litter, set_aside
from runyard.host.upkeep.shared import Home
from runyard.host.upkeep.standing import held_for_disk

OLD_AFTER_DAYS = 7.0
DAY_S = 86_400


class Fate(StrEnum):
    WOULD_REMOVE = "would-remove"
    REMOVED = "removed"
    RECENT = "recent"
    IN_USE = "in-use"
    FAILED = "failed"


@dataclass(slots=True)
class Item:
    kind: Kind
    path: str
    entries: int  # with more than one, `path` is the folder that they are in
    size_bytes: int
    used_at: float
    fate: Fate
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Cleanup:
    applied: bool
    older_than_days: float
    short_of_disk: bool
    items: list[Item]  # the biggest first
    total_bytes: int  # that were removed, or would be
    problems: list[str]  # places that could not be searched


def grounds_of(settings: Settings) -> Grounds:
    """Raises `HostError`."""
    run_as = settings.host.run_as
    user = user_named(run_as) if run_as else account_of(plain_agent_uid(settings.state_dir) or os.geteuid())
    home = Home(user.uid, user.environment({} if settings.host.launcher else settings.host.env))
    return Grounds(HostPaths(settings.state_dir), home, in_images=bool(settings.host.launcher))


def nearest_existing(folder: Path) -> Path:
    return next(filter(os.path.exists, (folder, *folder.parents)))


def vitals_at(folder: Path) -> Vitals:
    return Probes(nearest_existing(folder)).read()


def clean_up(settings: Settings, apply: bool = False, older_than_days: float | None = None) -> Cleanup:
    """Near a disk floor nothing is too recent, unless an age is given. Raises `HostError`."""
    grounds = grounds_of(settings)
    short = is_near_floor(settings.host.spec, vitals_at(grounds.paths.base))
    short = short or bool(held_for_disk(grounds.paths))  # its work folder may be on another volume
    days = (0 if short else OLD_AFTER_DAYS) if older_than_days is None else older_than_days
    found, problems = _search(grounds, time.time() - days * DAY_S)
    items: dict[Litter, Item] = {}
    for litter in found:
        # A lock goes with its cache.
        going = (each.path for each, item in items.items() if item.fate is Fate.WOULD_REMOVE)
        if litter.kind is not Kind.DIRLOCK or not any(map(litter.folder.is_relative_to, going)):
            items[litter] = _judge(litter, days * DAY_S)
    if apply:
        _remove_all({litter: item for litter, item in items.items() if item.fate is Fate.WOULD_REMOVE})
    listed = sorted(items.values(), key=lambda item: -item.size_bytes)
    total = sum(item.size_bytes for item in listed if item.fate in (Fate.WOULD_REMOVE, Fate.REMOVED))
    return Cleanup(apply, days, short, listed, total, problems)


def _search(grounds: Grounds, logs_before: float) -> tuple[list[Litter], list[str]]:
    found: dict[tuple[Path, tuple[str, ...]], Litter] = {}
    problems = []
    try:
        for search in grounds.searches(logs_before):
            try:
                for litter in search():
                    found.setdefault((litter.folder, litter.names), litter)
            except (OSError, HostError) as error:
                problems.append(_worded(error))
    except HostError as error:
        problems.append(str(error))
    return list(found.values()), problems


def _judge(litter: Litter, old_after_s: float) -> Item:
    item = Item(litter.kind, str(litter.path), len(litter.names), 0, 0, Fate.WOULD_REMOVE)
    rest_s = {Kind.DIRLOCK: DIRLOCK_STALE_S, Kind.RUNNER: 0, Kind.LEFTOVER: 0}.get(litter.kind, old_after_s)
    try:
        extent = measure(litter.folder, *litter.names)
        read_at = extent.read_at if litter.kind is Kind.BROWSERS else 0  # to use a browser changes nothing
        item.size_bytes, item.used_at = extent.size_bytes, litter.used_at or max(extent.changed_at, read_at)
        if rest_s and time.time() - item.used_at < rest_s:
            item.fate = Fate.RECENT
        elif obstacle := "something is mounted in it" if extent.has_mount else litter.guard.obstacle():
            item.fate, item.detail = Fate.IN_USE, obstacle
    except OSError as error:
        item.fate, item.detail = Fate.FAILED, _worded(error)
    return item


def _remove_all(items: dict[Litter, Item]) -> None:
    """All is set aside first, since the first room that is made may let a held job start."""
    aside = {}
    for litter, item in items.items():
        try:
            aside[litter] = set_aside(litter)
        except InUse as obstacle:
            item.fate, item.detail = Fate.IN_USE, str(obstacle)
        except OSError as error:
            item.fate, item.detail = Fate.FAILED, _worded(error)
    for litter, names in aside.items():
        item = items[litter]
        item.fate = Fate.REMOVED if remove(litter.folder, *names) else Fate.FAILED
        if item.fate is Fate.FAILED:
            item.detail = "some files would not go, as a container's do not: run this with sudo"


def _worded(error: Exception) -> str:
    return f"{error}: run this with sudo" if isinstance(error, PermissionError) else str(error)
