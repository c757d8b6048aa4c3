"""The books of runs and jobs: statuses, `needs`, attempts, lists and the events that they cause."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice, takewhile
from math import inf

from runyard.sandbox.model.dispatch import label_set
from runyard.sandbox.model.outbox import Outbox
from runyard.sandbox.model.quirks import DAY_S, Quirks
from runyard.sandbox.model.records import Conclusion, Head, Job, JobSpec, Refused, Repo, Run, Status

FILTERED_CAP = 1000
ANY_TIME = (-inf, inf)
RERUN_WITHIN_S = 30 * DAY_S
MOST_RERUNS = 50

# Looking a member up on its enum is slow enough to show in a replay.
QUEUED, WAITING, PENDING, IN_PROGRESS, COMPLETED = Status


class Runs:
    def __init__(self, outbox: Outbox, quirks: Quirks, keep_finished: int | None) -> None:
        self.by_id: dict[int, Run] = {}
        self.jobs: dict[int, Job] = {}
        self._outbox = outbox
        self._quirks = quirks
        self._keep_finished = keep_finished
        self._finished: OrderedDict[int, Run] = OrderedDict()
        # Past 2**32, as GitHub's are, and apart, so that one kind of id is never taken for the other.
        self._run_ids = count(10_000_000_001)
        self._job_ids = count(30_000_000_001)
        # A list's ETag is the sum of its runs' stamps. Stamps only grow, and start so high that the sum
        # also tells the length, so two sums are equal only for the same runs in the same states.
        self._stamps = count(1 << 50)

    def page(
        self,
        repo: Repo,
        status: Status | Conclusion | None = None,
        created: tuple[float, float] = ANY_TIME,
        page: int = 1,
        per_page: int = 100,
    ) -> tuple[int, list[Run]]:
        """The total, and one page, newest first. `created` is from, inclusive, to, exclusive."""
        start, stop = (page - 1) * per_page, page * per_page
        if status is None and created == ANY_TIME:
            return len(repo.runs), list(islice(reversed(repo.runs.values()), start, stop))
        if isinstance(status, Status):
            runs = [run for _, run in sorted(repo.runs_in[status].items(), reverse=True)]
        else:
            runs = [run for run in reversed(repo.runs.values()) if status in (None, run.conclusion)]
        if created != ANY_TIME:
            runs = [run for run in runs if created[0] <= run.created_at < created[1]]
        return len(runs), runs[start : min(stop, FILTERED_CAP)]

    def is_superseded(self, run: Run) -> bool:
        """Whether its workflow has run since for the same branch or pull request."""
        newer = takewhile(lambda other: other is not run, reversed(run.repo.runs.values()))
        return any(follows(other, run) for other in newer)

    def open(self, repo: Repo, workflow: str, event: str, head: Head, later: int, now: float) -> Run:
        run = Run(next(self._run_ids), repo, workflow, event, now, now, now, later, head)
        self.by_id[run.id] = repo.runs[run.id] = repo.runs_in[QUEUED][run.id] = run
        repo.pushed_at = now
        self._restate(run, QUEUED, now)
        self._outbox.tell_run("requested", run, now)
        return run

    def reopen(self, run: Run, failed_only: bool, now: float) -> list[JobSpec]:
        """Begin a new attempt, and return the jobs that must run again."""
        if run.status is not COMPLETED:
            raise Refused(403, "This workflow is already running")
        too_late = now > run.created_at + RERUN_WITHIN_S or run.attempt > MOST_RERUNS
        if too_late or (failed_only and run.conclusion is Conclusion.SUCCESS):
            raise Refused(403, "This workflow run cannot be retried")
        old, run.jobs = run.jobs, []
        run.earlier_jobs += tuple(old)
        run.attempt += 1
        run.started_at, run.conclusion, run.begun, run.cancelled = now, None, False, False
        run.tally.clear()
        self._finished.pop(run.id, None)
        self._restate(run, QUEUED, now)
        self._outbox.tell_run("requested", run, now)
        again = []
        for job in old:
            if failed_only and job.conclusion is Conclusion.SUCCESS:
                copy = replace(job, id=next(self._job_ids), attempt=run.attempt, created_at=now)
                self._enter(copy)
                if self._quirks.rerun_repeats_completed:
                    self._outbox.tell_job("completed", copy, COMPLETED, now)
            else:
                again.append(job.spec)
        return again

    def add(self, run: Run, spec: JobSpec, now: float) -> Job:
        status = QUEUED if spec.hold is None else Status(spec.hold)
        job = Job(next(self._job_ids), run, run.attempt, spec, label_set(spec.labels), status, now)
        self._enter(job)
        if status is QUEUED:
            self._outbox.tell_job("queued", job, status, now)
        elif status is WAITING:
            if self._quirks.queued_before_waiting:
                early = WAITING if self._quirks.early_queued_says_waiting else QUEUED
                self._outbox.tell_job("queued", job, early, now)
            self._outbox.tell_job("waiting", job, status, now)
        return job

    def skip(self, run: Run, spec: JobSpec, conclusion: Conclusion, now: float) -> None:
        job = Job(next(self._job_ids), run, run.attempt, spec, label_set(spec.labels), COMPLETED, now)
        job.conclusion, job.ended_at = conclusion, now
        self._enter(job)
        self._outbox.tell_job("completed", job, COMPLETED, now)

    def move(self, job: Job, status: Status, now: float) -> None:
        """Follow with `settle`, once the jobs that this one frees are in."""
        tally = job.run.tally
        tally[job.status] -= 1
        tally[status] += 1
        job.status = status
        self.touch(job)
        self._outbox.tell_job(status, job, status, now)

    def touch(self, job: Job) -> None:
        job.etag = job.run.jobs_etag = next(self._stamps)

    def unblock(self, run: Run, now: float) -> list[JobSpec]:
        """Skip the jobs whose needs have failed, and return those that may now run."""
        freed: list[JobSpec] = []
        while True:
            unfinished = {job.spec.key for job in run.jobs if job.status is not COMPLETED}
            unfinished.update(spec.key for spec in (*run.blocked, *freed))
            ready = [spec for spec in run.blocked if unfinished.isdisjoint(spec.needs)]
            if not ready:
                return freed
            run.blocked = [spec for spec in run.blocked if not unfinished.isdisjoint(spec.needs)]
            passed = passed_keys(run)
            for spec in ready:
                if spec.gate or passed.issuperset(spec.needs):
                    freed.append(spec)
                else:
                    self.skip(run, spec, Conclusion.SKIPPED, now)

    def settle(self, run: Run, now: float) -> None:
        """Derive the run's status from its jobs."""
        begins = not run.begun and run.tally[IN_PROGRESS] > 0
        run.begun |= begins
        status = self._derive(run)
        if status is COMPLETED:
            self._conclude(run, now)
        elif status is not run.status or self._quirks.run_updated_by_jobs:
            self._restate(run, status, now)
        if begins:
            self._outbox.tell_run("in_progress", run, now)

    def _derive(self, run: Run) -> Status:
        tally = run.tally
        if tally[QUEUED]:
            return IN_PROGRESS if run.begun and not self._quirks.run_queued_while_jobs_run else QUEUED
        if tally[IN_PROGRESS]:
            return IN_PROGRESS
        if tally[WAITING]:
            return WAITING
        if tally[PENDING]:
            return PENDING
        return IN_PROGRESS if run.later else COMPLETED

    def _enter(self, job: Job) -> None:
        self.jobs[job.id] = job
        job.run.jobs.append(job)
        job.run.tally[job.status] += 1
        self.touch(job)

    def _conclude(self, run: Run, now: float) -> None:
        conclusions = {job.conclusion for job in run.jobs}
        worst = (each for each in (Conclusion.FAILURE, Conclusion.CANCELLED) if each in conclusions)
        run.conclusion = Conclusion.CANCELLED if run.cancelled else next(worst, Conclusion.SUCCESS)
        self._restate(run, COMPLETED, now)
        self._outbox.tell_run("completed", run, now)
        if self._keep_finished is not None:
            self._finished[run.id] = run
            if len(self._finished) > self._keep_finished:
                self._forget(self._finished.popitem(last=False)[1])

    def _restate(self, run: Run, status: Status, now: float) -> None:
        self._unlist(run)
        run.status, run.updated_at, run.etag = status, now, next(self._stamps)
        repo = run.repo
        repo.runs_in[status][run.id] = run
        repo.etags[status] += run.etag
        repo.etags[None] += run.etag

    def _unlist(self, run: Run) -> None:
        repo = run.repo
        del repo.runs_in[run.status][run.id]
        repo.etags[run.status] -= run.etag
        repo.etags[None] -= run.etag

    def _forget(self, run: Run) -> None:
        self._unlist(run)
        del self.by_id[run.id], run.repo.runs[run.id]
        for job in (*run.earlier_jobs, *run.jobs):
            del self.jobs[job.id]


def follows(newer: Run, run: Run) -> bool:
    same = (newer.workflow, newer.event, newer.head) == (run.workflow, run.event, run.head)
    return same and newer.id > run.id


def passed_keys(run: Run) -> set[str]:
    failed = {job.spec.key for job in run.jobs if job.conclusion is not Conclusion.SUCCESS}
    return {job.spec.key for job in run.jobs} - failed


def check_needs(specs: Sequence[JobSpec]) -> None:
    """Refuse a workflow that could never finish."""
    left = list(specs)
    keys = {spec.key for spec in specs}
    while left:
        unfinished = {spec.key for spec in left}
        stuck = [
            spec for spec in left if not (keys.issuperset(spec.needs) and unfinished.isdisjoint(spec.needs))
        ]
        if len(stuck) == len(left):
            raise Refused(422, f"Job {stuck[0].key!r} needs a job that is not in the run, or is in a cycle.")
        left = stuck
