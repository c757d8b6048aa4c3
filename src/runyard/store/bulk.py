"""Many rows at once. Statement by statement, they would be most of what a busy controller does."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """All have the same keys, and values of their columns' own types."""
    if len(rows) <= 1:
        if rows:
            connection.execute(table.insert(), rows)
        return
    dialect, columns = connection.dialect, []
    for name in rows[0]:
        values = [row[name] for row in rows]
        convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        columns.append(list(map(convert, values)) if convert else values)
    into = f"{table.name} ({', '.join(map(dialect.identifier_preparer.quote, rows[0]))})"
    if dialect.name == "postgresql":
        statement = f"COPY {into} FROM STDIN"
    else:
        statement = f"INSERT INTO {into} VALUES ({', '.join('?' * len(columns))})"
    connection.exec_driver_sql(statement, list(zip(*columns, strict=True)))
