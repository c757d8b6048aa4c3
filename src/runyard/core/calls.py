"""Actions that are one call to GitHub. A listing's pages count as one."""

from typing import ClassVar

from runyard.core.jobs import Job
from runyard.core.reasons import Reason
from runyard.core.values import value

NEWEST_RUNS = 30


@value
class Register:
    """Create a just-in-time runner. Never retried under the same name."""

    scope: str
    name: str
    labels: frozenset[str]
    host: str
    lanes: frozenset[str]
    job_id: int | None
    reason: Reason


@value
class Deregister:
    scope: str
    name: str
    github_id: int
    reason: Reason


@value
class ListRuns:
    """With no `status`, one page of the `NEWEST_RUNS`. With one, every page."""

    scope: str
    status: str = ""  # GitHub's word: queued, in_progress, waiting or pending
    created_until: float | None = None  # inclusive
    reason: ClassVar[Reason] = Reason.FIND_WORK


@value
class ListJobs:
    """The jobs of a run's latest attempt."""

    scope: str
    run_id: int
    reason: ClassVar[Reason] = Reason.FIND_WORK


@value
class ListRunners:
    scope: str
    reason: ClassVar[Reason] = Reason.CHECK_RUNNERS


@value
class ListRepos:
    """The repositories of a user or an organisation that the credential can see, less archived ones."""

    scope: str
    reason: ClassVar[Reason] = Reason.FIND_REPOS


@value
class ListPackages:
    """The runner release that this GitHub wants."""

    scope: str
    reason: ClassVar[Reason] = Reason.KEEP_CURRENT


@value
class ListAnnotations:
    """What GitHub noted on a job that failed. Many tokens may not read it, and then it stays unknown."""

    scope: str
    job: Job
    reason: ClassVar[Reason] = Reason.EXPLAIN_FAILURE


@value
class IssueToken:
    """For `config.sh`. It makes nothing at GitHub, so it is scheduled as a read is."""

    scope: str
    task_id: str
    reason: ClassVar[Reason] = Reason.ADD_RUNNER


@value
class ReadEnding:
    """How a run ended, if it has."""

    scope: str
    run_id: int
    reason: ClassVar[Reason] = Reason.EXPLAIN_FAILURE


@value
class Rerun:
    """A run's failed jobs. Scheduled as a read is, and never repeated without reading the run again."""

    scope: str
    run_id: int
    reason: ClassVar[Reason] = Reason.RERUN


_Listing = ListRuns | ListJobs | ListRunners | ListRepos | ListPackages | ListAnnotations
Read = _Listing | IssueToken | ReadEnding | Rerun
Call = Register | Deregister | Read
