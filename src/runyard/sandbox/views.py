"""What the control API reports. Times are seconds since the epoch."""

from dataclasses import dataclass
from typing import Self

from runyard.sandbox.face import keys
from runyard.sandbox.face.access import App, Permissions
from runyard.sandbox.face.webhooks import Hook
from runyard.sandbox.model import Conclusion, Job, Killer, Run, Runner, Scope, Status


@dataclass(slots=True, frozen=True)
class JobView:
    id: int
    run_id: int
    attempt: int
    repo: str
    key: str
    labels: tuple[str, ...]
    status: Status
    conclusion: Conclusion | None
    queued_at: float | None
    assigned_at: float | None
    started_at: float | None  # when its runner acquired it, a little before its first step
    ended_at: float | None
    runner_id: int | None
    runner_name: str | None
    killed_by: Killer | None
    beaten: int  # dispatches that a DELETE overtook
    requeued: int

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(
            job.id,
            job.run.id,
            job.attempt,
            job.run.repo.name,
            job.spec.key,
            job.spec.labels,
            job.status,
            job.conclusion,
            job.queued_at,
            job.assigned_at,
            job.started_at,
            job.ended_at,
            job.runner.id if job.runner else None,
            job.runner.name if job.runner else None,
            job.killed_by,
            job.beaten,
            job.requeued,
        )


@dataclass(slots=True, frozen=True)
class RunView:
    id: int
    repo: str
    attempt: int
    status: Status
    conclusion: Conclusion | None
    jobs: list[JobView]  # of the latest attempt, less those that `needs` still holds back

    @classmethod
    def of(cls, run: Run) -> Self:
        jobs = [JobView.of(job) for job in run.jobs]
        return cls(run.id, run.repo.name, run.attempt, run.status, run.conclusion, jobs)


@dataclass(slots=True, frozen=True)
class RunnerView:
    id: int
    name: str
    scope: str
    labels: tuple[str, ...]
    ephemeral: bool
    online: bool
    busy: bool  # as listed
    job_id: int | None  # the truth: assigned or running
    created_at: float

    @classmethod
    def of(cls, runner: Runner) -> Self:
        return cls(
            runner.id,
            runner.name,
            runner.scope.name,
            runner.labels,
            runner.ephemeral,
            runner.online,
            runner.busy,
            runner.job.id if runner.job else None,
            runner.created_at,
        )


@dataclass(slots=True, frozen=True)
class Counters:
    """REST calls by endpoint, and refusals by the limit that was broken."""

    counted: dict[str, int]
    uncounted: dict[str, int]
    violations: dict[str, int]


@dataclass(slots=True, frozen=True)
class AppView:
    id: int
    client_id: str
    private_key: str  # PEM
    installations: dict[str, int]  # account to installation id
    owner: str
    permissions: Permissions

    @classmethod
    def of(cls, app: App) -> Self:
        ids = {each.account: each.id for each in app.installations.values()}
        return cls(app.id, app.client_id, keys.as_pem(), ids, app.owner, app.permissions)


@dataclass(slots=True, frozen=True)
class HookView:
    scope: str | None  # None: an App's
    url: str
    secret: str
    events: list[str]
    active: bool

    @classmethod
    def of(cls, hook: Hook) -> Self:
        scope = hook.owner.name if isinstance(hook.owner, Scope) else None
        return cls(scope, hook.url, hook.secret, hook.events, hook.active)


@dataclass(slots=True, frozen=True)
class StandingRunner:
    id: int
    files: dict[str, str]  # to write into a runner directory, as UTF-8
