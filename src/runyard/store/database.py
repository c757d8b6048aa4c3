"""The store's transactions and schema, on SQLite or PostgreSQL. All else is portable SQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, Self

from sqlalchemy import ColumnElement, Connection, Engine, exc, inspect, text

from runyard.config.extras import how_to_get
from runyard.core.journal import Unwritable
from runyard.store.errors import NoStore, StoreError
from runyard.store.sqlite import Sqlite
from runyard.store.tables import REVISIONS

__all__ = ["FILE_NAME", "Database", "NoStore", "StoreError"]

FILE_NAME = "runyard.db"


class Backend(Protocol):
    name: str  # for messages, so with no secret
    is_shared: bool  # by several controllers
    writers: Engine
    readers: Engine

    def prepare(self) -> None: ...

    def check_readable(self) -> None: ...

    def take_turn(self, connection: Connection, lengthy: bool) -> None:
        """Until the transaction ends, no other has the turn. A `lengthy` one is under no time limit."""

    def evict_frozen(self, connection: Connection) -> None:
        """Ends the writes of processes that have stopped midway."""

    def time(self, at: float) -> ColumnElement[float]:
        """A moment of this machine's clock on the database's, which is the only one that all agree on."""

    def explain(self, error: BaseException | None) -> str: ...


class Database:
    """Reads have their own connections, and never wait for a write. With a `url`, `file` is not used."""

    def __init__(self, file: Path, url: str | None = None) -> None:
        self.file = file
        self.backend: Backend = Sqlite(file) if url is None else _postgresql(url)

    @classmethod
    def open(cls, state_dir: Path, url: str | None = None) -> Self:
        database = cls(state_dir / FILE_NAME, url)
        try:
            database.backend.prepare()
            with database.writing(lengthy=True) as connection:
                database.migrate(connection)
        except (OSError, Unwritable, StoreError) as error:
            database.close()
            message = database.backend.explain(error) if isinstance(error, OSError) else str(error)
            raise StoreError(message) from error
        return database

    @classmethod
    def existing(cls, state_dir: Path, url: str | None = None) -> Self:
        """For reading, whether or not a controller has it open. Creates and migrates nothing."""
        database = cls(state_dir / FILE_NAME, url)
        try:
            database.backend.check_readable()
            with database.reading() as connection:
                if database.revision(connection) is None:
                    raise NoStore(f"{database.backend.name} is empty.")
        except StoreError:
            database.close()
            raise
        return database

    def close(self) -> None:
        self.backend.readers.dispose()
        self.backend.writers.dispose()

    @contextmanager
    def writing(self, lengthy: bool = False) -> Iterator[Connection]:
        """One transaction, on disk once the block ends, and the only such one. Raises `Unwritable`."""
        with self.writing_aside() as connection:
            self.backend.take_turn(connection, lengthy)
            yield connection

    @contextmanager
    def writing_aside(self) -> Iterator[Connection]:
        """Others may run beside it, so it must lock any row that it reads and relies on."""
        with self._failing_as(Unwritable), self.backend.writers.begin() as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view. Raises `StoreError`."""
        with self._failing_as(StoreError), self.backend.readers.connect() as connection:
            yield connection

    def migrate(self, connection: Connection) -> None:
        if self.revision(connection) != REVISIONS[-1]:
            from runyard.store.migrations.upgrade import upgrade  # slow to import, and seldom needed

            upgrade(connection)

    def revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if revision not in (None, *REVISIONS):
            raise StoreError(
                f"{self.backend.name} has the format {revision!r}, which this runyard does not know (its own "
                f"is {REVISIONS[-1]!r}). If a newer runyard wrote it, upgrade this one. Or use another store."
            )
        return revision

    @contextmanager
    def _failing_as(self, failure: type[Exception]) -> Iterator[None]:
        try:
            yield
        except exc.DBAPIError as error:
            raise failure(self.backend.explain(error.orig)) from error
        except exc.TimeoutError as error:
            raise failure(f"{self.backend.name} is too slow: all connections to it are in use.") from error


def _postgresql(url: str) -> Backend:
    try:
        from runyard.store.postgresql import Postgresql
    except ImportError:
        raise StoreError(f"store.url needs a driver. {how_to_get('postgresql')}.") from None
    return Postgresql(url)
