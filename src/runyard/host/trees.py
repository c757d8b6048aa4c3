"""Measures and removes trees that jobs can change meanwhile. Safe for root: no link or mount is entered.

Every step is relative to an open folder, so a path is never resolved twice.
"""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)  # which needs no right to list it


@dataclass(slots=True)
class Extent:
    size_bytes: int = 0
    changed_at: float = 0
    read_at: float = 0  # of its files, where the volume keeps track
    has_mount: bool = False


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    """Raises OSError if any step of the path is a link."""
    fd = os.open("/", _PASSAGE)
    try:
        for name in folder.parts[1:-1]:
            fd = _move(fd, name, _PASSAGE)
        fd = _move(fd, folder.name or ".", _FOLDER)
        yield fd
    finally:
        os.close(fd)


def listing(folder: Path) -> dict[str, os.stat_result]:
    """Without its links. Empty if it is missing, or behind a link."""
    try:
        with opened(folder) as fd:
            return {name: found for name, found in _entries(fd) if not stat.S_ISLNK(found.st_mode)}
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return {}
        raise OSError(error.errno, error.strerror, str(folder)) from None


def subfolders(folder: Path) -> dict[str, os.stat_result]:
    return {name: found for name, found in listing(folder).items() if stat.S_ISDIR(found.st_mode)}


def measure(folder: Path, *names: str) -> Extent:
    extent, linked = Extent(), set()
    with opened(folder) as fd:
        walk = _Walk(fd, unlock=False)
        for _, _, found in walk.over(names):
            extent.changed_at = max(extent.changed_at, found.st_mtime)
            if stat.S_ISREG(found.st_mode):
                extent.read_at = max(extent.read_at, found.st_atime)
            if found.st_ino not in linked:
                extent.size_bytes += found.st_blocks * 512
            if found.st_nlink > 1:
                linked.add(found.st_ino)
    extent.has_mount = walk.met_mount
    return extent


def remove(folder: Path, *names: str) -> bool:
    """As much as it can. Returns whether that was all."""
    try:
        with opened(folder) as top:
            # No mode stops root, and root must not chmod what a job may swap for a link.
            for fd, name, found in _Walk(top, unlock=os.geteuid() != 0).over(names):
                with contextlib.suppress(OSError):
                    (os.rmdir if stat.S_ISDIR(found.st_mode) else os.unlink)(name, dir_fd=fd)
            return not any(_entries(top, names))
    except OSError as error:
        return error.errno == errno.ENOENT and not any(os.path.lexists(folder / name) for name in names)


@dataclass(slots=True)
class _Level:
    inode: int
    left: list[tuple[str, os.stat_result]]  # the last is the one being walked


class _Walk:
    """It holds one folder open at a time, so a tree of any depth will do."""

    def __init__(self, top: int, unlock: bool) -> None:
        self.met_mount = False
        self._top = top
        self._mount = _mount_of(top)
        self._unlock = unlock

    def over(self, names: tuple[str, ...]) -> Iterator[tuple[int, str, os.stat_result]]:
        """Each entry with its open folder, and a folder after what is in it."""
        fd = os.dup(self._top)
        try:
            levels = [_Level(os.fstat(fd).st_ino, [*_entries(fd, names)])]
            while levels[0].left:
                if not levels[-1].left:
                    levels.pop()
                    fd = _move(fd, "..", _FOLDER)
                    if os.fstat(fd).st_ino != levels[-1].inode or _mount_of(fd) != self._mount:
                        raise OSError(errno.ESTALE, "a folder was moved meanwhile")
                elif (inner := self._enter(fd, *levels[-1].left[-1])) is not None:
                    os.close(fd)
                    fd = inner
                    levels.append(_Level(os.fstat(fd).st_ino, [*_entries(fd)]))
                    continue
                yield fd, *levels[-1].left.pop()
        finally:
            os.close(fd)

    def _enter(self, fd: int, name: str, found: os.stat_result) -> int | None:
        if not stat.S_ISDIR(found.st_mode):
            return None
        try:
            if self._unlock and found.st_mode & 0o700 != 0o700 and found.st_dev == self._mount[0]:
                os.chmod(name, 0o700, dir_fd=fd)
            inner = os.open(name, _FOLDER, dir_fd=fd)
        except OSError:
            return None
        elsewhere = _mount_of(inner) != self._mount
        self.met_mount |= elsewhere
        if elsewhere or not os.access("..", os.R_OK, dir_fd=inner):  # there would be no way back
            os.close(inner)
            return None
        return inner


def _entries(fd: int, names: tuple[str, ...] | None = None) -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(fd)) if names is None else names:
        with contextlib.suppress(FileNotFoundError):
            yield name, os.lstat(name, dir_fd=fd)


def _move(fd: int, name: str, flags: int) -> int:
    other = os.open(name, flags, dir_fd=fd)
    os.close(fd)
    return other


def _mount_of(fd: int) -> tuple[int, list[bytes]]:
    """On Linux, a bind mount has the device of its source."""
    ids: list[bytes] = []
    if sys.platform == "linux":
        with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as info:
            ids = re.findall(rb"mnt_id:\s*(\d+)", info.read(4096))
    return os.fstat(fd).st_dev, ids
