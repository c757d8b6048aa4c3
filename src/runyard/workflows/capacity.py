"""What a fleet can run, as far as it is known."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runyard.core.diagnosis import is_for_github
from runyard.core.hosts import Lane
from runyard.core.jobs import owner_of
from runyard.core.policy import Policy

_RUNNER_SERVICE = re.compile(
    r"(blacksmith|buildjet|codebuild|depot|namespace-profile|nscloud|ubicloud|warp)(-|$)"
)


@dataclass(frozen=True, slots=True)
class Rent:
    hourly_usd: float
    boot_s: float
    idle_s: float
    always_on: bool
    monthly_budget_usd: float | None


@dataclass(frozen=True, slots=True)
class Offer:
    """A host's single-use runners, a pool's, or one standing runner."""

    place: str  # the host or the pool
    labels: frozenset[str]
    slots: int
    lanes: tuple[Lane, ...] = ()
    scope: str = ""  # of a standing runner
    hold_s: float = 0  # how long its hook may hold a job
    rent: Rent | None = None


@dataclass(frozen=True, slots=True)
class Capacity:
    policy: Policy
    offers: tuple[Offer, ...]  # in the order in which they are given jobs
    unseen: str = ""  # why there may be more
    unseen_hold_s: float = 0

    def open_to(self, repo: str, labels: frozenset[str]) -> list[Offer]:
        """Whatever their labels. `repo` is empty if unknown, and then no runner's scope rules it out."""
        pinned = self.policy.terms(repo, labels).hosts
        return [
            offer
            for offer in self.offers
            if (not repo or offer.scope in (repo, owner_of(repo)) if offer.scope else _may(offer, pinned))
        ]

    def serving(self, repo: str, labels: frozenset[str]) -> tuple[Offer, ...]:
        return tuple(offer for offer in self.open_to(repo, labels) if labels and labels <= offer.labels)

    def slots_for(self, repo: str, labels: frozenset[str]) -> int:
        single_use: Counter[str] = Counter()
        standing: Counter[str] = Counter()
        for offer in self.serving(repo, labels):
            lanes = [lane.slots for lane in offer.lanes if lane.labels & labels or repo in lane.repos]
            (standing if offer.scope else single_use)[offer.place] += min([offer.slots, *lanes])
        slots = (single_use | standing).total()  # on one host, both kinds share its slots
        return min(slots, self.policy.terms(repo, labels).max_per_repo or slots)


def is_for_others(labels: Iterable[str]) -> bool:
    """For GitHub's own runners, or for a service that sells them."""
    asked = frozenset(labels)
    return is_for_github(asked) or any(map(_RUNNER_SERVICE.match, asked))


def _may(offer: Offer, pinned: frozenset[str] | None) -> bool:
    return offer.slots > 0 and (pinned is None or offer.place in pinned)
