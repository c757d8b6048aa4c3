"""What a plan can ask for. Calls go to GitHub or the cloud; the rest change our books, or a host's orders."""

from dataclasses import dataclass, field
from typing import ClassVar

from runyard.core.calls import Call
from runyard.core.cloud import EndInstance, ListInstances, StartInstances
from runyard.core.model import Stance
from runyard.core.reasons import Reason
from runyard.core.timers import Timer
from runyard.core.values import value


@value
class Assign:
    """Count on a runner that is already there, and start none."""

    runner: str
    job_id: int
    reason: ClassVar[Reason] = Reason.JOB_QUEUED


@value
class Retire:
    """The first step of removal: ask the host to look for a job afresh."""

    runner: str
    reason: Reason


@value
class Verify:
    """Ask GitHub whether this runner, and any job that it waits for, still exist."""

    runner: str
    reason: ClassVar[Reason] = Reason.CHECK_RUNNERS


@value
class Abandon:
    """Stop waiting for news of a runner."""

    runner: str
    reason: Reason


@value
class Expect:
    """Count on a standing runner for a job. If it is parked, that releases it."""

    runner: str
    job_id: int
    reason: ClassVar[Reason] = Reason.JOB_QUEUED


@value
class Tend:
    """Drain a standing runner, or resume it."""

    runner: str
    drain: bool
    reason: Reason


@value
class Shift:
    host: str
    stance: Stance
    changes: tuple[tuple[Reason, str], ...]  # why and what, of each one that is worth recording


@value
class Grow:
    """Add a standing runner like this one, unless a gate is shut."""

    like: str
    job_id: int
    gate: Reason | None


@value
class Shrink:
    runner: str
    reason: ClassVar[Reason] = Reason.IDLE_TTL


@value
class Look:
    """Ask a standing runner's host for a fresh report, before the runner is deleted."""

    runner: str
    reason: ClassVar[Reason] = Reason.REMOVING


@value
class Launch:
    call: StartInstances
    reason: Reason


@value
class Dismiss:
    """The first step of ending an instance: it is given no more jobs, and its idle runners are removed."""

    instance_id: str
    reason: Reason


@value
class Inquire:
    """Ask GitHub what has become of the runners of an instance that has gone silent."""

    instance_id: str
    reason: ClassVar[Reason] = Reason.CHECK_RUNNERS


@value
class Gauge:
    """How many instances the pool's work would fill now."""

    pool: str
    level: int
    reason: ClassVar[Reason] = Reason.HEADROOM


PoolAction = Launch | Dismiss | Inquire | Gauge | EndInstance | ListInstances
Action = Call | Assign | Retire | Verify | Abandon | Expect | Tend | Shift | Grow | Shrink | Look | PoolAction


@dataclass(slots=True)
class Plan:
    actions: list[Action] = field(default_factory=list)
    timers: dict[Timer, float] = field(default_factory=dict)  # infinity cancels one
    marks: dict[str, float | None] = field(default_factory=dict)  # times to keep in the journal; None deletes
