"""The life of jobs and runners.

Three parties call in: developers (`queue_run`, `cancel`...), a controller (`register`, `delete`, and reads of
`runs` and `registry`), and runner processes (`connect`, `acquire`, `finish`...). After any call the driver
empties `take_messages()` and `outbox.take()`, and it calls `advance` no later than `next_deadline()`.
"""

from collections.abc import Sequence
from itertools import count
from random import Random

from runyard.sandbox.model import dispatch
from runyard.sandbox.model.agenda import Agenda, cancel
from runyard.sandbox.model.meter import Limits, Meter
from runyard.sandbox.model.outbox import Outbox
from runyard.sandbox.model.presence import Presence
from runyard.sandbox.model.quirks import Quirks, strikes
from runyard.sandbox.model.records import (
    Conclusion,
    Gone,
    Head,
    Job,
    JobSpec,
    Killer,
    Message,
    Notice,
    Refused,
    Repo,
    Run,
    Runner,
    Scope,
    Step,
)
from runyard.sandbox.model.registry import Registry
from runyard.sandbox.model.runs import (
    COMPLETED,
    IN_PROGRESS,
    PENDING,
    QUEUED,
    WAITING,
    Runs,
    check_needs,
    follows,
    passed_keys,
)

MAIN = Head()
LAST_WORDS = {
    Killer.LOST: "The self-hosted runner lost communication with the server. Verify the machine is running.",
    Killer.SIGNAL: "The runner has received a shutdown signal.",
}


