"""A place in a file that others append to, cut short, replace and rotate."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runyard.host.standing.rights import rights_of

CHUNK_BYTES = 512 * 1024
_PRINT_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    uid: int  # of the jobs that write it; root reads with their rights
    runner: str = ""  # for an older system's file, in a standing runner's folder. It is never changed.


@dataclass(frozen=True, slots=True)
class Cursor:
    offset: int = 0
    fingerprint: str = ""  # of what comes just before; a file that has something else there is another file


@dataclass(frozen=True, slots=True)
class Chunk:
    offset: int
    before: bytes
    content: bytes

    def cursor_after(self, length: int) -> Cursor:
        return Cursor(self.offset + length, _fingerprint(self.before + self.content[:length]))


def read_after(source: Source, cursor: Cursor) -> Chunk:
    """From the start, if the file is not the one that the cursor was in."""
    with _opened(source, os.O_RDONLY) as fd:
        before = _before(fd, cursor)
        offset = cursor.offset if before else 0
        return Chunk(offset, before, os.pread(fd, CHUNK_BYTES, offset))


def empty_if_read(source: Source, cursor: Cursor) -> None:
    """Under the lock that the hook appends under. Raises `BlockingIOError` while a hook has it."""
    with _opened(source, os.O_RDWR) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(fd).st_size == cursor.offset and _before(fd, cursor):
            os.ftruncate(fd, 0)


@contextmanager
def _opened(source: Source, access: int) -> Iterator[int]:
    with rights_of(source.uid):
        fd = os.open(source.path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(fd)
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            raise OSError("it is not a plain file with one name")
        yield fd
    finally:
        os.close(fd)


def _before(fd: int, cursor: Cursor) -> bytes:
    length = min(cursor.offset, _PRINT_BYTES)
    found = os.pread(fd, length, cursor.offset - length)
    return found if _fingerprint(found) == cursor.fingerprint else b""


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content[-_PRINT_BYTES:]).hexdigest()[:16]
