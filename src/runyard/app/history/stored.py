"""Reading the store from beside the controller."""

import sys
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache

from runyard.config.settings import Settings
from runyard.core.jobs import Job
from runyard.insight.jobs import JobView, past_job
from runyard.replay.trace import TraceJob
from runyard.store.database import Database, NoStore, StoreError
from runyard.store.history import History

_FILL_IT = "Fetch past jobs from GitHub with `runyard history backfill`"


class HistoryError(Exception):
    """The message names the cause and the fix."""


def stored_jobs(settings: Settings, since: float | None = None) -> list[TraceJob]:
    """The finished jobs queued from `since` on, in queue order. Raises `HistoryError`, also for none."""
    return list(trace_jobs(settings, since, ()))


def recent_jobs(settings: Settings, limit: int, failed: bool) -> list[JobView]:
    with _reading(settings) as history:
        return [past_job(record) for record in history.recent_jobs(limit, failed)]


def trace_jobs(
    settings: Settings, since: float | None, repos: Collection[str]
) -> Generator[TraceJob, None, None]:
    job = None
    with _reading(settings) as history:
        for job in history.finished_jobs(since, repos):
            yield _trace_job(job)
    if job is None:
        which = (f" of {', '.join(repos)}" if repos else "") + ("" if since is None else " from that period")
        raise HistoryError(f"The store has no finished job{which}. {_FILL_IT}.")


@contextmanager
def _reading(settings: Settings) -> Iterator[History]:
    try:
        with closing(Database.existing(settings.state_dir, settings.store_url)) as database:
            yield History(database)
    except NoStore as error:
        raise HistoryError(f"{error} {_FILL_IT}, or pass the --config that runyard uses.") from None
    except StoreError as error:
        raise HistoryError(str(error)) from None


def _trace_job(job: Job) -> TraceJob:
    # An end that only a host saw is on our clock, which is finer than a trace's and may lag GitHub's.
    began_at = max(job.queued_at, job.started_at or 0)
    return TraceJob(
        job_id=job.id,
        run_id=job.run_id,
        repo=sys.intern(job.repo),
        workflow=sys.intern(job.workflow),
        name=sys.intern(job.name),
        labels=_in_order(job.labels),
        queued_at=round(job.queued_at, 6),
        started_at=None if job.started_at is None else round(began_at, 6),
        completed_at=round(max(began_at, job.completed_at or 0), 6),
        conclusion=sys.intern(job.conclusion),
    )


@lru_cache(maxsize=1024)
def _in_order(labels: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(labels))
