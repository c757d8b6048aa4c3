"""The agent's own folders. Its records say which are leased, whether or not it is running."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from runyard.host.layout import ROOT, HostPaths
from runyard.host.records import load_record
from runyard.host.trees import listing, subfolders
from runyard.host.upkeep.litter import ASIDE, Guard, Kind, Litter, dirlock_in, leftovers_in

UPDATE_SETTLES_S = 3600.0  # until then, something may still be starting from the version before


def own_litter(paths: HostPaths) -> Iterator[Litter]:
    for owner in subfolders(paths.work):
        for repo in subfolders(paths.work / owner):
            yield from _leases(paths, Kind.WORK, paths.work / owner / repo)
    for scope in subfolders(paths.browsers):
        for litter in _leases(paths, Kind.BROWSERS, paths.browsers / scope):
            yield from _unless_empty(litter) if litter.kind is Kind.BROWSERS else [litter]
    yield from _superseded(paths)
    if names := tuple(listing(paths.trash)):
        yield Litter(Kind.LEFTOVER, paths.trash, names, Guard())


def settled_target(link: Path) -> str:
    """The name that it leads to. Empty if it is no link, or a new one."""
    if link.is_symlink() and time.time() - link.lstat().st_mtime > UPDATE_SETTLES_S:
        return Path(os.readlink(link)).name
    return ""


def _leases(paths: HostPaths, kind: Kind, parent: Path) -> Iterator[Litter]:
    for name, found in subfolders(parent).items():
        if name.isdecimal():
            yield Litter(kind, parent, (name,), _guard(paths, parent / name), found.st_mtime)
    yield from leftovers_in(parent, Guard())


def _unless_empty(lease: Litter) -> list[Litter]:
    """Most jobs never install a browser."""
    try:
        caches = [lease.path / name for name in subfolders(lease.path)]
        locks = [lock for cache in caches for lock in dirlock_in(cache, lease.guard)]
        return [lease, *locks] if any(map(listing, caches)) else []
    except PermissionError:  # a job has closed it
        return [lease]


def _superseded(paths: HostPaths) -> Iterator[Litter]:
    installs = subfolders(paths.installs)
    if current := installs.get(settled_target(paths.installs / "current")):
        for name, found in installs.items():
            # A later one is on its way in.
            if found.st_ctime < current.st_ctime and not name.startswith(ASIDE):
                yield Litter(Kind.RUNNER, paths.installs, (name,), _guard(paths, paths.installs / name))
    yield from leftovers_in(paths.installs, Guard())


def _guard(paths: HostPaths, folder: Path) -> Guard:
    return Guard(partial(_lessee, paths, str(folder)), paths.lease_lock)


def _lessee(paths: HostPaths, folder: str) -> str:
    for name in subfolders(paths.runners):
        if record := load_record(paths.runners / name):
            if folder in record.leases:
                return f"the runner {name} has it"
        elif (paths.runners / name / ROOT).exists():
            return f"the runner {name}, whose record is damaged, may have it"
    return ""
