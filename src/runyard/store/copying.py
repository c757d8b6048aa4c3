"""All of one store into an empty one, of either kind."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Table, func, inspect, select

from runyard.store.bulk import insert_rows
from runyard.store.controllers import Shared, settle_secret
from runyard.store.database import Database, StoreError
from runyard.store.tables import REVISIONS, fleet, metadata

ROWS_AT_ONCE = 5000


def copy_store(source: Database, target: Database, secrets: Mapping[Shared, str]) -> dict[str, int]:
    """All or nothing. Returns each table's rows, and raises `StoreError` or `Unwritable`.

    The copy gets `secrets` where the source has none.
    """
    with source.reading() as old, target.writing(lengthy=True) as new:
        if source.revision(old) != REVISIONS[-1]:
            raise StoreError(f"{source.backend.name} is an older runyard's. Upgrade its controllers first.")
        if found := set(inspect(new).get_table_names()) & metadata.tables.keys():
            raise StoreError(
                f"{target.backend.name} is not empty: it has the table {min(found)}. "
                "Create a new database, and start no controller on it before the copy."
            )
        target.migrate(new)
        new.execute(fleet.delete())
        rows = {table.name: _copy_table(table, old, new) for table in metadata.sorted_tables}
        new.execute(fleet.update().values(held_until=0))
        add_secrets(new, secrets)
    return rows


def add_secrets(connection: Connection, secrets: Mapping[Shared, str]) -> None:
    for name, secret in secrets.items():
        settle_secret(connection, name, secret.strip)


def _copy_table(table: Table, old: Connection, new: Connection) -> int:
    names, count, digest = table.c.keys(), 0, 0
    for rows in _batches(table, old):
        insert_rows(new, table, [dict(zip(names, row, strict=True)) for row in rows])
        count, digest = count + len(rows), digest + _digest(rows)
    if sum(map(_digest, _batches(table, new))) != digest:
        raise StoreError(f"The copy of the table {table.name} differs from it, so nothing was kept.")
    if "seq" in table.c and new.dialect.name == "postgresql":  # SQLite goes on from the highest by itself
        sequence = func.pg_get_serial_sequence(table.name, "seq")
        new.execute(select(func.setval(sequence, func.max(table.c.seq))))
    return count


def _batches(table: Table, connection: Connection) -> Iterator[Sequence[Row[Any]]]:
    return connection.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE)).partitions()


def _digest(rows: Sequence[Row[Any]]) -> int:
    """A sum, since the two databases need not agree on an order."""
    return sum(map(hash, rows))