class GitHub:
    def __init__(
        self,
        random: Random,
        quirks: Quirks | None = None,
        limits: Limits | None = None,
        keep_finished_runs: int | None = None,
    ) -> None:
        self.quirks = quirks or Quirks()
        self.repos: dict[str, Repo] = {}  # by name in lower case, as are orgs
        self.orgs: dict[str, Scope] = {}
        self._random = random
        self._agenda = Agenda()
        self._ids = count(1001)
        self._messages: list[Message] = []
        self.meter = Meter(limits or Limits())
        self.outbox = Outbox(self._agenda, self.quirks, random)
        self.runs = Runs(self.outbox, self.quirks, keep_finished_runs)
        self.registry = Registry(self.quirks, random)
        presence = self._presence = Presence(
            self.registry, self._agenda, self.quirks, random, self._messages.append, self._assign, self.finish
        )
        self.connect, self.disconnect = presence.connect, presence.disconnect
        self.lose, self.hear = presence.lose, presence.hear
        self.is_retired = presence.is_retired

    # The driver

    def next_deadline(self) -> float | None:
        return self._agenda.next_at()

    def advance(self, now: float) -> None:
        self._agenda.run_until(now)

    def take_messages(self) -> list[Message]:
        messages = self._messages.copy()
        self._messages.clear()
        return messages

    # Developers

    def add_repo(self, name: str, *, private: bool = True, org: bool = True) -> Repo:
        owner, _, rest = name.partition("/")
        if not owner or not rest or "/" in rest or name.lower() in self.repos:
            raise Refused(422, f"A repository needs a new name of the form owner/name, not {name!r}.")
        scopes = [Scope(next(self._ids), name)]
        if org:
            scopes.append(self.orgs.setdefault(owner.lower(), Scope(next(self._ids), owner)))
        repo = self.repos[name.lower()] = Repo(scopes[0].id, name, private, tuple(scopes))
        return repo

    def scope(self, name: str) -> Scope | None:
        """Of "owner/repo", or of an organisation."""
        repo = self.repos.get(name.lower())
        return repo.scope if repo else self.orgs.get(name.lower())

    def queue_run(
        self,
        repo: Repo,
        jobs: Sequence[JobSpec],
        now: float,
        *,
        workflow: str = "ci",
        event: str = "push",
        later: int = 0,
        head: Head = MAIN,
        cancel_in_progress: bool = False,
    ) -> Run:
        """The run stays open for `later` more jobs, which `add_job` brings at times of its own."""
        if not jobs:
            raise Refused(422, "A run needs at least one job.")
        if any(spec.needs for spec in jobs):
            check_needs(jobs)
        run = self.runs.open(repo, workflow, event, head, later, now)
        if cancel_in_progress:
            for old in [
                old for old in repo.runs.values() if old.status is not COMPLETED and follows(run, old)
            ]:
                self.cancel(old, now)
        self._add_jobs(run, jobs, now)
        return run

    def add_job(self, run: Run, spec: JobSpec, now: float) -> Job:
        if not run.later:
            raise Refused(409, "The run expects no more jobs; queue it with `later`.")
        run.later -= 1
        job = self._add_job(run, spec, now)
        self.runs.settle(run, now)
        return job

    def approve(self, job: Job, now: float) -> None:
        if job.status not in (WAITING, PENDING):
            raise Refused(409, "The job is not held.")
        self.runs.move(job, QUEUED, now)
        self._queue(job, now)
        self.runs.settle(job.run, now)

    def cancel(self, run: Run, now: float) -> None:
        if run.status is COMPLETED:
            raise Refused(409, "Cannot cancel a workflow run that is completed.")
        blocked, run.blocked = run.blocked, [spec for spec in run.blocked if spec.gate]
        run.later, run.cancelled = 0, True
        for spec in blocked:
            if not spec.gate:
                self.runs.skip(run, spec, Conclusion.CANCELLED, now)
        for job in [job for job in run.jobs if not job.spec.gate]:
            self.cancel_job(job, now)
        if run.status is not COMPLETED:
            self._add_jobs(run, (), now)

    def cancel_job(self, job: Job, now: float) -> None:
        """A running job goes on until its runner calls `finish`, or the grace is over."""
        if job.status is COMPLETED or job.cancelling:
            return
        job.cancelling = True
        if job.runner is None:
            self.finish(job, Conclusion.CANCELLED, now)
        else:
            self._messages.append(Message(Notice.CANCEL, job.runner, job))
            cancel(job.timer)
            job.timer = self._agenda.set(now + self.quirks.cancel_grace_s, self._abandon, job)

    def refuse(self, job: Job, words: str, now: float) -> None:
        """Fail a queued job without starting it, as GitHub does for an account that has not paid."""
        job.annotations += (words,)
        self.finish(job, Conclusion.FAILURE, now)

    def rerun(self, run: Run, now: float, *, failed_only: bool = False) -> None:
        self._add_jobs(run, self.runs.reopen(run, failed_only, now), now)

    # A controller

    def register(
        self, scope: Scope, name: str, labels: tuple[str, ...], now: float, *, ephemeral: bool = True
    ) -> Runner:
        runner = self.registry.add(scope, name, labels, ephemeral, now)
        self._presence.expire_offline(runner, now)
        if strikes(self.quirks.register_fails_but_creates, self._random):
            raise Refused(500, "Server Error")
        return runner

    def delete(self, runner: Runner, now: float) -> None:
        if runner.id not in self.registry.by_id:
            raise Refused(404, "Not Found")
        if runner.busy:
            words = f"Bad request - Runner {runner.name} is currently running a job and cannot be deleted."
            raise Refused(422, words)
        self._presence.remove(runner, Gone.DELETED, now)
        if job := runner.job:
            if job.runner is runner:
                self._kill_by_delete(job, now)
            else:
                job.beaten += 1
                cancel(job.timer)
                job.timer = self._agenda.set(now + self.quirks.beaten_dispatch_s, self._requeue, job)

    # Runner processes

    def acquire(self, runner: Runner, job: Job, now: float) -> bool:
        """Answer a `Notice.JOB`. False: the job is no longer this runner's."""
        if job.assignee is not runner or (runner.gone and not self.quirks.deleted_runner_acquires):
            return False
        self.hear(runner, now)
        job.assignee, job.runner = None, runner
        runner.busy = not strikes(self.quirks.busy_false_mid_job, self._random)
        self.registry.show(runner)
        self._start(job, now)
        job.timer = self._agenda.set(now + job.spec.timeout_s, self._time_out, job)
        if runner.gone:
            self._kill_by_delete(job, now)
        return True

    def signal(self, runner: Runner, now: float) -> None:
        """The runner is told to stop, job or no job. `lose` is the other way to go: without a word."""
        self.disconnect(runner, now)
        if (job := runner.job) and job.runner is runner:
            cancel(job.timer)
            job.timer = self._agenda.set(now + self.quirks.signalled_job_fails_s, self._shut_down, job)

    def report_step(
        self, job: Job, number: int, name: str, now: float, conclusion: Conclusion | None = None
    ) -> None:
        """A step has started or, given a conclusion, ended."""
        step = job.steps.get(number)
        if job.status is IN_PROGRESS and (step is None or (conclusion and not step.conclusion)):
            started_at = step.started_at if step else now
            job.steps[number] = Step(name, started_at, now if conclusion else None, conclusion)
            self.runs.touch(job)

    def finish(self, job: Job, conclusion: Conclusion, now: float, killed_by: Killer | None = None) -> None:
        if job.status is COMPLETED:
            return
        cancel(job.timer)
        job.killed_by = job.killed_by or killed_by
        if job.killed_by is Killer.TIMEOUT and self.quirks.timeout_concludes_failure:
            conclusion = Conclusion.FAILURE
        if killed_by in LAST_WORDS:
            job.annotations += (LAST_WORDS[killed_by],)
        run = job.run
        if job.spec.gate and conclusion is Conclusion.SUCCESS and not passed_keys(run) >= {*job.spec.needs}:
            conclusion = Conclusion.FAILURE
            self.report_step(job, max(job.steps, default=0) + 1, "Check the needs", now, conclusion)
        if job.status is QUEUED:
            dispatch.withdraw_job(job)
        runner, job.assignee = job.runner or job.assignee, None
        job.conclusion, job.ended_at = conclusion, now
        self.runs.move(job, COMPLETED, now)
        if runner:
            self._presence.release(runner, job.runner is runner, now)
        if job.spec.fail_fast and conclusion is Conclusion.FAILURE:
            for leg in [leg for leg in run.jobs if leg.spec.key == job.spec.key]:
                self.cancel_job(leg, now)
        if run.status is not COMPLETED:
            self._add_jobs(run, (), now)

    # Jobs

    def _add_jobs(self, run: Run, specs: Sequence[JobSpec], now: float) -> None:
        for spec in specs:
            if spec.needs:
                run.blocked.append(spec)
            else:
                self._add_job(run, spec, now)
        if run.blocked:
            for spec in self.runs.unblock(run, now):
                self._add_job(run, spec, now)
        self.runs.settle(run, now)

    def _add_job(self, run: Run, spec: JobSpec, now: float) -> Job:
        job = self.runs.add(run, spec, now)
        if job.status is QUEUED:
            self._queue(job, now)
        return job

    def _queue(self, job: Job, now: float) -> None:
        if job.queued_at is None:
            job.queued_at = now
        if job.spec.hosted:
            job.timer = self._agenda.set(now, self._start_hosted, job)
            return
        job.timer = self._agenda.set(max(now, job.queued_at + self.quirks.queue_limit_s), self._abandon, job)
        if strikes(self.quirks.never_dispatched, self._random):
            return
        while runner := dispatch.offer_job(job, self._random):
            if not self.is_retired(runner, now):
                self._assign(job, runner, now)
                return

    def _assign(self, job: Job, runner: Runner, now: float) -> None:
        job.assignee, job.assigned_at, runner.job = runner, now, job
        cancel(job.timer)
        job.timer = self._agenda.set(now + self.quirks.acquire_within_s, self._requeue, job)
        self._messages.append(Message(Notice.JOB, runner, job))

    def _requeue(self, job: Job, now: float) -> None:
        runner, job.assignee = job.assignee, None
        assert runner is not None
        runner.job = None
        job.requeued += 1
        if runner.ephemeral and not runner.gone and self.quirks.unacquired_runner_removed:
            self._presence.remove(runner, Gone.EXPIRED, now)
        self.lose(runner, now)  # or the job would go straight back to it
        self._queue(job, now)

    def _start(self, job: Job, now: float) -> None:
        cancel(job.timer)
        job.started_at = now
        self.runs.move(job, IN_PROGRESS, now)
        self.runs.settle(job.run, now)

    def _start_hosted(self, job: Job, now: float) -> None:
        self._start(job, now)
        job.timer = self._agenda.set(now + job.spec.duration_s, self._finish_hosted, job)

    def _finish_hosted(self, job: Job, now: float) -> None:
        self.finish(job, Conclusion.SUCCESS, now)

    def _time_out(self, job: Job, now: float) -> None:
        job.killed_by = job.killed_by or Killer.TIMEOUT
        minutes, seconds = divmod(int(job.spec.timeout_s), 60)
        job.annotations += (f"The job has exceeded the maximum execution time of {minutes}m{seconds}s",)
        self.cancel_job(job, now)

    def _shut_down(self, job: Job, now: float) -> None:
        for number, step in list(job.steps.items()):
            self.report_step(job, number, step.name, now, Conclusion.CANCELLED)
        self.finish(job, Conclusion.FAILURE, now, Killer.SIGNAL)

    def _abandon(self, job: Job, now: float) -> None:
        self.finish(job, Conclusion.CANCELLED, now)

    def _kill_by_delete(self, job: Job, now: float) -> None:
        if self.quirks.deleted_runner_status == 404:
            self.finish(job, Conclusion.FAILURE, now, Killer.DELETE)
