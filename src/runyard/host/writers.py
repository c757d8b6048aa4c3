"""What a user could change. It goes by owner and mode: access lists are not read."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from runyard.host.account import Account


def first_writable(user: Account, tops: Iterable[Path]) -> Path | None:
    """In the trees, or on the way to them."""
    groups = os.getgrouplist(user.name, user.gid)
    for top in sorted(filter(os.path.exists, tops)):
        if found := first_writable_towards(user, top):
            return found
        for folder, folders, files in os.walk(top):
            for path in (f"{folder}/{name}" for name in (*folders, *files)):
                if _is_open(path, user.uid, groups):
                    return Path(path)
    return None


def first_writable_towards(user: Account, path: Path) -> Path | None:
    """`path` itself, or a folder or link by which the user could put something else in its place."""
    groups = os.getgrouplist(user.name, user.gid)
    for hop in _hops(path):
        for step in (*reversed(hop.parents), hop):
            if _is_open(step, user.uid, groups, sticky_protects=True):
                return step
    return path.resolve() if _is_open(path.resolve(), user.uid, groups) else None


def _is_open(path: str | Path, uid: int, groups: list[int], sticky_protects: bool = False) -> bool:
    found = os.lstat(path)
    if stat.S_ISLNK(found.st_mode):
        return sticky_protects and found.st_uid == uid  # a sticky folder lets its owner replace it
    shared = found.st_mode & (stat.S_IWGRP if found.st_gid in groups else stat.S_IWOTH)
    return found.st_uid == uid or bool(shared and not (sticky_protects and found.st_mode & stat.S_ISVTX))


def _hops(path: Path) -> Iterator[Path]:
    yield from (path, path.resolve())
    if path.is_symlink():
        yield from _hops(path.parent.resolve() / path.readlink())
