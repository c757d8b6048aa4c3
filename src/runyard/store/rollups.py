"""Sums over the history, by block of time. They change in the transactions that change its rows."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, or_, select

from runyard.store import histogram
from runyard.store.blocks import HOUR_S, cover
from runyard.store.rows import Values, batches
from runyard.store.tables import jobs, rollups
from runyard.store.tallies import (
    GRAINS,
    NOTHING,
    Cell,
    Difference,
    Dimension,
    Tally,
    finished_tally,
    is_ours,
    place_of,
)

_MOST_SOUGHT = 250  # names; for more, reading all is quicker than seeking each
_KEY = ("dimension", "span_s", "start", "name")
_SUMS = Tally._fields[:-2]
_OF_A_SHARE = ("jobs", "run_ms", "held_ms")
_TALLY = [rollups.c[name] for name in Tally._fields]
_BY_KEY = [rollups.c[name] == bindparam(f"its_{name}") for name in _KEY]
_UPDATE, _DELETE = rollups.update().where(*_BY_KEY), rollups.delete().where(*_BY_KEY)
_AMONG = select(rollups.c.span_s, rollups.c.start, rollups.c.name, *_TALLY).where(
    rollups.c.dimension == bindparam("dimension"),
    *(rollups.c[name].in_(bindparam(name, expanding=True)) for name in _KEY[1:]),
)
_OF_A_JOB = "queued_at started_at completed_at held_s conclusion failure labels host pool".split()  # noqa: SIM905


@contextmanager
def rolling_up(connection: Connection, now: float) -> Iterator[Difference]:
    difference = Difference(now)
    yield difference
    changes = {cell: tally for cell, tally in difference.cells.items() if any(tally)}
    stored = _stored(connection, changes)
    added: list[Values] = []
    changed: list[Values] = []
    emptied: list[Values] = []
    for cell, change in changes.items():
        tally = stored.get(cell, NOTHING).plus(change)
        # Only a clock that went back can take from a block that has already been pruned.
        is_sound = any(tally) and min(tally) >= 0
        if cell in stored:
            key = {f"its_{name}": value for name, value in zip(_KEY, cell, strict=True)}
            if is_sound:
                changed.append(key | _values(tally))
            else:
                emptied.append(key)
        elif is_sound:
            added.append(dict(zip(_KEY, cell, strict=True)) | _values(tally))
    for statement, rows in ((rollups.insert(), added), (_UPDATE, changed), (_DELETE, emptied)):
        if rows:
            connection.execute(statement, rows)


def sums(
    connection: Connection, dimension: Dimension, since: int, until: int | None, fields: Sequence[str] = _SUMS
) -> dict[str, Tally]:
    """By name, and without the histograms. Both times are those of blocks that are still kept."""
    query = (
        select(rollups.c.name, *(func.sum(rollups.c[name]) for name in fields))
        .where(_within(dimension, since, until))
        .group_by(rollups.c.name)
    )
    return {
        name: Tally(**dict(zip(fields, map(int, values), strict=True)))
        for name, *values in connection.execute(query).all()
    }


def with_histograms(
    connection: Connection, dimension: Dimension, since: int, until: int | None, tallies: dict[str, Tally]
) -> dict[str, Tally]:
    """For some of what `sums` gave."""
    waits, runs = dict.fromkeys(tallies, 0), dict.fromkeys(tallies, 0)
    named = [rollups.c.name.in_(list(tallies))] if len(tallies) <= _MOST_SOUGHT else []
    within = _within(dimension, since, until, *named)
    query = select(rollups.c.name, rollups.c.waits, rollups.c.runs).where(within)
    for name, packed_waits, packed_runs in connection.execute(query).all():
        if name in tallies:
            waits[name] += histogram.unpack(packed_waits)
            runs[name] += histogram.unpack(packed_runs)
    return {name: tally._replace(waits=waits[name], runs=runs[name]) for name, tally in tallies.items()}


def total(connection: Connection, since: int, until: int | None) -> Tally:
    found = sums(connection, Dimension.TOTAL, since, until)
    return with_histograms(connection, Dimension.TOTAL, since, until, found).get("", NOTHING)


def queue_by_start(connection: Connection, span_s: int, since: int) -> dict[int, Tally]:
    query = select(rollups.c.start, *_TALLY).where(
        rollups.c.dimension == Dimension.QUEUE, rollups.c.span_s == span_s, rollups.c.start >= since
    )
    return {row[0]: _tally(row[1:]) for row in connection.execute(query).all()}


def first_work_at(connection: Connection) -> float | None:
    """When a host of ours first had a job, to the hour. Fetched jobs are older, and have no host."""
    hour = connection.scalar(
        select(rollups.c.start)
        .where(rollups.c.dimension == Dimension.HOST, rollups.c.span_s == HOUR_S, rollups.c.name != "")
        .order_by(rollups.c.start)
        .limit(1)
    )
    if hour is None:
        return None
    first: float | None = connection.scalar(
        select(func.min(jobs.c.queued_at)).where(jobs.c.queued_at >= hour)
    )
    return first


def between(connection: Connection, since: float, until: float) -> tuple[Tally, dict[str, Tally]]:
    """The jobs queued between any two moments: whole hours, and the rest job by job.

    In all, and by host. Of a host's tally, only its jobs, `run_ms` and `held_ms` are whole.
    """
    first_hour, last_hour = -int(-since // HOUR_S) * HOUR_S, int(until // HOUR_S) * HOUR_S
    whole, by_host, edges = NOTHING, {}, [(since, until)]
    if first_hour < last_hour:
        whole = total(connection, first_hour, last_hour)
        by_host = sums(connection, Dimension.HOST, first_hour, last_hour, _OF_A_SHARE)
        edges = [(since, first_hour), (last_hour, until)]
    query = select(*(jobs.c[name] for name in _OF_A_JOB)).where(
        or_(*((jobs.c.queued_at >= began) & (jobs.c.queued_at < ended) for began, ended in edges)),
        jobs.c.started_at.is_not(None),
        jobs.c.completed_at.is_not(None),
    )
    singly = [whole]
    for row in connection.execute(query).all():
        job = dict(zip(_OF_A_JOB, row, strict=True))
        if is_ours(job):
            tally, place = finished_tally(job), place_of(job["host"], job["pool"])
            singly.append(tally)
            by_host[place] = by_host.get(place, NOTHING).plus(tally)
    return Tally._make(map(sum, zip(*singly, strict=True))), by_host


def _within(
    dimension: Dimension, since: int, until: int | None, *also: ColumnElement[bool]
) -> ColumnElement[bool]:
    """Each alternative is whole, so that each can use the index."""
    spans_s = [grain.span_s for grain in GRAINS[dimension]]
    is_of = rollups.c.dimension == dimension
    last = []
    if until is None:
        until = -(-since // spans_s[-1]) * spans_s[-1]
        last = [(spans_s[-1], rollups.c.start >= until)]
    blocks = [
        (span_s, rollups.c.start.in_(starts)) for span_s, starts in cover(since, until, spans_s).items()
    ]
    return or_(*(and_(is_of, rollups.c.span_s == span_s, starts, *also) for span_s, starts in blocks + last))


def _stored(connection: Connection, cells: Collection[Cell]) -> dict[Cell, Tally]:
    by_dimension: defaultdict[Dimension, list[Cell]] = defaultdict(list)
    for cell in sorted(cells):
        by_dimension[cell[0]].append(cell)
    stored = {}
    for dimension, wanted in by_dimension.items():
        for some in batches(wanted):
            among: Values = {name: list({cell[at] for cell in some}) for at, name in enumerate(_KEY)}
            for row in connection.execute(_AMONG, among | {"dimension": dimension}).all():
                if (cell := (dimension, row[0], row[1], row[2])) in cells:
                    stored[cell] = _tally(row[3:])
    return stored


def _tally(values: Sequence[Any]) -> Tally:
    return Tally._make((*values[:-2], histogram.unpack(values[-2]), histogram.unpack(values[-1])))


def _values(tally: Tally) -> Values:
    return tally._asdict() | {"waits": histogram.pack(tally.waits), "runs": histogram.pack(tally.runs)}
