"""What Playwright's tests came to, on the way from a host to the history."""

from enum import StrEnum

from runyard.core.values import value

OTHER_BROWSER = "other"  # of a project whose engine the report does not give away
LONGEST_DURATION_MS = 2**31 - 1
MOST_ATTEMPTS = 10_000


class SpecStatus(StrEnum):
    PASSED = "passed"
    FLAKY = "flaky"  # it passed on a retry
    FAILED = "failed"
    SKIPPED = "skipped"  # or interrupted
    EXPECTED_FAILURE = "expected-failure"


@value
class SpecOutcome:
    """One test in one project, with all its attempts."""

    id: str  # the same wherever and however often its line is read
    at: float
    project: str
    file: str
    title: str
    attempts: int
    status: SpecStatus
    duration_ms: int


@value
class Leg:
    """One job's tests in one browser. An older system's lines leave the numbers after `run_id` at 0."""

    repo: str
    head_sha: str
    run_id: int
    run_attempt: int
    started_at: float  # tells apart the jobs of a matrix that one standing runner took
    job: str  # the workflow's key for it
    runner: str
    browser: str
    install_s: float | None = None


@value
class OutcomeBatch:
    """A stretch of a host's file. It is reported until the controller has stored it."""

    id: str
    legs: tuple[tuple[Leg, tuple[SpecOutcome, ...]], ...]
