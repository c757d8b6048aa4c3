from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Table, or_, select

from runyard.core.journal import Changes, Intent, LeaseLost, Saved, Stage
from runyard.store.bulk import insert_rows
from runyard.store.database import Database
from runyard.store.rows import batches
from runyard.store.tables import fleet, intents, timers

# Locks the row, so that no other controller can take the lease between this check and the commit.
_EPOCH = select(fleet.c.epoch).with_for_update()


class SqlJournal:
    """The lease expires by the database's clock, so those of the controllers need not agree."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._time = database.backend.time

    def fleet_id(self) -> str:
        """Raises `StoreError`."""
        with self._database.reading() as connection:
            return str(connection.scalar(select(fleet.c.id)))

    def lead(self, holder: str, now: float, until: float) -> Saved | None:
        with self._database.writing_aside() as connection:
            taken = connection.execute(
                fleet.update()
                .where(or_(fleet.c.holder == holder, fleet.c.held_until <= self._time(now)))
                .values(holder=holder, epoch=fleet.c.epoch + 1, held_until=self._time(until))
            )
            return _load(connection) if taken.rowcount else None

    def renew(self, epoch: int, until: float) -> None:
        with self._leading(epoch) as connection:
            connection.execute(fleet.update().values(held_until=self._time(until)))

    def write(self, epoch: int, changes: Changes) -> None:
        names = intents.c.keys()
        kept = filter(None, changes.intents.values())
        intent_rows = [{name: getattr(intent, name) for name in names} for intent in kept]
        timer_rows = [{"name": name, "at": at} for name, at in changes.timers.items() if at is not None]
        with self._leading(epoch) as connection:
            _replace(connection, intents, changes.intents, intent_rows)
            _replace(connection, timers, changes.timers, timer_rows)

    @contextmanager
    def _leading(self, epoch: int) -> Iterator[Connection]:
        with self._database.writing_aside() as connection:
            if connection.scalar(_EPOCH) != epoch:
                raise LeaseLost
            yield connection


def _replace(
    connection: Connection, table: Table, names: Collection[str], rows: list[dict[str, Any]]
) -> None:
    for some in batches(list(names)):
        connection.execute(table.delete().where(table.c.name.in_(some)))
    insert_rows(connection, table, rows)


def _load(connection: Connection) -> Saved:
    lease = connection.execute(select(fleet)).one()
    rows = connection.execute(select(intents).order_by(intents.c.created_at, intents.c.name)).mappings()
    return Saved(
        fleet_id=lease.id,
        epoch=lease.epoch,
        intents=tuple(Intent(**{**row, "stage": Stage(row["stage"])}) for row in rows),
        timers={row.name: row.at for row in connection.execute(select(timers).order_by(timers.c.name))},
    )
