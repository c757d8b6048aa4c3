"""The live things that a `Fleet` holds. Only `record` changes them."""

import math
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from runyard.admission import HOST
from runyard.core.heat import Heat
from runyard.core.hosts import (
    JOBLESS,
    HostReport,
    HostSpec,
    Phase,
    Pressure,
    RunnerOrder,
    Version,
    is_under_floor,
)
from runyard.core.jobs import Job, JobStatus
from runyard.core.journal import Intent, Stage
from runyard.core.reasons import Problem, Reason
from runyard.core.rental import Instance
from runyard.core.standing import OURS, Activity, Drain, StandingOrders, StandingReport, Task
from runyard.core.values import value

Kind = tuple[str, frozenset[str]]  # a repo or scope, and a set of labels
STRIKES = 3  # idle matching runners that may leave a job untaken before it is tried less often
_MAYBE_WORKING = frozenset(Phase) - JOBLESS
_BUSY = (Activity.BUSY, Activity.HELD)
_RUNNING = (Activity.IDLE, Activity.STARTING, *_BUSY)
_RELEASABLE = (Reason.OVERFLOW, Reason.SELF_DRAIN, Reason.PARKED)
_DOWN = Problem(Reason.HOST_DOWN)
_NO_DRAIN = Drain.NONE  # a look-up on the enum for each standing runner is slow enough to show


@dataclass(slots=True, eq=False)
class Demand:
    """A job that has not ended."""

    job: Job
    scope: str
    changed_at: float
    # The runner that we count on for it. GitHub knows nothing of this, and may give that runner another job.
    runner: "Runner | None" = None
    standing: "Standing | None" = None  # likewise; never both
    strikes: int = 0  # idle matching runners that left it untaken
    resting_until: float | None = None  # no runner is started for it meanwhile
    probably_over: bool = False  # it rests because the runner that we think had it has ended
    in_queue: bool = False
    left_at: float | None = None  # when its standing runner was seen to have it no more


@dataclass(slots=True, eq=False)
class Runner:
    """A single-use runner. `stage` is our side of it, `phase` is its host's."""

    name: str
    host: "Host"
    scope: str
    labels: frozenset[str]
    lanes: frozenset[str]
    stage: Stage
    reason: Reason  # why it was started, and then why it is being removed
    created_at: float
    since: float  # when its present wait began; deadlines count from here
    repo: str  # whose share it counts against: its scope, or in an organisation its job's repo
    github_id: int | None = None
    phase: Phase | None = None  # None until the host has reported it
    ordered: Version = (0, 0)  # a report of this version or later has seen our last order for it
    demand: Demand | None = None
    listening_at: float | None = None
    took_job_at: float | None = None
    job_name: str = ""
    job_known: bool = False  # GitHub has said which job it took, so `demand` is no longer a guess
    unexplained_as: tuple[str, str] | None = None  # its place in `Fleet.unexplained`
    verified: bool = False  # in this wait, GitHub was asked whether the runner and its job still exist
    vouched: bool = True  # False while only its host's word says that `github_id` is its own
    vanished: bool = False  # and GitHub no longer lists the runner
    retired_at: float = -math.inf
    slow_looks: int = 0  # times that its host was asked again since it was retired
    failures: int = 0  # of attempts to delete it
    retry_at: float = -math.inf
    raced: bool = False

    @property
    def holds_slot(self) -> bool:
        return self.host.runners.get(self.name) is self

    @property
    def is_busy(self) -> bool:
        """It may have a job and its host is in touch, so it has no deadline of ours."""
        return self.phase in _MAYBE_WORKING and self.stage is Stage.LAUNCHED and self.host.up

    def order(self, jit_config: str = "") -> RunnerOrder:
        assert self.github_id is not None
        stop = self.stage is Stage.STOPPING
        labels = self.labels if jit_config else frozenset()  # only a launch needs them
        return RunnerOrder(self.name, self.scope, self.github_id, self.lanes, jit_config, stop, labels)

    @property
    def intent(self) -> Intent:
        return Intent(
            self.name,
            self.host.name,
            self.scope,
            self.labels,
            self.lanes,
            self.stage,
            self.created_at,
            self.github_id,
        )


