"""GitHub's JSON, cut down to the fields that we use, and what it means in the core's terms."""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, RootModel, StringConstraints, ValidationError

from runyard.core.facts import Registration
from runyard.core.hosts import RunnerPackage
from runyard.core.jobs import Job, JobStatus, Run
from runyard.core.reasons import Reason
from runyard.github.errors import GitHubError

Model = TypeVar("Model", bound=BaseModel)
Id = Annotated[int, Field(ge=0, lt=2**63)]
RepoName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[^/\s]+/[^/\s]+$")]
Token = Annotated[str, StringConstraints(pattern=r"^[!-~]+$"), Field(repr=False)]

STATUSES = {"queued": JobStatus.QUEUED, "in_progress": JobStatus.RUNNING, "completed": JobStatus.COMPLETED}
OS_LABELS = {"linux": "linux", "osx": "macos"}


def decode(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise GitHubError(Reason.GITHUB_ERROR, f"a malformed answer: {flaw(error)}") from None


def flaw(error: ValidationError) -> str:
    """Names the field and never its value, which may be a secret."""
    first = error.errors(include_input=False)[0]
    field = ".".join(part for part in first["loc"] if isinstance(part, str))
    return f"{field} is missing or wrong" if field else "not the JSON expected"


def _status(word: str | None, conclusion: str | None) -> JobStatus:
    return STATUSES.get(word or "", JobStatus.COMPLETED if conclusion else JobStatus.HELD)


@lru_cache(maxsize=1024)  # thousands of jobs share a few label sets
def _labels(names: tuple[str | None, ...]) -> frozenset[str]:
    return frozenset(name.lower() for name in names if name)


class CheckedJob(BaseModel):
    check_run_url: Annotated[str, Field(pattern=r"/check-runs/[0-9]+$")]

    @property
    def check_run_id(self) -> int:
        return int(self.check_run_url.rpartition("/")[2])


class Annotation(BaseModel):
    message: str | None = None


class Annotations(RootModel[list[Annotation]]):
    pass


class Visibility(BaseModel):
    private: bool


class Repository(Visibility):
    full_name: RepoName
    archived: bool | None = None


class Rights(BaseModel):
    admin: bool


class OwnRepository(Repository):
    permissions: Rights | None = None


class WorkflowJob(BaseModel):
    id: Id
    run_id: Id
    run_attempt: Id | None = None
    name: str | None = None
    workflow_name: str | None = None
    labels: tuple[str | None, ...] | None = None
    status: str | None
    conclusion: str | None = None
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None
    runner_name: str | None = None

    def job(self, repo: str) -> Job:
        status = _status(self.status, self.conclusion)
        ended = status is JobStatus.COMPLETED
        ran = status is JobStatus.RUNNING or (ended and bool(self.runner_name) and not self._copied())
        return Job(
            id=self.id,
            repo=repo,
            run_id=self.run_id,
            run_attempt=self.run_attempt or 1,
            name=self.name or "",
            workflow=self.workflow_name or "",
            labels=_labels(self.labels or ()),
            status=status,
            queued_at=self.created_at.timestamp(),
            started_at=self._latest(self.started_at) if ran else None,
            completed_at=self._latest(self.started_at, self.completed_at) if ended else None,
            conclusion=(self.conclusion or "") if ended else "",
            runner_name=(self.runner_name or "") if ran else "",
        )

    def _copied(self) -> bool:
        """A re-run lists the jobs that had passed as new ones, with the times and runner of the old."""
        return (self.run_attempt or 1) > 1 and (self.started_at or self.created_at) < self.created_at

    def _latest(self, *times: datetime | None) -> float:
        """So that no wait or duration comes out negative."""
        return max(filter(None, (self.created_at, *times))).timestamp()


class WorkflowRun(BaseModel):
    id: Id
    run_attempt: Id | None = None
    status: str | None
    conclusion: str | None = None
    created_at: AwareDatetime
    updated_at: AwareDatetime | None = None

    def run(self) -> Run:
        status = _status(self.status, self.conclusion)
        failed = self.conclusion in ("failure", "cancelled")
        failed_at = self.updated_at.timestamp() if failed and self.updated_at else None
        return Run(self.id, self.run_attempt or 1, status, self.created_at.timestamp(), failed_at)


class ListedRun(WorkflowRun):
    repository: Visibility


class Label(BaseModel):
    name: str


class Runner(BaseModel):
    id: Id
    name: str
    status: str | None = None
    busy: bool | None = None
    labels: list[Label] | None = None

    def registration(self) -> Registration:
        labels = _labels(tuple(label.name for label in self.labels or ()))
        return Registration(self.id, self.name, labels, self.status == "online", bool(self.busy))


class Download(BaseModel):
    os: str
    architecture: str
    download_url: str
    filename: str
    sha256_checksum: str | None = None
    temp_download_token: str | None = Field(default=None, repr=False)

    def package(self) -> RunnerPackage:
        return RunnerPackage(
            os=OS_LABELS[self.os],
            arch=self.architecture.lower(),
            filename=self.filename,
            url=self.download_url,
            sha256=(self.sha256_checksum or "").lower(),
            download_token=self.temp_download_token or "",
        )


class Identified(BaseModel):
    id: Id


class JitRunner(BaseModel):
    runner: Identified
    encoded_jit_config: str = Field(min_length=1, repr=False)


class IssuedToken(BaseModel):
    token: Token
    expires_at: AwareDatetime


class RunsPage(BaseModel):
    workflow_runs: list[ListedRun]


class JobsPage(BaseModel):
    jobs: list[WorkflowJob]


class CountedRunsPage(BaseModel):
    total_count: int
    workflow_runs: list[WorkflowRun]


class CountedJobsPage(JobsPage):
    total_count: int


class RunnersPage(BaseModel):
    runners: list[Runner]


class InstallationReposPage(BaseModel):
    repositories: list[Repository]


ReposPage = RootModel[list[Repository]]
OwnReposPage = RootModel[list[OwnRepository]]
Downloads = RootModel[list[Download]]
