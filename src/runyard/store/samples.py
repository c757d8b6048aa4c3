"""Hosts' vitals and slots over time: a row for each host and block, however often it is sampled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, Double, Integer, and_, bindparam, cast, func, literal, or_, select

from runyard.core.hosts import Pressure, Vitals
from runyard.store.blocks import CHARTED, DAY_S, HOUR_S
from runyard.store.columns import storable_text
from runyard.store.database import Database
from runyard.store.rows import Values
from runyard.store.tables import samples

PRESSURES = (Pressure.UNKNOWN, Pressure.NORMAL, Pressure.WARNING, Pressure.CRITICAL)  # stored by position

_HOUR_BIT = literal(1).bitwise_lshift(cast(samples.c.start % DAY_S // HOUR_S, Integer))
_PRESSURE_ON_A_DAY = (
    select(
        samples.c.place, func.max(samples.c.pressure), func.sum(_HOUR_BIT).filter(samples.c.span_s == HOUR_S)
    )
    .where(
        samples.c.span_s.in_((HOUR_S, DAY_S)),
        samples.c.start >= bindparam("day"),
        samples.c.start < bindparam("next_day"),
        samples.c.place.in_(bindparam("hosts", expanding=True)),
        samples.c.pressure != PRESSURES.index(Pressure.UNKNOWN),
    )
    .group_by(samples.c.place)
)


@dataclass(frozen=True, slots=True)
class Sample:
    place: str  # a host, or a pool for all of its instances
    slots: int
    used: int
    vitals: Sequence[Vitals]  # of each machine there that is in touch


@dataclass(frozen=True, slots=True)
class Sampled:
    slots: float  # means
    used: float
    pressure: Pressure  # the worst of each
    load_per_core: float | None
    usable_disk_gb: float | None


class DayPressure(NamedTuple):
    worst: Pressure = Pressure.UNKNOWN
    hours_seen: int = 0  # a bit for each hour that has a reading, while hours are kept

    def has_reading_at(self, at: int) -> bool:
        return bool(self.hours_seen & (1 << (at % DAY_S // HOUR_S)))


def add_samples(database: Database, now: float, taken: Sequence[Sample]) -> None:
    """Raises `Unwritable`."""
    blocks = [(grain.span_s, grain.floor(now)) for grain in CHARTED]
    current = or_(*(and_(samples.c.span_s == span_s, samples.c.start == start) for span_s, start in blocks))
    # Merged before the write begins, so that no intent waits for that. There is only one sampler.
    with database.reading() as connection:
        found = connection.execute(select(samples).where(current)).all()
    rows = {(row.span_s, row.place): row._asdict() for row in found}
    for sample in taken:
        place = storable_text(sample.place)
        for span_s, start in blocks:
            key = {"span_s": span_s, "start": start, "place": place}
            rows[span_s, place] = key | _with(rows.get((span_s, place), {}), sample)
    if rows:
        with database.writing() as connection:
            connection.execute(samples.delete().where(current))
            connection.execute(samples.insert(), list(rows.values()))


def sampled_by_start(
    connection: Connection, span_s: int, since: int, place: str | None
) -> dict[int, Sampled]:
    """With no place, the whole fleet."""
    query = (
        select(
            samples.c.start,
            func.max(samples.c.taken),
            func.sum(cast(samples.c.slots, Double)),
            func.sum(cast(samples.c.used, Double)),
            func.max(samples.c.pressure),
            func.max(samples.c.load_per_core),
            func.min(samples.c.usable_disk_gb),
        )
        .where(samples.c.span_s == span_s, samples.c.start >= since)
        .group_by(samples.c.start)
    )
    if place is not None:
        query = query.where(samples.c.place == place)
    return {
        start: Sampled(round(slots / taken, 2), round(used / taken, 2), PRESSURES[pressure], load, disk_gb)
        for start, taken, slots, used, pressure, load, disk_gb in connection.execute(query).all()
    }


def pressure_by_host(connection: Connection, day: int, hosts: Collection[str]) -> dict[str, DayPressure]:
    asked = {"day": day, "next_day": day + DAY_S, "hosts": list(hosts)}
    rows = connection.execute(_PRESSURE_ON_A_DAY, asked).all()
    return {host: DayPressure(PRESSURES[worst], int(hours or 0)) for host, worst, hours in rows}


def _with(row: Values, sample: Sample) -> Values:
    def worst(pick: Callable[..., float | None], name: str) -> float | None:
        readings = (row.get(name), *(getattr(vitals, name) for vitals in sample.vitals))
        return pick((reading for reading in readings if reading is not None), default=None)

    return {
        "taken": row.get("taken", 0) + 1,
        "slots": row.get("slots", 0) + sample.slots,
        "used": row.get("used", 0) + sample.used,
        "pressure": max(
            [row.get("pressure", 0), *(PRESSURES.index(each.pressure) for each in sample.vitals)]
        ),
        "load_per_core": worst(max, "load_per_core"),
        "usable_disk_gb": worst(min, "usable_disk_gb"),
    }
