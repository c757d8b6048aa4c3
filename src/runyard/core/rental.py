"""The live pools and instances that a `Fleet` holds, and the runs that have lost a runner."""

import math
from collections import deque
from dataclasses import dataclass, field

from runyard.core.cloud import Rented, StartInstances
from runyard.core.habits import Habits
from runyard.core.history import InstanceRecord
from runyard.core.jobs import Job
from runyard.core.months import month_around
from runyard.core.pools import PoolSpec
from runyard.core.reasons import Problem, Reason
from runyard.core.rules import Terms
from runyard.core.values import value

ASSUMED_BOOT_S = 240.0  # until one of the pool's instances has shown its own
LIST_AT_MOST_EVERY_S = 5.0


@dataclass(slots=True, eq=False)
class Instance:
    """The rented side of a host."""

    rented: Rented
    pool: "Pool"
    hourly_usd: float
    known_since: float  # to this controller, which gives it time to report
    ready_at: float | None = None  # when it could first start a runner
    work: int = 0  # its host's, when stock was last taken
    is_steady: bool = False  # it was then in touch, at work and fit, so it has no deadline
    idle_since: float | None = None
    unfit_since: float | None = None
    proved: bool = False  # it has been seen with a job
    leaving: Reason | None = None
    warned_at: float | None = None  # of a reclaim
    ending: bool = False  # the call is out
    failures: int = 0  # of that call
    retry_at: float = -math.inf
    inquired_at: float = -math.inf
    looked_idle: set[str] = field(default_factory=set)  # its runners that GitHub showed so, when last asked
    failed_jobs: list[Job] = field(default_factory=list)  # the latest, in case its loss was the cause

    def cost_usd(self, since: float, now: float) -> float:
        return max(0.0, now - max(since, self.rented.launched_at)) * self.hourly_usd / 3600

    def record(self, ended_at: float | None = None, reason: Reason | None = None) -> InstanceRecord:
        rented = self.rented
        kind = (rented.instance_type, rented.spot, self.hourly_usd, self.pool.spec.slots)
        times = (rented.launched_at, self.ready_at, ended_at)
        return InstanceRecord(rented.id, rented.pool, *kind, *times, reason)


@dataclass(slots=True, eq=False)
class Pool:
    spec: PoolSpec
    retired: bool = False  # it has left the config, and lasts only as long as its instances
    instances: dict[str, Instance] = field(default_factory=dict)  # the oldest first
    habits: Habits = field(default_factory=Habits)
    boot_s: float = ASSUMED_BOOT_S

    launch: StartInstances | None = None  # whose result is not known; there is one at a time
    launch_reason: Reason = Reason.JOB_QUEUED
    launch_is_out: bool = False
    launched_at: float = -math.inf
    launches: int = 0
    on_demand_until: float = -math.inf  # spot had too few
    trouble: Problem | None = None
    failures: int = 0
    retry_at: float = -math.inf
    duds: int = 0  # instances in a row that never came into service
    paused_until: float = -math.inf

    woken_to: int = 0
    woken_until: float = -math.inf
    dormant: bool = False  # put to sleep, and no job has come since

    month: tuple[float, float] = (0.0, 0.0)
    ended_usd: float = 0  # what instances that have ended cost in that month

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def subject(self) -> str:
        """In notices and marks, where a host may have the same name."""
        return f"pool/{self.spec.name}"

    def fits(self, labels: frozenset[str], terms: Terms) -> bool:
        allowed = terms.hosts is None or self.name in terms.hosts
        return allowed and not self.retired and bool(labels) and labels <= self.spec.labels

    def spent_usd(self, now: float) -> float:
        """In this calendar month."""
        began, ended_usd = self.month[0], self.ended_usd
        if now >= self.month[1]:
            began, ended_usd = month_around(now)[0], 0.0
        return ended_usd + sum(instance.cost_usd(began, now) for instance in self.instances.values())

    def is_over_budget(self, now: float) -> bool:
        budget_usd = self.spec.monthly_budget_usd
        return budget_usd is not None and self.spent_usd(now) >= budget_usd

    def least(self, now: float) -> int:
        """How many instances it keeps with no work for them."""
        if self.dormant or self.is_over_budget(now):
            return 0
        woken = self.woken_to if now < self.woken_until else 0
        return min(self.spec.max, max(self.spec.min, woken))


@dataclass(slots=True)
class Inventory:
    """Our reading of the cloud's list of instances."""

    due_at: float = -math.inf
    asked_at: float = -math.inf
    is_out: bool = False
    is_read: bool = False
    failures: int = 0
    # The latest to end, which a list that lags may still show as running.
    ended: deque[str] = field(default_factory=lambda: deque(maxlen=500))

    def hasten(self) -> None:
        """Have it read soon, unless it is backing off."""
        if not self.failures:
            self.due_at = min(self.due_at, self.asked_at + LIST_AT_MOST_EVERY_S)


@value
class Posting:
    """An attempt of a run, for which a runner works."""

    repo: str
    run_id: int
    attempt: int

    @staticmethod
    def of(job: Job) -> "Posting":
        return Posting(job.repo, job.run_id, job.run_attempt)


@dataclass(slots=True, eq=False)
class Loss:
    """A run that may have had a job killed. It is judged once it has ended."""

    repo: str
    run_id: int
    attempt: int
    lost_from: dict[str, float] = field(default_factory=dict)  # by runner
    jobs: dict[int, Job] = field(default_factory=dict)  # the failed ones among them, as far as we have heard
    killed: dict[str, int] = field(default_factory=dict)  # job ids by runner, once it has been judged
    failures: int = 0


@dataclass(slots=True, eq=False)
class Missing:
    """A lost runner whose job, if it had one, GitHub has not named to us."""

    scope: str
    since: float  # it was registered
    noticed_at: float
    sought_in: set[str] = field(default_factory=set)  # repos