class Role(Enum):
    OUTSIDE = auto()  # not ours, on a host that is in no tier, or of a scope that we do not watch
    PRIMARY = auto()
    OVERFLOW = auto()
    FLOOR = auto()
    SOLE = auto()  # no runner of an earlier tier can stand in for it
    MIGRATED = auto()
    FALLBACK = auto()  # the one migrated runner that comes back if the controller dies


class Removal(Enum):
    DRAINING = auto()
    DELETING = auto()
    CLEARING = auto()


@dataclass(slots=True, eq=False)
class Standing:
    """A long-lived runner. One with no host is somebody else's: it is capacity, and is never touched."""

    key: str
    scope: str
    name: str
    idle_since: float
    host: "Host | None" = None
    seen: StandingReport | None = None
    activity: Activity = Activity.UNKNOWN  # as its host reports it, or else as GitHub lists it
    registered: bool | None = None  # None until GitHub's list has been read
    labels: frozenset[str] | None = None
    role: Role = Role.OUTSIDE
    wanted: Reason | None = None  # why we want it drained; in observe mode, why we would
    owner: str = ""  # of the drain that we have ordered, if any
    released: bool = False  # resumed for one job that it has not taken yet
    demand: Demand | None = None
    counted: frozenset[str] | None = None  # lanes that we count for it, until its host counts its job
    shunned_until: float = 0  # it left a job untaken, and is not counted on meanwhile
    removal: Removal | None = None
    asked: Version = (0, 0)  # a report of this version or later answers our last request for a look at it
    asked_at: float = -math.inf
    command_id: int | None = None  # of an operator who waits for its removal
    failures: int = 0
    retry_at: float = 0

    def fits(self, labels: frozenset[str]) -> bool:
        return self.labels is not None and bool(labels) and labels <= self.labels

    @property
    def host_name(self) -> str:
        return self.host.name if self.host else ""

    @property
    def rank(self) -> int:
        return self.host.rank if self.host else -1

    @property
    def instance(self) -> int:
        return self.seen.instance if self.seen else 1

    @property
    def lanes(self) -> frozenset[str]:
        return self.seen.lanes if self.seen else frozenset()

    @property
    def is_busy(self) -> bool:
        return self.activity in _BUSY

    @property
    def is_running(self) -> bool:
        return self.activity in _RUNNING

    @property
    def drained_by_another(self) -> bool:
        seen = self.seen
        return seen is not None and seen.drain is not _NO_DRAIN and seen.drained_by not in OURS

    @property
    def drained_by_us(self) -> bool:
        return self.seen is not None and self.seen.drained_by in OURS

    @property
    def is_open(self) -> bool:
        """It takes jobs, or will once our order to resume has been carried out."""
        if self.owner or self.drained_by_another or (self.host is not None and not self.host.up):
            return False
        return self.is_running or self.drained_by_us

    @property
    def is_parked(self) -> bool:
        """Drained by us, and ours to release for a job."""
        held = bool(self.owner) and self.wanted in _RELEASABLE
        return held and self.host is not None and self.host.up and not self.drained_by_another

    @property
    def sleeps(self) -> bool:
        return self.role is Role.OVERFLOW and self.host is not None and not self.host.stance.awake

    @property
    def awaits_job(self) -> bool:
        return self.demand is not None and self.demand.job.status is JobStatus.QUEUED and not self.is_busy


@value
class Stance:
    """How a host stands towards its standing runners."""

    awake: bool = True
    closed: bool = False  # it cannot admit, or has not been able to for long enough
    critical: bool = False
    shedding: frozenset[str] = frozenset()
    full: frozenset[str] = frozenset()  # of the shedding lanes, those at their cap now
    starving: bool = False  # a job has waited long for one of its parked runners


