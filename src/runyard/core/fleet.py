"""All live work, indexed so that a step costs what changed."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from runyard.core.budget import Budget, Trouble
from runyard.core.calls import Call, ListJobs, ListRuns, Read, Register
from runyard.core.cloud import CloudCall
from runyard.core.commands import Reply
from runyard.core.heat import Heat
from runyard.core.history import Counted, Entry, Metric, Notice
from runyard.core.hosts import Desired, RunnerPackage
from runyard.core.jobs import Job, JobKey, owner_of
from runyard.core.journal import Changes
from runyard.core.model import Demand, Host, Kind, Pending, Repo, Runner, Standing, Watch
from runyard.core.policy import Policy
from runyard.core.reasons import Problem, Reason
from runyard.core.rental import Inventory, Loss, Missing, Pool, Posting
from runyard.core.timers import Timers

NAME_START = "ry-"  # of the runners of every fleet


@dataclass(slots=True)
class Outcome:
    """What a step leaves to be done. `changes` must be stored before any call or order goes out."""

    changes: Changes = field(default_factory=Changes)
    calls: list[Call] = field(default_factory=list)
    cloud_calls: list[CloudCall] = field(default_factory=list)
    orders: dict[str, Desired] = field(default_factory=dict)
    history: list[Entry] = field(default_factory=list)
    replies: dict[int, Reply] = field(default_factory=dict)
    wake_at: float = 0.0


class Fleet:
    """A dict that maps to None is a set that keeps its order, so that the same facts give the same plan."""

    def __init__(self, fleet_id: str, epoch: int, policy: Policy, now: float) -> None:
        self.id = fleet_id
        self.prefix = f"{NAME_START}{fleet_id}-"  # begins the name of every runner that is ours to touch
        self.epoch = epoch
        self.policy = policy
        self.started_at = now
        self.now = now
        self.stopping_at: float | None = None
        self.timers = Timers()
        self.marks: dict[str, float] = {}  # times and sums that are kept in the journal

        self.jobs: dict[int, Demand] = {}
        self.queues: dict[Kind, list[tuple[float, int]]] = {}  # by repo: in need of a runner, oldest first
        self.queued: dict[str, dict[frozenset[str], dict[int, Demand]]] = {}  # by scope: all a runner may get
        self.finished: dict[int, bool] = {}  # so that a late event revives nothing; True if GitHub said so
        self.finished_before: dict[int, bool] = {}
        self.likely: dict[Kind, Heat] = {}  # by scope

        self.hosts: dict[str, Host] = {}
        self.spent_serial = 0  # by hosts since removed; one that joins again would ignore a lower one
        self.tiers: list[Host] = []
        self.chain: list[Host] = []  # of those, the ones whose standing runners the tiers govern
        self.load: dict[str, int] = {}  # by repo: the slots that its single-use runners hold
        self.runners: dict[str, Runner] = {}
        self.spare: dict[str, dict[str, Runner]] = {}  # by scope: free to be counted on
        # By scope and job name: those that took a job that we have not heard of.
        self.unexplained: dict[tuple[str, str], dict[str, Runner]] = {}
        self.registered = 0
        self.races_lost = 0
        self.removals: deque[tuple[float, Runner]] = deque(maxlen=100)  # the latest, and when
        self.packages: dict[tuple[str, str], RunnerPackage] = {}  # by OS and architecture
        self.packages_failures = 0

        self.standing: dict[str, Standing] = {}
        self.standing_in: dict[str, dict[str, Standing]] = {}  # by scope
        self.ready: dict[str, dict[str, Standing]] = {}  # by scope: free to be counted on
        self.removing: dict[str, Standing] = {}
        self.adopted_on: dict[str, set[str]] = {}  # by host: scopes with adopted runners
        self.adopted: set[str] = set()
        self.migrated: set[str] = set()
        self.errands: dict[str, Pending] = {}
        self.tasks_made = 0
        self.grow_after: dict[str, float] = {}  # by scope
        self.told_to_grow: dict[str, object] = {}  # by scope: the autoscaler's last decision, said once

        self.pools: dict[str, Pool] = {}  # in tier order
        self.instances: dict[str, Host] = {}
        self.inventory = Inventory()
        self.losses: dict[int, Loss] = {}  # by run
        self.postings: dict[str, Posting] = {}  # by runner
        self.missing: dict[str, Missing] = {}  # by runner
        self.durations_s: dict[JobKey, float] = {}
        self.counts = dict.fromkeys(Metric, 0)

        self.failed_open = 0
        self.lost_jobs: dict[int, None] = {}
        self.long_holds: dict[tuple[str, int], None] = {}  # by runner and run
        self.cut_short: dict[tuple[str, int], Job] = {}
        self.blocked_owners: dict[str, Reason] = {}

        self.repos: dict[str, Repo] = {}
        self.hot: dict[str, Repo] = {}
        self.watches: dict[int, Watch] = {}
        self.reads_due: dict[Read, None] = {}
        self.reads_out: dict[Read, float] = {}  # and when each was asked
        self.writes_out = 0
        self.budgets: dict[str, Budget] = {"": Budget(policy.content_limits)}
        self.troubles: dict[tuple[str, type[Call]], Trouble] = {}
        self.problems: dict[str, Problem] = {}

        # What the next plan must look at.
        self.rematch = False
        self.repoll = False
        self.reshift = False
        self.resize = False
        self.review: dict[str, None] = {}
        self.rerole: dict[str, None] = {}  # scopes
        self.retend: dict[str, None] = {}
        self.restock: dict[str, None] = {}  # instances

        self.reorder: dict[str, Host] = {}
        self.outcome = Outcome()

    def budget(self, scope: str) -> Budget:
        if not self.policy.quota_per_owner:
            return self.budgets[""]
        return self.budgets.get(owner_of(scope)) or self.budgets[""]

    def serves(self, repo: str) -> bool:
        known = self.repos.get(repo)
        return known is not None and (known.public is False or repo in self.policy.allow_public)

    def takes_single_use(self, scope: str) -> bool:
        """Adopting runners must change nothing, so their scope gets none until it is migrated."""
        return not self.adopted or all(
            each not in self.adopted or each in self.migrated for each in (scope, owner_of(scope))
        )

    def is_drained(self, host: Host) -> bool:
        return f"drain {host.name}" in self.marks

    def standing_for(self, repo: str) -> Iterator[Standing]:
        for scope in (repo, owner_of(repo)):
            yield from self.standing_in.get(scope, {}).values()

    def open_to(self, runner: Runner | Standing) -> Iterator[Demand]:
        """The queued jobs that GitHub could hand it."""
        scope = runner.scope
        for labels, demands in self.queued.get(self.policy.scope_of(scope), {}).items():
            if runner.labels is not None and labels <= runner.labels:
                yield from (each for each in demands.values() if scope in (each.scope, each.job.repo))

    def awaited(self, runner: Runner | Standing) -> bool:
        """Whether GitHub may be handing this runner a job right now."""
        return any(demand.resting_until is None for demand in self.open_to(runner))

    def unreadable(self, repo: str) -> Problem | None:
        troubles = self.troubles
        trouble = (
            self.budget(repo).trouble or troubles.get((repo, ListRuns)) or troubles.get((repo, ListJobs))
        )
        return trouble.problem if trouble else None

    def unregistrable(self, scope: str) -> Problem | None:
        trouble = self.budget(scope).trouble or self.troubles.get((scope, Register))
        return trouble.problem if trouble else None

    def is_blind_to(self, repo: str) -> bool:
        known = self.repos[repo]
        return (known.newest_run_id is None and not known.hooked) or self.unreadable(repo) is not None

    def mark(self, key: str, at: float | None) -> None:
        if self.marks.get(key) != at:
            self.outcome.changes.timers[key] = at
            if at is None:
                del self.marks[key]
            else:
                self.marks[key] = at

    def count(self, metric: Metric, count: int = 1) -> None:
        self.counts[metric] += count
        self.outcome.history.append(Counted(self.now, metric, count))

    def reorder_standing(self, host: Host) -> None:
        host.standing_orders = None
        self.reorder[host.name] = host

    def recount(self, host: Host) -> None:
        """Its work or its health may have changed."""
        if host.instance is not None:
            self.restock[host.name] = None

    def want_read(self, read: Read) -> None:
        self.reads_due[read] = None
        self.repoll = True

    def notice(self, subject: str, problem: Problem | None) -> None:
        """Keep a subject's present problem, and say so when it begins, changes kind or ends."""
        before = self.problems.get(subject)
        if problem is not None:
            self.problems[subject] = problem
            if before is None or before.reason is not problem.reason:
                self.outcome.history.append(Notice(self.now, subject, problem))
        elif before is not None:
            del self.problems[subject]
            self.outcome.history.append(Notice(self.now, subject, before, over=True))
