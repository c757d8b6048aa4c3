"""What can go, and the one way in which it goes: renamed while nothing uses it, and only then deleted."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from runyard.host.trees import listing, opened

ASIDE = ".runyard-removed-"
DIRLOCK = "__dirlock"
DIRLOCK_STALE_S = 6 * 3600.0  # a running install touches it every few seconds


class Kind(StrEnum):
    WORK = "work"
    DIAG = "diag"
    RUNNER = "runner"
    BROWSERS = "browsers"
    DIRLOCK = "dirlock"
    DERIVED_DATA = "derived-data"
    LEFTOVER = "leftover"  # of a removal that was cut short


@dataclass(frozen=True, slots=True)
class Guard:
    obstacle: Callable[[], str] = str  # why it must stay for now, if it must
    lock: Callable[[], AbstractContextManager[None]] = nullcontext  # keeps a new user out


@dataclass(frozen=True, slots=True)
class Litter:
    kind: Kind
    folder: Path
    names: tuple[str, ...]
    guard: Guard
    used_at: float | None = None  # None: when anything in it last changed
    is_awaited: bool = False  # a held job may be about to enter NAME/NAME, so that is left there, empty

    @property
    def path(self) -> Path:
        return self.folder / self.names[0] if len(self.names) == 1 else self.folder


class InUse(Exception):
    pass


def leftovers_in(folder: Path, guard: Guard) -> Iterator[Litter]:
    if names := tuple(name for name in listing(folder) if name.startswith(ASIDE)):
        yield Litter(Kind.LEFTOVER, folder, names, guard)


def dirlock_in(cache: Path, guard: Guard) -> Iterator[Litter]:
    if found := listing(cache).get(DIRLOCK):
        yield Litter(Kind.DIRLOCK, cache, (DIRLOCK,), guard, found.st_mtime)


def set_aside(litter: Litter) -> tuple[str, ...]:
    """Returns the new names. A job that comes later finds nothing there, never a part.

    Raises `InUse` or OSError. No lock keeps a job from a standing runner, hence the second look.
    """
    guard, moved = litter.guard, {name: f"{ASIDE}{uuid.uuid4().hex}" for name in litter.names}
    with guard.lock(), opened(litter.folder) as fd:
        if obstacle := guard.obstacle():
            raise InUse(obstacle)
        for name, aside in moved.items():
            os.rename(name, aside, src_dir_fd=fd, dst_dir_fd=fd)
            if litter.is_awaited:
                _remake_workspace(fd, name, aside)
        if not litter.is_awaited and (obstacle := guard.obstacle()):
            for name in moved.keys() - os.listdir(fd):
                os.rename(moved[name], name, src_dir_fd=fd, dst_dir_fd=fd)
            raise InUse(obstacle)
    return tuple(moved.values())


def _remake_workspace(fd: int, name: str, aside: str) -> None:
    old = os.lstat(aside, dir_fd=fd)
    try:
        _make_nested(fd, name, old, depth=2)
    except OSError:  # as on a disk that is quite full
        os.rename(aside, name, src_dir_fd=fd, dst_dir_fd=fd)
        raise


def _make_nested(fd: int, name: str, like: os.stat_result, depth: int) -> None:
    os.mkdir(name, dir_fd=fd)
    inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
    try:
        if depth > 1:
            _make_nested(inner, name, like, depth - 1)
        if os.geteuid() == 0:
            os.fchown(inner, like.st_uid, like.st_gid)
    finally:
        os.close(inner)
