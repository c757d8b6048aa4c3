"""Deleting history a small batch at a time, since the controller's next write waits for it."""

from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, func, select

from runyard.store.tables import admissions, events, fetched_runs, instances, jobs

PRUNE_BATCH_ROWS = 500


def prune_batch(connection: Connection, before: float, max_jobs: int, max_events: int) -> bool:
    """True while there is more to delete."""
    more = [
        _delete_some(connection, key, at < before)
        for key, at in (
            (fetched_runs.c.id, fetched_runs.c.created_at),
            (jobs.c.seq, jobs.c.queued_at),
            (events.c.seq, events.c.at),
            (admissions.c.seq, admissions.c.at),
            (instances.c.id, instances.c.ended_at),
        )
    ]
    more += [
        _delete_oldest_jobs(connection, max_jobs),
        _delete_earliest_stored(connection, events.c.seq, max_events),
        _delete_earliest_stored(connection, admissions.c.seq, max_jobs),
    ]
    return any(more)


def _delete_oldest_jobs(connection: Connection, cap: int) -> bool:
    """Counted, because a backfill stores old jobs after newer ones."""
    excess = connection.execute(select(func.count()).select_from(jobs)).scalar_one() - cap
    if excess > 0:
        oldest = select(jobs.c.seq).order_by(jobs.c.queued_at, jobs.c.seq)
        connection.execute(jobs.delete().where(jobs.c.seq.in_(oldest.limit(min(excess, PRUNE_BATCH_ROWS)))))
    return excess > PRUNE_BATCH_ROWS


def _delete_earliest_stored(connection: Connection, seq: Column[int], cap: int) -> bool:
    """These arrive as they happen, so the rows over the cap are found without a count."""
    newest = connection.scalar(select(func.max(seq))) or 0
    return _delete_some(connection, seq, seq <= newest - cap)


def _delete_some(connection: Connection, key: Column[Any], doomed: ColumnElement[bool]) -> bool:
    keys = select(key).where(doomed)
    connection.execute(key.table.delete().where(key.in_(keys.limit(PRUNE_BATCH_ROWS))))
    return connection.scalar(keys.limit(1)) is not None
