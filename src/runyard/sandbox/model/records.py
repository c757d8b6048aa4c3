"""What GitHub knows. Read these freely; change them only through `GitHub`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from runyard.sandbox.model.agenda import Timer

Labels = frozenset[str]  # in lower case, for matching


class Refused(Exception):
    """An error answer, with GitHub's status and words."""

    def __init__(self, status: int, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.retry_after_s = retry_after_s


class Status(StrEnum):
    QUEUED = "queued"
    WAITING = "waiting"  # for an environment's approval
    PENDING = "pending"  # for a concurrency group
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"


class Conclusion(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Killer(StrEnum):
    """What ended a running job against its will."""

    DELETE = "delete"
    SIGNAL = "signal"
    LOST = "lost"
    TIMEOUT = "timeout"


class Gone(StrEnum):
    SPENT = "spent"  # single-use, and its job is over
    DELETED = "deleted"
    EXPIRED = "expired"  # by GitHub's own doing


class Notice(StrEnum):
    JOB = "job"
    CANCEL = "cancel"
    REMOVED = "removed"


class Message(NamedTuple):
    """From GitHub to a runner's process."""

    notice: Notice
    runner: Runner
    job: Job | None


@dataclass(slots=True, frozen=True)
class JobSpec:
    """A job as its workflow file has it. The legs of a matrix share a key."""

    key: str = "test"
    labels: tuple[str, ...] = ("self-hosted",)
    steps: tuple[str, ...] = ("true",)  # shell scripts
    needs: tuple[str, ...] = ()
    name: str = ""  # default: the key
    hold: Literal["waiting", "pending"] | None = None
    hosted: bool = False  # GitHub runs it, in `duration_s`
    duration_s: float = 0
    timeout_s: float = 360 * 60
    gate: bool = False  # `if: always()`: it runs however its needs ended, and fails unless all passed
    fail_fast: bool = False  # its failure cancels the other legs


class Head(NamedTuple):
    """Where a run's commit is."""

    branch: str = "main"
    fork: str = ""  # the owner of the fork, for a pull request from one


@dataclass(slots=True, eq=False)
class Scope:
    """Where runners register: a repository or an organisation."""

    id: int
    name: str
    runners: dict[str, Runner] = field(default_factory=dict, repr=False)  # by name, in lower case
    etag: int = 0  # of the list of runners
    idle: dict[Labels, list[Runner]] = field(default_factory=dict, repr=False)
    unassigned: dict[Labels, list[Job]] = field(default_factory=dict, repr=False)


@dataclass(slots=True, eq=False)
class Repo:
    id: int
    name: str  # owner/name
    private: bool
    scopes: tuple[Scope, ...]  # its own, then its organisation's unless a user owns it
    runs: dict[int, Run] = field(default_factory=dict, repr=False)  # oldest first
    runs_in: dict[Status, dict[int, Run]] = field(default_factory=lambda: defaultdict(dict), repr=False)
    # Of the list of runs in each status; under None, of the whole list.
    etags: dict[Status | None, int] = field(default_factory=lambda: defaultdict(int), repr=False)
    pushed_at: float = 0

    @property
    def scope(self) -> Scope:
        return self.scopes[0]

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @property
    def in_org(self) -> bool:
        return len(self.scopes) > 1


@dataclass(slots=True, eq=False)
class Run:
    id: int
    repo: Repo
    workflow: str
    event: str
    created_at: float
    started_at: float  # of the latest attempt
    updated_at: float
    later: int  # jobs that `add_job` has yet to add
    head: Head
    attempt: int = 1
    status: Status = Status.QUEUED
    conclusion: Conclusion | None = None
    jobs: list[Job] = field(default_factory=list, repr=False)  # of the latest attempt
    earlier_jobs: tuple[Job, ...] = field(default=(), repr=False)
    blocked: list[JobSpec] = field(default_factory=list)  # by `needs`, and so not listed yet
    tally: dict[Status, int] = field(default_factory=lambda: defaultdict(int))
    begun: bool = False
    cancelled: bool = False  # as a whole, by a person or a newer run
    etag: int = 0
    jobs_etag: int = 0


@dataclass(slots=True)
class Step:
    name: str
    started_at: float
    ended_at: float | None = None
    conclusion: Conclusion | None = None


@dataclass(slots=True, eq=False)
class Job:
    id: int
    run: Run = field(repr=False)
    attempt: int
    spec: JobSpec
    wants: Labels
    status: Status
    created_at: float
    conclusion: Conclusion | None = None
    queued_at: float | None = None  # when it first needed a runner
    assigned_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    runner: Runner | None = None  # the one that acquired it
    assignee: Runner | None = None  # the one that was told of it and has not acquired it yet
    steps: dict[int, Step] = field(default_factory=dict)  # by number
    killed_by: Killer | None = None
    annotations: tuple[str, ...] = ()
    beaten: int = 0  # dispatches that a DELETE overtook
    requeued: int = 0
    cancelling: bool = False
    etag: int = 0
    timer: Timer | None = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class Runner:
    id: int
    scope: Scope
    name: str
    labels: tuple[str, ...]
    offers: Labels
    ephemeral: bool
    created_at: float
    version: str = ""
    online: bool = False
    silent_since: float | None = None  # its process has stopped answering
    job: Job | None = field(default=None, repr=False)  # assigned or running
    busy: bool = False  # as listed, which can be a lie; `job` is the truth
    listed_online: bool = False
    was_listed_offline: bool = False
    idle: bool = False  # open to dispatch
    gone: Gone | None = None
    etag: int = 0
    timer: Timer | None = field(default=None, repr=False)
