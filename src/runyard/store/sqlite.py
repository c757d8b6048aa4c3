"""The SQLite file: opening it, and what its failures mean."""

import errno
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, ColumnElement, Connection, Engine, create_engine, event, literal

from runyard.store.errors import NoStore, StoreError

_AS_ITS_USER = "Run this as runyard's user."
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # an intent must survive a power cut, since its action follows at once
    f"journal_size_limit = {8 * 2**20}",
)


class Sqlite:
    """Writes take turns on one connection, and the clock is this machine's."""

    is_shared = False

    def __init__(self, file: Path) -> None:
        self.name = str(file)
        self.writers = _engine(file, _WRITER_PRAGMAS, "BEGIN IMMEDIATE", extra_connections=0)
        self.readers = _engine(file, ("query_only = ON",), "BEGIN", extra_connections=15)
        self._file = file

    def prepare(self) -> None:
        """SQLite gives the -wal and -shm files that it creates the mode of the main file."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.touch(mode=0o600)
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self._file}{suffix}").chmod(0o600)

    def check_readable(self) -> None:
        # Not by opening it: closing any descriptor of a file drops this process's locks on it.
        try:
            self._file.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NoStore(f"There is no {self._file}.") from None
        except OSError as error:
            raise StoreError(f"Cannot read {self._file} ({error.strerror}). {_AS_ITS_USER}") from None
        if not os.access(self._file, os.R_OK):
            raise StoreError(f"Cannot read {self._file}. {_AS_ITS_USER}")

    def take_turn(self, connection: Connection, lengthy: bool) -> None:
        """Beginning has done that."""

    def evict_frozen(self, connection: Connection) -> None:
        """Only one controller uses a file."""

    def time(self, at: float) -> ColumnElement[float]:
        return literal(at)

    def explain(self, error: BaseException | None) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the low byte is the primary result code
        number = getattr(error, "errno", None)
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            fix = (
                "The file is damaged. Restore it from a backup, or let running jobs end and move it away "
                "with its -wal and -shm files; runyard then starts as a new fleet with no history."
            )
        elif code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
            fix = "The disk is full. Free some space on it."
        elif code == sqlite3.SQLITE_IOERR:
            fix = "The disk is full or failing. Free some space on it, or set state_dir to another disk."
        elif code == sqlite3.SQLITE_BUSY:
            fix = "Another program has locked it. Close that program."
        elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or number:
            fix = f"Make {self._file.parent} a folder that this user can write to, or set another state_dir."
        else:
            fix = "If runyard did not make this file, move it away or set another state_dir."
        return f"Cannot use {self._file}: {getattr(error, 'strerror', None) or error}. {fix}"


def copy_file(source: Path, target: Path) -> None:
    """As it is at one moment, and holding up no write to it. Raises `StoreError`."""
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot copy {source}: {error}.") from error


def _engine(file: Path, pragmas: tuple[str, ...], begin: str, extra_connections: int) -> Engine:
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, pool_size=1, max_overflow=extra_connections, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        # Left to itself, the driver begins no transaction for a SELECT or a CREATE TABLE.
        connection.isolation_level = None
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def start(connection: Connection) -> None:
        connection.exec_driver_sql(begin)

    return engine
