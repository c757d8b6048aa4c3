"""What instances cost over a period. A month can have many thousands, so the database sums them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from runyard.core.reasons import Reason
from runyard.store.tables import instances

LEAST_BILLED_S = 60.0


class Rentals(NamedTuple):
    launches: int
    billed_s: float
    spent_usd: float
    reclaims: int


def rentals(connection: Connection, pool: str, live: Collection[str], since: float, now: float) -> Rentals:
    """No `pool` means all. One with no end that is not `live` lost its end in a crash, and is left out."""
    launched_at, ended_at = instances.c.launched_at, instances.c.ended_at
    least = launched_at + LEAST_BILLED_S
    until = case((ended_at.is_(None), now), (ended_at < least, least), else_=ended_at)
    began = case((launched_at < since, since), else_=launched_at)
    billed_s = case((until > began, until - began), else_=0.0)
    query = select(
        func.count().filter(launched_at >= since),
        func.sum(billed_s),
        func.sum(billed_s * instances.c.hourly_usd),
        func.count().filter(instances.c.reason == Reason.RECLAIMED),
    ).where((ended_at >= since) | (ended_at.is_(None) & instances.c.id.in_(list(live))))
    row = connection.execute(query.where(instances.c.pool == pool) if pool else query).one()
    return Rentals(row[0], row[1] or 0.0, (row[2] or 0.0) / 3600, row[3])


def instance_ids(connection: Connection, pool: str) -> set[str]:
    return set(connection.scalars(select(instances.c.id).where(instances.c.pool == pool)))
