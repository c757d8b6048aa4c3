"""The one protocol of an agent: its report up, its desired state down, both safe to repeat."""

from dataclasses import field
from enum import StrEnum
from fnmatch import fnmatchcase

from runyard.admission import HOST
from runyard.core.jobs import is_repo, owner_of
from runyard.core.outcomes import OutcomeBatch
from runyard.core.reasons import Problem, Reason
from runyard.core.rules import Mode
from runyard.core.standing import Admission, StandingOrders, StandingReport, TaskResult
from runyard.core.values import value


@value
class Lane:
    name: str
    slots: int
    labels: frozenset[str] = frozenset()
    repos: frozenset[str] = frozenset()
    runner_names: tuple[str, ...] = ()  # glob patterns, for standing runners


@value
class HostSpec:
    name: str
    slots: int
    os: str  # GitHub's label for it: linux or macos
    arch: str  # x64, arm64 or arm
    labels: frozenset[str]  # all that a job may ask for, `base_labels` included
    lanes: tuple[Lane, ...] = ()
    warm: bool = True
    min_free_disk_gb: float = 0
    downloads_runner: bool = False
    min_plain_free_gb: float = 0
    image_labels: tuple[frozenset[str], ...] = ()  # for each image but the default, the labels that choose it

    @property
    def base_labels(self) -> frozenset[str]:
        return frozenset(("self-hosted", self.os, self.arch))

    def images_chosen(self, labels: frozenset[str]) -> int:
        return sum(1 for own in self.image_labels if own & labels)

    @property
    def caps(self) -> dict[str, int]:
        return {HOST: self.slots} | {lane.name: lane.slots for lane in self.lanes}

    def lanes_for(self, scope: str, labels: frozenset[str], name: str = "") -> frozenset[str]:
        """Every lane that a job from this scope, asking for some of these labels, could need.

        `name` is a standing runner's.
        """
        if not self.lanes:
            return frozenset()
        return frozenset(
            lane.name
            for lane in self.lanes
            if lane.labels & labels
            or (scope in lane.repos if is_repo(scope) else scope in map(owner_of, lane.repos))
            or (name and any(fnmatchcase(name.lower(), pattern.lower()) for pattern in lane.runner_names))
        )


class Pressure(StrEnum):
    NORMAL = "normal"
    WARNING = "warning"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


@value
class Vitals:
    """None is a probe that failed."""

    pressure: Pressure = Pressure.UNKNOWN
    free_disk_gb: float | None = None  # what `df` shows
    usable_disk_gb: float | None = None  # with what macOS can purge
    load_per_core: float | None = None


def gate(spec: HostSpec, vitals: Vitals) -> Problem | None:
    """What about the machine itself rules out one more job."""
    if vitals.usable_disk_gb is not None and vitals.usable_disk_gb < spec.min_free_disk_gb:
        return Problem(Reason.DISK_LOW, f"the floor is {spec.min_free_disk_gb:g} GB")
    if vitals.free_disk_gb is not None and vitals.free_disk_gb < spec.min_plain_free_gb:
        return Problem(Reason.DISK_LOW, f"the floor on plain free space is {spec.min_plain_free_gb:g} GB")
    if vitals.pressure is Pressure.CRITICAL:
        return Problem(Reason.MEMORY_PRESSURE)
    return None


def is_under_floor(spec: HostSpec, vitals: Vitals) -> bool:
    problem = gate(spec, vitals)
    return problem is not None and problem.reason is Reason.DISK_LOW


MOST_HEADROOM_GB = 10.0


def is_near_floor(spec: HostSpec, vitals: Vitals) -> bool:
    """Under a disk floor, or above it by less than half of it: the time to make room."""
    floors = ((vitals.usable_disk_gb, spec.min_free_disk_gb), (vitals.free_disk_gb, spec.min_plain_free_gb))
    return any(gb is not None and gb < floor + min(floor / 2, MOST_HEADROOM_GB) for gb, floor in floors)


MOST_CACHES = 5
MOST_CACHE_NAME = 200


@value
class Cache:
    name: str
    gb: float


class Phase(StrEnum):
    """A single-use runner, as its processes show it."""

    STARTING = "starting"
    LISTENING = "listening"
    ASSIGNED = "assigned"  # a job message has arrived, and there is no Worker: not yet, or no longer
    WORKING = "working"  # a Worker lives, with or without its listener
    STALLED = "stalled"  # ASSIGNED for `STALL_AFTER_S` on end: the listener lost its job or hangs
    UNKNOWN = "unknown"  # the processes could not be read
    DOWN = "down"  # listener and Worker are gone; leftovers, keys and the slot are not
    EXITED = "exited"  # nothing is left, or nothing ever started


STALL_AFTER_S = 120.0
JOBLESS = frozenset((Phase.STARTING, Phase.LISTENING, Phase.STALLED))  # the only phases safe to remove in


@value
class RunnerReport:
    name: str
    scope: str
    github_id: int
    lanes: frozenset[str]
    phase: Phase
    job_name: str = ""  # from "Running job: …"
    result: str = ""  # from "… completed with result: …", in lower case
    problem: Problem | None = None  # why it was refused, or ended without a job and without our signal
    signalled_at: float | None = None  # on the host's clock


# (the controller's lease epoch, a counter). An agent ignores anything older than what it has seen.
Version = tuple[int, int]


@value
class HostReport:
    spec: HostSpec
    # The newest desired state that was acted on before `runners` was read from the processes. So a runner
    # that it ordered is in `runners`, and every phase is fresher than the order.
    version: Version
    runners: tuple[RunnerReport, ...] = ()
    other_slots: tuple[frozenset[str], ...] = ()  # lanes of each ledger entry that is not in `runners`
    vitals: Vitals = Vitals()
    runner_version: str = ""
    not_ready: Problem | None = None  # there is no runner program that could be started
    standing: tuple[StandingReport, ...] = ()
    admissions: tuple[Admission, ...] = ()
    results: tuple[TaskResult, ...] = ()
    admission_mode: Mode = Mode.OFF
    off_hours: bool = False
    stale: Problem | None = None  # it works, but lacks a newer runner program or one of its images
    caches: tuple[Cache, ...] = ()  # the biggest first, as last measured
    outcomes: tuple[OutcomeBatch, ...] = ()  # forgotten as `admissions` are


@value
class RunnerOrder:
    name: str
    scope: str
    github_id: int
    lanes: frozenset[str]
    jit_config: str = field(default="", repr=False)  # a secret; present only until the runner has started
    stop: bool = False  # set only once GitHub has accepted the runner's deletion
    labels: frozenset[str] = frozenset()  # they choose its image


@value
class RunnerPackage:
    """A release of GitHub's runner for one platform."""

    os: str  # as in `HostSpec`
    arch: str
    filename: str
    url: str
    sha256: str
    download_token: str = field(default="", repr=False)  # short-lived; Enterprise Server may require it


@value
class Desired:
    version: Version
    runners: tuple[RunnerOrder, ...] = ()
    package: RunnerPackage | None = None
    standing: StandingOrders | None = None  # None until the controller knows the host's standing runners
