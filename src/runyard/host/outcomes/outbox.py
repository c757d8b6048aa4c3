"""One batch at a time, reported until it is stored.

A cursor moves only then, so nothing is lost. A line's id comes from its content and the store keeps each id
once, so nothing counts twice, however often a restart, a truncation or a rotation has it read again.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
from pydantic import TypeAdapter
from pydantic_core import to_json

from runyard.config.whole_files import write_whole
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome
from runyard.host.errors import HostError
from runyard.host.hook.completion import FILENAME, ROTATED
from runyard.host.outcomes.files import CHUNK_BYTES, Chunk, Cursor, Source, empty_if_read, read_after
from runyard.host.outcomes.lines import read_line

log = structlog.get_logger()

BATCH_BYTES = 100_000  # as JSON; a report from an instance must stay under 200 KB
EMPTY_FROM_BYTES = 1 << 20
_CHUNKS_AT_ONCE = 4  # so that a file of junk does not keep the agent from its runners
_CURSORS = TypeAdapter(dict[str, Cursor])


def sources_in(folder: Path, uid: int, runner: str = "") -> Iterator[Source]:
    return (Source(folder / name, uid, runner) for name in (ROTATED, FILENAME))


@dataclass(frozen=True, slots=True)
class _Read:
    source: Source
    batch: OutcomeBatch
    end: Cursor
    bad_lines: int


class Outbox:
    def __init__(self, cursors_file: Path) -> None:
        self._cursors_file = cursors_file
        self._cursors: dict[str, Cursor] = {}
        with suppress(OSError, ValueError):
            self._cursors = _CURSORS.validate_json(cursors_file.read_bytes())
        self._exhausted: dict[Path, tuple[int, ...]] = {}  # what each looked like when it had nothing more
        self._unstored: _Read | None = None

    def collect(self, sources: Iterable[Source], stored: Collection[str]) -> tuple[OutcomeBatch, ...]:
        """None or one. The next takes the place of a stored one at once, so none means all are stored."""
        if self._unstored and self._unstored.batch.id in stored:
            self._pass(self._unstored)
            self._unstored = None
        if self._unstored is None:
            self._unstored = next(filter(None, map(self._next, sources)), None)
        return (self._unstored.batch,) if self._unstored else ()

    def _next(self, source: Source) -> _Read | None:
        try:
            found = os.lstat(source.path)
        except OSError:
            return None
        looks = (found.st_ino, found.st_size, found.st_ctime_ns)
        if self._exhausted.get(source.path) == looks:
            return None
        try:
            for _ in range(_CHUNKS_AT_ONCE):
                cursor = self._cursors.get(str(source.path), Cursor())
                chunk = read_after(source, cursor)
                read = _read(source, chunk)
                if read.batch.legs:
                    return read
                if read.end.offset == chunk.offset:
                    break
                self._pass(read)
            else:
                return None
            if not source.runner and chunk.offset >= EMPTY_FROM_BYTES:
                empty_if_read(source, cursor)
        except BlockingIOError:
            return None
        except (OSError, HostError) as error:
            log.warning("test outcomes could not be read", path=str(source.path), error=str(error))
        self._exhausted[source.path] = looks
        return None

    def _pass(self, read: _Read) -> None:
        path = str(read.source.path)
        if read.bad_lines:
            log.warning("lines that are no test outcome were skipped", path=path, lines=read.bad_lines)
        kept = {name: cursor for name, cursor in self._cursors.items() if os.path.lexists(name)}
        self._cursors = kept | {path: read.end}
        with suppress(OSError):  # without it, a restart only reads more
            write_whole(self._cursors_file, _CURSORS.dump_json(self._cursors), durable=False)


def _read(source: Source, chunk: Chunk) -> _Read:
    legs: dict[Leg, list[SpecOutcome]] = {}
    length = size = bad_lines = 0
    for line in chunk.content.splitlines(keepends=True):
        found = read_line(line, source.runner)
        if found:
            leg, outcome = found
            size += len(to_json(outcome)) + (0 if leg in legs else len(to_json(leg)))
            legs.setdefault(leg, []).append(outcome)
        elif line.endswith((b"\n", b"\r")) or len(line) == CHUNK_BYTES:
            bad_lines += bool(line.strip())
        else:
            break  # its writer may not be done
        length += len(line)
        if size >= BATCH_BYTES:
            break
    name = hashlib.sha256(b"%s %d %s" % (bytes(source.path), chunk.offset, chunk.content[:length]))
    batch = OutcomeBatch(name.hexdigest()[:32], tuple((leg, tuple(some)) for leg, some in legs.items()))
    return _Read(source, batch, chunk.cursor_after(length), bad_lines)
