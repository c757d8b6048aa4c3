"""The newest decisions of one kind. Each such query has an index that gives its order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, func, select

from runyard.core.reasons import Reason
from runyard.core.standing import Verdict
from runyard.store.tables import IS_HOLD, IS_WOULD, IS_WOULD_HOLD, admissions, events

Position = tuple[float, int]  # a row's `at` and `seq`


class Source(NamedTuple):
    what: str
    only_would: bool = False


def newest_events(
    connection: Connection, source: Source, since: float, before: Position, limit: int
) -> Sequence[Row[Any]]:
    """Rows of reasons that a later version wrote are left out."""
    wanted = [events.c.what == source.what, events.c.reason.in_(list(Reason))]
    return _newest(
        connection, events, [*wanted, IS_WOULD] if source.only_would else wanted, since, before, limit
    )


def newest_admissions(
    connection: Connection, only_held: bool, only_would: bool, since: float, before: Position, limit: int
) -> Sequence[Row[Any]]:
    wanted = [IS_WOULD_HOLD if only_would else admissions.c.verdict.in_(list(Verdict))]
    return _newest(connection, admissions, [*wanted, IS_HOLD] if only_held else wanted, since, before, limit)


def next_settings_change(connection: Connection, since: float) -> float | None:
    at: float | None = connection.scalar(
        select(func.min(events.c.at)).where(events.c.what == "settings", events.c.at >= since)
    )
    return at


def _newest(
    connection: Connection,
    table: Table,
    wanted: list[ColumnElement[bool]],
    since: float,
    before: Position,
    limit: int,
) -> Sequence[Row[Any]]:
    at, seq = table.c.at, table.c.seq
    earlier = (at <= before[0]) & ((at < before[0]) | (seq < before[1]))
    query = select(table).where(*wanted, at >= since, earlier).order_by(at.desc(), seq.desc())
    return connection.execute(query.limit(max(limit, 0))).all()
