"""Everything that can be learned from outside. Recording one of these is the only way that state changes.

A call is answered by its own kind of fact or by `CallFailed`, exactly once. A listing is always whole: when
GitHub says "not modified", the client repeats what it last saw.
"""

from collections.abc import Mapping
from dataclasses import field

from runyard.core.calls import (
    Call,
    Deregister,
    IssueToken,
    ListAnnotations,
    ListJobs,
    ListPackages,
    ListRepos,
    ListRunners,
    ListRuns,
    ReadEnding,
    Register,
    Rerun,
)
from runyard.core.cloud import CloudFact
from runyard.core.commands import Command
from runyard.core.hosts import HostReport, RunnerPackage
from runyard.core.jobs import Job, JobKey, Run
from runyard.core.policy import Policy
from runyard.core.reasons import Problem
from runyard.core.reruns import RunEnding
from runyard.core.values import value


@value
class JobEvent:
    """A `workflow_job` webhook: possibly late, repeated or out of order."""

    job: Job
    public: bool


@value
class RunEvent:
    """A `workflow_run` webhook."""

    repo: str
    run: Run


@value
class Registered:
    call: Register
    github_id: int
    jit_config: str = field(repr=False)


@value
class Deregistered:
    """The registration is gone, by this call or before it."""

    call: Deregister


@value
class RunsListed:
    call: ListRuns
    runs: tuple[Run, ...]  # newest first
    public: bool | None  # the repository's visibility; None if there was no run to tell it


@value
class JobsListed:
    call: ListJobs
    jobs: tuple[Job, ...]


@value
class Registration:
    """A runner as GitHub lists it. Its `online` and `busy` can be wrong."""

    id: int
    name: str
    labels: frozenset[str]
    online: bool
    busy: bool


@value
class RunnersListed:
    call: ListRunners
    runners: tuple[Registration, ...]


@value
class ReposListed:
    call: ListRepos
    private: frozenset[str]
    public: frozenset[str]


@value
class PackagesListed:
    call: ListPackages
    packages: tuple[RunnerPackage, ...]


@value
class AnnotationsListed:
    call: ListAnnotations
    messages: tuple[str, ...]


@value
class TokenIssued:
    call: IssueToken
    github_url: str
    token: str = field(repr=False)


@value
class EndingRead:
    call: ReadEnding
    ending: RunEnding | None  # None while the run's latest attempt has not completed
    attempt: int


@value
class RerunAccepted:
    call: Rerun


@value
class CallFailed:
    """The call may have taken effect all the same, if the reason is an error or a timeout."""

    call: Call
    problem: Problem
    retry_after_s: float | None = None  # only where GitHub said how long


@value
class Quota:
    limit: int
    remaining: int
    resets_in_s: float


@value
class QuotaSpent:
    """What a call cost. It comes before the call's answer."""

    call: Call
    requests: int
    counted: int  # requests that used the hourly quota: all but those answered "not modified"
    quota: Quota | None  # None where there is no hourly limit, as on most Enterprise Servers


@value
class HostReported:
    report: HostReport


@value
class HostLost:
    """The link to an agent has closed or gone silent."""

    host: str


@value
class ShutdownRequested:
    pass


@value
class HostEnrolled:
    """A host that has joined, and is expected to report."""

    host: str


@value
class AdmissionsStored:
    """Or batches of test outcomes, which the job hook also leaves and which travel the same way."""

    host: str
    ids: frozenset[str]


@value
class PolicyChanged:
    policy: Policy


@value
class Recalled:
    """What the history knows of how long jobs take."""

    durations_s: Mapping[JobKey, float]


@value
class Commanded:
    id: int  # of its reply
    command: Command


Listing = RunsListed | JobsListed | RunnersListed | ReposListed | PackagesListed | AnnotationsListed
Answer = Registered | Deregistered | TokenIssued | EndingRead | RerunAccepted | Listing
# From our own side.
Word = HostEnrolled | AdmissionsStored | PolicyChanged | Recalled | Commanded | ShutdownRequested
Fact = JobEvent | RunEvent | Answer | CallFailed | QuotaSpent | HostReported | HostLost | CloudFact | Word
