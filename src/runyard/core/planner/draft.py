"""A plan in the making: what its earlier decisions have already spent."""

import math

from runyard import admission
from runyard.core.actions import Action, Plan
from runyard.core.budget import Budget, Priority
from runyard.core.calls import Call, Deregister, Register
from runyard.core.fleet import Fleet
from runyard.core.model import Host
from runyard.core.policy import Policy
from runyard.core.reasons import Reason
from runyard.core.timers import Timer

# GitHub allows 100 requests at once.
MOST_WRITES_OUT = 64
MOST_READS_OUT = 24
_WRITES = (Register, Deregister)


class Draft:
    def __init__(self, fleet: Fleet, policy: Policy, now: float) -> None:
        self.fleet = fleet
        self.policy = policy
        self.now = now
        self.plan = Plan()
        self.settled: set[str] = set()  # runners that this plan has already found a use for
        self.leaving: set[str] = set()  # of those, the ones whose slot a job waits for
        self.served: set[int] = set()  # jobs that a standing runner is expected to take
        self.reserved: dict[str, dict[str, int]] | None = (
            None  # by host and rule; worked out when first needed
        )
        self._launched: list[str] = []  # their hosts
        self._load: dict[str, int] = {}
        self._used: dict[str, dict[str, int]] = {}
        self._planned: dict[tuple[Budget, type[Call]], int] = {}
        self._writes = 0

    def add(self, action: Action) -> None:
        self.plan.actions.append(action)

    def wake(self, timer: Timer, at: float) -> None:
        self.plan.timers[timer] = min(at, self.plan.timers.get(timer, math.inf))

    def used(self, host: Host) -> dict[str, int]:
        return self._used.get(host.name) or host.used

    def take_slot(self, host: Host, lanes: frozenset[str]) -> None:
        if host.name not in self._used:
            self._used[host.name] = dict(host.used)
        admission.count(self._used[host.name], lanes)

    def load(self, repo: str) -> int:
        return self._load.get(repo) or self.fleet.load.get(repo, 0)

    def add_load(self, repo: str) -> None:
        self._load[repo] = self.load(repo) + 1

    def marked(self, key: str) -> float | None:
        marks = self.plan.marks
        return marks[key] if key in marks else self.fleet.marks.get(key)

    def mark(self, key: str, at: float | None) -> None:
        self.plan.marks[key] = at

    def since(self, key: str, holds: bool) -> float | None:
        """Since when something has held without a break, across restarts. None if it does not hold."""
        at = self.marked(key)
        if holds != (at is not None):
            at = self.plan.marks[key] = self.now if holds else None
        return at

    def is_open(self, host: Host) -> bool:
        # A host that has been failing gets one launch, and then the next plan sees how it stands.
        return host.blocker is None and not (host.failures and host.name in self._launched)

    def opens_at(self, kind: type[Call], scope: str, priority: Priority) -> float:
        """When this call may be made; `now` if at once."""
        at, troubles = self._opens_at(self.fleet.budget(scope), kind, priority), self.fleet.troubles
        return max(at, trouble.retry_at) if troubles and (trouble := troubles.get((scope, kind))) else at

    def any_opens_at(self, kind: type[Call], priority: Priority) -> float:
        """No scope's comes sooner."""
        budgets = self.fleet.budgets
        if len(budgets) == 1:
            return self._opens_at(budgets[""], kind, priority)
        return min(self._opens_at(budget, kind, priority) for owner, budget in budgets.items() if owner)

    def _opens_at(self, budget: Budget, kind: type[Call], priority: Priority) -> float:
        fleet = self.fleet
        at = budget.opens_at(kind, priority, self._planned.get((budget, kind), 0), fleet.writes_out, self.now)
        if kind in _WRITES and fleet.writes_out + self._writes >= MOST_WRITES_OUT:
            at = max(at, self.now + 0.05)
        return at

    def call(self, call: Call) -> None:
        key = (self.fleet.budget(call.scope), type(call))
        self._planned[key] = self._planned.get(key, 0) + 1
        self._writes += type(call) in _WRITES
        self.add(call)

    def launch(
        self, host: Host, scope: str, labels: frozenset[str], lanes: frozenset[str], job_id: int | None
    ) -> None:
        """Reserve the slot, then bring a runner online. The epoch keeps names apart across restarts."""
        fleet = self.fleet
        self.take_slot(host, lanes)
        self._launched.append(host.name)
        name = f"{fleet.prefix}{host.name}-{fleet.epoch}-{fleet.registered + len(self._launched)}"
        reason = Reason.WARM if job_id is None else Reason.JOB_QUEUED
        self.call(Register(scope, name, labels, host.name, lanes, job_id, reason))
