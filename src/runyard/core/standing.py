"""The part of the agent's protocol that is about standing runners and their job hook."""

from dataclasses import field
from enum import StrEnum

from runyard.core.reasons import Problem, Reason
from runyard.core.values import value

# Owners in a `.drain` marker. One with no owner is an operator's, and any other is some other program's.
LAPSING = "runyard"  # the agent lifts it when the controller has been silent for too long
LASTING = "runyard-kept"  # made on an operator's word, such as `runner migrate`; only the controller lifts it
OURS = (LAPSING, LASTING)


def standing_key(scope: str, name: str) -> str:
    """Names are unique only within a scope, and `config.sh` names every runner after the machine."""
    return f"{scope}:{name.lower()}"


class Activity(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"  # a Worker lives, or a job message has arrived
    HELD = "held"  # its job waits in the hook
    STOPPED = "stopped"  # by a drain
    DEAD = "dead"  # not running, though it should be
    UNKNOWN = "unknown"


class Drain(StrEnum):
    NONE = "none"
    DRAINING = "draining"  # it stops once its job is over
    DRAINED = "drained"


class Supervisor(StrEnum):
    SYSTEMD = "systemd"
    LAUNCHD = "launchd"
    AGENT = "agent"


@value
class StandingReport:
    key: str
    scope: str
    name: str
    github_id: int
    activity: Activity
    instance: int = 1  # the scope's Nth runner on this host
    adopted: bool = False  # and not registered by us
    lanes: frozenset[str] = frozenset()
    drain: Drain = Drain.NONE
    drained_by: str = ""
    job_name: str = ""
    hooked: bool = False  # its running listener has our job hook
    supervisor: Supervisor = Supervisor.AGENT
    folder: str = ""
    restarts: int = 0  # after it was found dead, since the agent started
    races_lost: int = 0  # stops that met a job, since the agent started
    problem: Problem | None = None  # why it cannot be started or stopped


class Errand(StrEnum):
    ADD = "add"
    REMOVE = "remove"  # sent only once it has stopped and GitHub has deleted it
    DRAIN = "drain"  # as an operator, which takes over a drain of ours
    RESUME = "resume"  # as an operator, whoever drained it


@value
class Task:
    """Done at most once. Its result is reported for as long as it is ordered."""

    id: str
    errand: Errand
    key: str = ""  # the runner; for ADD, one to put the new runner beside and to supervise it like, if any
    scope: str = ""
    name: str = ""  # empty: the host names it, after its instance
    labels: frozenset[str] = frozenset()  # besides those that `config.sh` adds
    supervisor: Supervisor | None = None
    github_url: str = ""
    registration_token: str = field(default="", repr=False)


@value
class TaskResult:
    id: str
    key: str
    error: str = ""  # names the cause and the fix
    warning: str = ""  # it was done, but for this


@value
class StandingOrders:
    # Key to owner. A drain of `OURS` that is not here is lifted; nobody else's is touched.
    drains: dict[str, str] = field(default_factory=dict)
    labels: dict[str, frozenset[str]] = field(default_factory=dict)  # only GitHub knows them; for lanes
    tasks: tuple[Task, ...] = ()
    stored: frozenset[str] = frozenset()  # admissions that the host may now forget


class Verdict(StrEnum):
    ADMITTED = "admitted"  # at once, or after `held_s`
    WOULD_HOLD = "would-hold"  # in observe mode
    FAILED_OPEN = "failed-open"  # admitted with no slot: after `max_wait_s`, or as the hook could not work
    CANCELLED = "cancelled"  # while it was held


@value
class Admission:
    """One run of the job hook. It is reported until the controller has stored it."""

    id: str  # unique across hosts
    at: float  # when it ended, on the host's clock
    verdict: Verdict
    runner: str
    repo: str
    run_id: int
    job: str  # the workflow's key for it
    held_s: float = 0
    held_for: Reason | None = None  # HOST_SATURATION, LANE_FULL or DISK_LOW
    detail: str = ""
