"""What a step leaves for the history and the log. The planner never reads it back."""

from enum import StrEnum

from runyard.core.jobs import Job
from runyard.core.outcomes import OutcomeBatch
from runyard.core.reasons import Problem, Reason
from runyard.core.standing import Admission
from runyard.core.values import value


@value
class JobRecord:
    """A job's newest known state."""

    job: Job
    host: str = ""  # set once one of our runners is known to have it; empty never overwrites
    failure: Reason | None = None  # set if it failed through no fault of its own code


@value
class Decision:
    at: float
    action: str
    reason: Reason
    runner: str = ""
    host: str = ""
    scope: str = ""
    job_id: int | None = None
    detail: str = ""


@value
class RunnerEvent:
    at: float
    kind: str
    reason: Reason
    runner: str
    host: str = ""
    scope: str = ""
    job_id: int | None = None
    detail: str = ""


@value
class Notice:
    """A problem began or ended. Said once each, however long it lasts."""

    at: float
    subject: str
    problem: Problem
    over: bool = False


@value
class AdmissionRecord:
    """The store keeps it once, however often it is given."""

    host: str
    admission: Admission


@value
class OutcomesRecord:
    """The store keeps each test's outcome once, in whichever batches it comes."""

    host: str
    batch: OutcomeBatch


@value
class InstanceRecord:
    """An instance's newest known state. Given at its launch, its first report and its end."""

    id: str
    pool: str
    instance_type: str
    spot: bool
    hourly_usd: float
    slots: int
    launched_at: float
    ready_at: float | None = None
    ended_at: float | None = None
    reason: Reason | None = None  # why it ended


class Metric(StrEnum):
    """By their names in CloudWatch."""

    SPOT_INTERRUPTIONS = "SpotInterruptions"
    JOBS_KILLED = "JobsKilledByRunnerLoss"
    RUNS_RERUN = "RunsAutoRerun"
    RERUNS_SKIPPED_AT_CAP = "RerunsSkippedAtCap"


@value
class Counted:
    at: float
    metric: Metric
    count: int = 1


Entry = (
    JobRecord | Decision | RunnerEvent | Notice | AdmissionRecord | OutcomesRecord | InstanceRecord | Counted
)
