"""Deleting history a small batch at a time, since the controller's next write waits for it."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Select, Table, func, select

from runyard.store.blocks import CHARTED
from runyard.store.rollups import rolling_up
from runyard.store.tables import (
    admissions,
    alerts,
    events,
    fetched_runs,
    instances,
    jobs,
    rollups,
    samples,
    test_legs,
    test_outcomes,
)
from runyard.store.tallies import GRAINS, Columns, Dimension

PRUNE_BATCH_ROWS = 200
MOST_CLOSED_ALERTS = 10_000
MOST_TEST_OUTCOMES = 2_000_000
MOST_TEST_LEGS = 200_000

_OLDEST_JOBS = select(jobs).order_by(jobs.c.queued_at, jobs.c.seq)


def prune_batch(connection: Connection, now: float, before: float, max_jobs: int, max_events: int) -> bool:
    """True while there is more to delete."""
    more = [
        _delete_some(connection, key, at < before)
        for key, at in (
            (fetched_runs.c.id, fetched_runs.c.created_at),
            (events.c.seq, events.c.at),
            (admissions.c.seq, admissions.c.at),
            (alerts.c.seq, alerts.c.closed_at),
            (test_outcomes.c.seq, test_outcomes.c.at),
            (test_legs.c.seq, test_legs.c.at),
        )
    ]
    more += [
        _delete_some(connection, events.c.seq, _is_over(connection, events.c.seq, max_events)),
        _delete_some(connection, admissions.c.seq, _is_over(connection, admissions.c.seq, max_jobs)),
    ]
    for seq, cap in ((test_outcomes.c.seq, MOST_TEST_OUTCOMES), (test_legs.c.seq, MOST_TEST_LEGS)):
        more.append(_delete_some(connection, seq, _is_over(connection, seq, cap)))
    surplus = _is_over(connection, alerts.c.seq, MOST_CLOSED_ALERTS) & alerts.c.closed_at.is_not(None)
    more.append(_delete_some(connection, alerts.c.seq, surplus))
    # The others' lasting blocks go as their rows do.
    for dimension, grains in GRAINS.items():
        for span_s, kept_s in grains:
            until = max(now - kept_s, before - span_s) if dimension is Dimension.OBSERVED else now - kept_s
            of_grain = (rollups.c.dimension == dimension) & (rollups.c.span_s == span_s)
            more.append(_delete_blocks(connection, rollups, of_grain, until))
    for span_s, kept_s in CHARTED:
        until = max(now - kept_s, before - span_s)
        more.append(_delete_blocks(connection, samples, samples.c.span_s == span_s, until))
    return any(more) or _prune_work(connection, now, before, max_jobs)  # the costliest, so last and alone


def _prune_work(connection: Connection, now: float, before: float, max_jobs: int) -> bool:
    """Jobs leave the rollups too, so that one that is fetched again counts once."""
    with rolling_up(connection, now) as difference:
        aged = _OLDEST_JOBS.where(jobs.c.queued_at < before)
        if _take_back(connection, jobs.c.seq, aged, PRUNE_BATCH_ROWS, difference.job):
            return True
        # Counted, because a backfill stores old jobs after newer ones.
        excess = connection.execute(select(func.count()).select_from(jobs)).scalar_one() - max_jobs
        if excess > 0:
            _take_back(connection, jobs.c.seq, _OLDEST_JOBS, min(excess, PRUNE_BATCH_ROWS), difference.job)
        if excess >= 0:  # without its jobs, an instance would seem to have been idle
            before = max(before, connection.scalar(select(func.min(jobs.c.queued_at))) or before)
        ended = select(instances).where(instances.c.ended_at < before)
        more = _take_back(connection, instances.c.id, ended, PRUNE_BATCH_ROWS, difference.instance)
        return more or excess > PRUNE_BATCH_ROWS


def _take_back(
    connection: Connection,
    key: Column[Any],
    doomed: Select[Any],
    most: int,
    count: Callable[[Columns, int], None],
) -> bool:
    rows = [row._asdict() for row in connection.execute(doomed.limit(most + 1))]
    for row in rows[:most]:
        count(row, -1)
    connection.execute(key.table.delete().where(key.in_([row[key.name] for row in rows[:most]])))
    return len(rows) > most


def _is_over(connection: Connection, seq: Column[int], cap: int) -> ColumnElement[bool]:
    """These arrive as they happen, so the rows over the cap are found without a count."""
    return seq <= (connection.scalar(select(func.max(seq))) or 0) - cap


def _delete_some(connection: Connection, key: Column[int], doomed: ColumnElement[bool]) -> bool:
    keys = select(key).where(doomed)
    connection.execute(key.table.delete().where(key.in_(keys.limit(PRUNE_BATCH_ROWS))))
    return connection.scalar(keys.limit(1)) is not None


def _delete_blocks(connection: Connection, table: Table, of_grain: ColumnElement[bool], until: float) -> bool:
    """Whole blocks, as far as that of the batch's last row."""
    if until < 0:
        return False
    doomed = of_grain & (table.c.start < int(until))
    last = connection.scalar(
        select(table.c.start).where(doomed).order_by(table.c.start).offset(PRUNE_BATCH_ROWS).limit(1)
    )
    connection.execute(table.delete().where(doomed if last is None else of_grain & (table.c.start <= last)))
    return last is not None
