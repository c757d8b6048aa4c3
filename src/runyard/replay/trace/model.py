"""A job history, whatever file it came from."""

from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter


class TraceError(Exception):
    """The file cannot be read without guessing. The message names the place, the value and the fix."""


@dataclass(slots=True)
class TraceJob:
    """Times are epoch seconds."""

    job_id: int
    run_id: int
    repo: str
    workflow: str
    name: str
    labels: tuple[str, ...]  # lower case
    queued_at: float
    started_at: float | None  # None: no runner took it
    completed_at: float | None  # None: it had not ended when the history was taken
    conclusion: str  # empty until it ends


class Cause(StrEnum):
    SKIPPED = "skipped"
    COPIED_BY_RERUN = "copied_by_rerun"
    REPEATED = "repeated"
    TOO_FEW_CELLS = "too_few_cells"
    NO_QUEUED_TIME = "no_queued_time"
    TIMES_OUT_OF_ORDER = "times_out_of_order"


@dataclass(slots=True)
class Unusable:
    count: int
    first_row: int  # from 1: the row as a spreadsheet numbers it, or the job's position in JSON


@dataclass(frozen=True, slots=True)
class Trace:
    jobs: list[TraceJob]  # sorted by (queued_at, job_id)
    unusable: dict[Cause, Unusable]


class Tally:
    """Keeps one record of each job that can be replayed, and counts the other rows."""

    def __init__(self) -> None:
        self.jobs: dict[int, TraceJob] = {}
        self._unusable: dict[Cause, Unusable] = {}

    def add(self, job: TraceJob, row: int) -> None:
        if job.conclusion == "skipped":
            self.leave_out(Cause.SKIPPED, row)
        elif job.queued_at < 0:  # some programs write the year 1 or 1899 for "no time"
            self.leave_out(Cause.NO_QUEUED_TIME, row)
        elif not _in_order(job):
            self.leave_out(Cause.TIMES_OUT_OF_ORDER, row)
        elif (known := self.jobs.setdefault(job.job_id, job)) is not job:
            self.leave_out(Cause.REPEATED, row)
            self.jobs[job.job_id] = max(known, job, key=_progress)

    def leave_out(self, cause: Cause, row: int) -> None:
        self._unusable.setdefault(cause, Unusable(0, row)).count += 1

    def trace(self) -> Trace:
        return Trace(sorted(self.jobs.values(), key=attrgetter("queued_at", "job_id")), self._unusable)


def _in_order(job: TraceJob) -> bool:
    began_at = job.queued_at if job.started_at is None else job.started_at
    return job.queued_at <= began_at and (job.completed_at is None or began_at <= job.completed_at)


def _progress(job: TraceJob) -> tuple[bool, bool]:
    return job.completed_at is not None, job.started_at is not None


def quoted(value: object) -> str:
    """Outside text for a message: short, with control characters escaped."""
    shown = repr(value)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