@dataclass(slots=True, eq=False)
class Pending:
    task: Task
    host: "Host"
    command_id: int | None


@dataclass(slots=True, eq=False)
class Host:
    name: str
    spec: HostSpec
    silent_since: float | None  # None while its agent is in touch
    report: HostReport | None = None
    caps: dict[str, int] = field(default_factory=lambda: {HOST: 0})
    used: dict[str, int] = field(default_factory=lambda: {HOST: 0})
    runners: dict[str, Runner] = field(default_factory=dict)  # those that hold a slot
    jobless: dict[str, Runner] = field(default_factory=dict)  # of those, with no job taken or in view
    checking: dict[str, None] = field(default_factory=dict)  # those that wait for the next report
    orders: dict[str, RunnerOrder] = field(default_factory=dict)
    serial: int = 0
    closed: Problem | None = _DOWN  # why it may be given no job
    blocker: Problem | None = _DOWN  # that, or why it cannot start a single-use runner
    # Launches that came to nothing, since the last runner that took a job.
    failures: int = 0
    failure: Problem | None = None
    failed_at: float = -math.inf
    trial: Runner | None = None  # the one runner that a failing host may have starting
    lost_at: deque[float] = field(default_factory=lambda: deque(maxlen=2))  # its latest lost runners

    rank: int = -1  # its place in the tiers that govern standing runners
    stance: Stance = field(default_factory=Stance)
    standing: dict[str, Standing] = field(default_factory=dict)
    online: dict[str, None] = field(default_factory=dict)  # of those, the running
    dead: dict[str, None] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    admissions: dict[str, bool] = field(default_factory=dict)  # those reported, and whether each is stored
    standing_orders: StandingOrders | None = None  # as last sent; None once they are out of date
    instance: Instance | None = None  # None for one of the user's own

    @property
    def known_as(self) -> str:
        """Its name in tiers and rules. An instance goes by its pool's."""
        return self.instance.pool.name if self.instance else self.name

    @property
    def jobs(self) -> int:
        """Those that it has, or has a runner for."""
        return self.used[HOST] - len(self.jobless)

    @property
    def work(self) -> int:
        """Its `jobs`, less those that GitHub keeps failing to hand over, which are not worth an instance."""
        work = self.jobs
        for runner in self.runners.values():
            if runner.took_job_at is None and runner.demand and runner.demand.strikes >= STRIKES:
                work -= 1
        return work

    @property
    def up(self) -> bool:
        return self.silent_since is None

    @property
    def is_short_of_disk(self) -> bool:
        return self.report is not None and is_under_floor(self.spec, self.report.vitals)

    @property
    def saturated_until(self) -> float:
        """Critical pressure, or two lost runners in an hour. A host that is merely full is not saturated."""
        if self.report is not None and self.report.vitals.pressure is Pressure.CRITICAL:
            return math.inf
        return self.lost_at[0] + 3600 if len(self.lost_at) == 2 else -math.inf


@dataclass(slots=True, eq=False)
class Watch:
    """A workflow run that may yet need a runner."""

    repo: "Repo"
    run_id: int
    active_at: float
    live: dict[int, Demand] = field(default_factory=dict)
    status: JobStatus | None = None
    attempt: int = 0
    listings: int = 0
    job_ended_at: float = -math.inf


@dataclass(slots=True, eq=False)
class Repo:
    name: str
    place: int  # spreads the polls of many repos over their interval
    heat: Heat
    public: bool | None = None
    watches: dict[int, Watch] = field(default_factory=dict)
    hooked: bool = False  # webhooks are arriving, so polling is only a safety net
    hooked_at: float = math.inf
    distrust_until: float = -math.inf
    newest_run_id: int | None = None  # None until the newest runs have been listed
    sweep_until: float | None = None  # runs created up to then may be active beyond the newest page
