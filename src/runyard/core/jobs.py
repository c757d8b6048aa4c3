"""GitHub's view of work."""

from enum import StrEnum

from runyard.core.values import value

JobKey = tuple[str, str, str]  # repo, workflow and name: the same job in every run


class JobStatus(StrEnum):
    HELD = "held"  # by GitHub itself: an approval or a concurrency group. Needs no runner yet.
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"


@value
class Job:
    id: int
    repo: str
    run_id: int
    run_attempt: int
    name: str
    workflow: str
    labels: frozenset[str]
    status: JobStatus
    queued_at: float
    started_at: float | None = None  # None until a runner has it, whatever GitHub fills in
    completed_at: float | None = None
    conclusion: str = ""
    runner_name: str = ""

    @property
    def key(self) -> JobKey:
        return self.repo, self.workflow, self.name


@value
class Run:
    id: int
    attempt: int
    status: JobStatus
    created_at: float
    failed_at: float | None = None  # when it ended, unless it passed


def owner_of(scope: str) -> str:
    return scope.partition("/")[0]


def is_repo(scope: str) -> bool:
    return "/" in scope
