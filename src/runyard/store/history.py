"""What happened to jobs and runners, kept for a bounded time and to a bounded size."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict
from statistics import median

from sqlalchemy import ColumnElement, Connection, false, func, or_, select, union

from runyard.core.history import (
    AdmissionRecord,
    Decision,
    Entry,
    InstanceRecord,
    JobRecord,
    OutcomesRecord,
    RunnerEvent,
)
from runyard.core.jobs import Job, JobKey, JobStatus, Run, owner_of
from runyard.core.reasons import Reason
from runyard.core.standing import Verdict
from runyard.store.database import Database
from runyard.store.decisions import Source, newest_events
from runyard.store.ended import EndedJobs
from runyard.store.outcomes import add_outcomes, settle_legs
from runyard.store.pruning import prune_batch
from runyard.store.rollups import rolling_up
from runyard.store.rows import (
    EVENT_TYPES,
    JOB_FIELDS,
    Values,
    admission_record,
    admission_values,
    batches,
    event,
    event_values,
    instance_record,
    is_storable,
    job_record,
    job_values,
    known_reason,
)
from runyard.store.tables import (
    HAS_FAILURE,
    IS_FAILED,
    admissions,
    events,
    fetched_runs,
    fleet,
    instances,
    jobs,
)
from runyard.store.tallies import Difference
from runyard.store.writing import add_admissions, add_events, upsert_instances, upsert_jobs

MAX_JOBS = 1_000_000
MAX_EVENTS = 5_000_000
MOST_USUAL_DURATIONS = 5000
USUAL_OF_LAST_JOBS = 20_000
LONGEST_STORY = 1000
STORY_MARGIN_S = 5.0  # a job's times are GitHub's, in whole seconds, and its events' are ours

_STATUS_AT = JOB_FIELDS.index("status")
_JOB_ROWS = select(*(jobs.c[name] for name in (*JOB_FIELDS, "host", "failure")))
# Neither skipped, nor a re-run's copy of a job that it did not run again, which is born complete.
_ASKED_FOR_A_RUNNER = (jobs.c.conclusion != "skipped") & or_(
    jobs.c.run_attempt == 1,
    jobs.c.started_at.is_not(None),
    jobs.c.completed_at.is_(None),
    jobs.c.completed_at > jobs.c.queued_at,
)


class History:
    def __init__(
        self,
        database: Database,
        max_jobs: int = MAX_JOBS,
        max_events: int = MAX_EVENTS,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.ended = EndedJobs()
        self._clock = clock
        self._database = database
        self._max_jobs = max_jobs
        self._max_events = max_events
        self._in_doubt: dict[int, int] = {}  # of each commit that failed: its last `seq`, and how many events

    def append(self, entries: Sequence[Entry]) -> None:
        """All or nothing. Notices are for the log alone.

        After `Unwritable`, begin with the same entries: a commit whose answer was lost may have stored them.
        """
        job_rows = [job_values(entry) for entry in entries if isinstance(entry, JobRecord)]
        event_rows = [event_values(entry) for entry in entries if isinstance(entry, Decision | RunnerEvent)]
        admission_rows = [admission_values(entry) for entry in entries if isinstance(entry, AdmissionRecord)]
        instance_rows = [asdict(entry) for entry in entries if isinstance(entry, InstanceRecord)]
        tested = [entry for entry in entries if isinstance(entry, OutcomesRecord)]
        # Instances first, so that their jobs need not be moved to the pool afterwards.
        parts = (
            (upsert_instances, instance_rows),
            (add_admissions, admission_rows),
            (upsert_jobs, job_rows),
        )
        if not (tested or event_rows or any(rows for _, rows in parts)):
            return
        with self._database.writing() as connection, rolling_up(connection, self._clock()) as difference:
            for write, rows in parts:
                for some in batches(rows):
                    write(connection, difference, some)
            self._add_events_once(connection, difference, event_rows)
            changed = {row["run_id"] for row in (*job_rows, *admission_rows)}
            settle_legs(connection, changed | add_outcomes(connection, tested))
        self._in_doubt.clear()
        self.ended.add(difference.ended_waits_s.values())

    def _add_events_once(self, connection: Connection, difference: Difference, rows: list[Values]) -> None:
        """Unlike other entries, an event has no id by which a repeat could be known."""
        stored = 0
        if self._in_doubt:
            found = connection.scalars(select(events.c.seq).where(events.c.seq.in_(self._in_doubt)))
            stored = max((self._in_doubt[seq] for seq in found), default=0)
        if unstored := rows[stored:]:
            add_events(connection, difference, unstored)
            self._in_doubt[connection.execute(select(func.max(events.c.seq))).scalar_one()] = len(rows)

    def add_fetched(self, run: Run, finished: Sequence[Job], whole: bool) -> None:
        """GitHub's word on a run's jobs. Their hosts and failures stay as they are. Raises `Unwritable`."""
        job_rows = [job_values(JobRecord(job)) for job in finished]
        with self._database.writing() as connection, rolling_up(connection, self._clock()) as difference:
            for rows in batches(job_rows):
                upsert_jobs(connection, difference, rows)
            settle_legs(connection, {run.id})
            if whole:
                connection.execute(fetched_runs.delete().where(fetched_runs.c.id == run.id))
                connection.execute(
                    fetched_runs.insert().values(id=run.id, attempt=run.attempt, created_at=run.created_at)
                )

    def fetched_attempts(self, since: float) -> dict[int, int]:
        """By run id, the attempt up to which `add_fetched` was given the whole run."""
        query = select(fetched_runs.c.id, fetched_runs.c.attempt).where(fetched_runs.c.created_at >= since)
        with self._database.reading() as connection:
            return {row.id: row.attempt for row in connection.execute(query)}

    def prune(self, now: float, keep_days: int) -> bool:
        """Delete one small batch of what is too old or over a cap. True while there is more to delete."""
        with self._database.writing() as connection:
            return prune_batch(connection, now, now - keep_days * 86400, self._max_jobs, self._max_events)

    def job(self, job_id: int) -> JobRecord | None:
        if not is_storable(job_id):
            return None
        with self._database.reading() as connection:
            row = connection.execute(_JOB_ROWS.where(jobs.c.id == job_id)).first()
        return job_record(row) if row else None

    def recent_jobs(self, limit: int, failed: bool = False) -> list[JobRecord]:
        """Those that asked for a runner, the most recently queued first."""
        return self._recent_jobs(limit, _ASKED_FOR_A_RUNNER, *([IS_FAILED] if failed else []))

    def jobs_of_run(self, run_id: int, limit: int) -> list[JobRecord]:
        """The most recently queued first."""
        return self._recent_jobs(limit, jobs.c.run_id == run_id) if is_storable(run_id) else []

    def recent_failures(self, limit: int) -> list[JobRecord]:
        """The jobs that have a `failure`, the most recently queued first."""
        return self._recent_jobs(limit, HAS_FAILURE, jobs.c.failure.in_(list(Reason)))

    def finished_jobs(self, since: float | None = None, repos: Collection[str] = ()) -> Iterator[Job]:
        """Those that asked for a runner, in queue order, read as they are used. No `repos` means all."""
        query = (
            select(*(jobs.c[name] for name in JOB_FIELDS))
            .where(jobs.c.completed_at.is_not(None), _ASKED_FOR_A_RUNNER)
            .where(jobs.c.queued_at >= (since or 0))
            .order_by(jobs.c.queued_at, jobs.c.id)
        )
        if repos:
            query = query.where(jobs.c.repo.in_(repos))
        with self._database.reading() as connection:
            for row in connection.execution_options(yield_per=1000).execute(query):
                values = list(row)
                values[_STATUS_AT] = JobStatus.COMPLETED
                yield Job(*values)

    def recent_admissions(self, limit: int) -> list[AdmissionRecord]:
        """The last stored first, since hosts' clocks may disagree."""
        query = (
            select(admissions)
            .where(admissions.c.verdict.in_(list(Verdict)))
            .order_by(admissions.c.seq.desc())
            .limit(max(limit, 0))
        )
        with self._database.reading() as connection:
            return [admission_record(row) for row in connection.execute(query)]

    def usual_durations(self) -> dict[JobKey, float]:
        """The median seconds of each job's recent successes, the most recently run first."""
        query = (
            select(jobs.c.repo, jobs.c.workflow, jobs.c.name, jobs.c.completed_at - jobs.c.started_at)
            .where(jobs.c.conclusion == "success", jobs.c.completed_at >= jobs.c.started_at)
            .order_by(jobs.c.queued_at.desc())
            .limit(USUAL_OF_LAST_JOBS)
        )
        seen: defaultdict[JobKey, list[float]] = defaultdict(list)
        with self._database.reading() as connection:
            for repo, workflow, name, duration_s in connection.execute(query):
                seen[repo, workflow, name].append(duration_s)
        return {key: median(seen[key]) for key in list(seen)[:MOST_USUAL_DURATIONS]}

    def instances(self, since: float) -> list[InstanceRecord]:
        """Those alive at any time since then, in order of launch."""
        query = select(instances).where(or_(instances.c.ended_at.is_(None), instances.c.ended_at >= since))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(instances.c.launched_at, instances.c.id))
            return [instance_record(row) for row in rows.all()]

    def decisions(self, actions: Collection[str], since: float, limit: int) -> list[Decision]:
        """The newest first."""
        with self._database.reading() as connection:
            rows = [
                row
                for what in set(actions)
                for row in newest_events(connection, Source(what), since, (math.inf, 0), limit)
                if row.type == "decision"
            ]
        rows.sort(key=lambda row: (row.at, row.seq), reverse=True)
        return [event(row, Decision) for row in rows[:limit]]

    def story(self, job_id: int) -> list[Decision | RunnerEvent]:
        """What names the job or the runner that took it, in order. Rows of unknown reasons are left out."""
        if not is_storable(job_id):
            return []
        takers = union(
            select(jobs.c.runner_name).where(jobs.c.id == job_id, jobs.c.runner_name != ""),
            select(events.c.runner).where(
                events.c.job_id == job_id, events.c.reason == Reason.JOB_TAKEN, events.c.runner != ""
            ),
        )
        with self._database.reading() as connection:
            wanted = [[events.c.job_id == job_id]] + [
                [events.c.runner == runner, *_while_it_had(connection, job_id, runner)]
                for runner in connection.scalars(takers).all()
            ]
            queries = (
                select(events).where(*each).order_by(events.c.at).limit(LONGEST_STORY) for each in wanted
            )
            rows = {(row.at, row.seq): row for query in queries for row in connection.execute(query)}
        known = (
            row for _, row in sorted(rows.items()) if known_reason(row.reason) and row.type in EVENT_TYPES
        )
        return [event(row, EVENT_TYPES[row.type]) for row in known]

    def _recent_jobs(self, limit: int, *conditions: ColumnElement[bool]) -> list[JobRecord]:
        query = _JOB_ROWS.where(*conditions).order_by(jobs.c.queued_at.desc(), jobs.c.seq.desc())
        with self._database.reading() as connection:
            return [job_record(row) for row in connection.execute(query.limit(max(limit, 0)))]


def _while_it_had(connection: Connection, job_id: int, runner: str) -> list[ColumnElement[bool]]:
    """All of a single-use runner's life belongs to its job. A standing one's has other jobs in it."""
    # Only the runners that we name carry the fleet's id, which is random.
    if connection.execute(select(fleet.c.id)).scalar_one() in runner:
        return []
    job = connection.execute(_JOB_ROWS.where(jobs.c.id == job_id)).first()
    if job is None:
        return [false()]
    return [
        events.c.at >= job.queued_at,
        events.c.at <= (math.inf if job.completed_at is None else job.completed_at + STORY_MARGIN_S),
        events.c.scope.in_(("", job.repo, owner_of(job.repo))),  # its name is unique only there
        func.coalesce(events.c.job_id, job_id) == job_id,  # IS NULL would tempt the wrong index
    ]
