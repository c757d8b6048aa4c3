"""What the user asked for, and the timings that the planner keeps to."""

from runyard.core.jobs import owner_of
from runyard.core.pools import PoolSpec, Reruns
from runyard.core.rules import Autoscale, Rule, Terms, Tiers
from runyard.core.values import value

_USUAL_TERMS = Terms()


@value
class Policy:
    repos: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()  # from `owner/*`: each of their repos is a scope of its own
    orgs: frozenset[str] = frozenset()  # one scope for all their repos
    allow_public: frozenset[str] = frozenset()
    tier_order: tuple[str, ...] = ()
    quota_per_owner: bool = False  # a GitHub App has one hourly quota for each installation
    content_limits: bool = False  # treat registrations as content creation: 80 a minute, 500 an hour
    warm_for_s: float = 3600
    tiers: Tiers = Tiers()
    autoscale: Autoscale = Autoscale()
    rules: tuple[Rule, ...] = ()
    pools: tuple[PoolSpec, ...] = ()
    reruns: Reruns = Reruns()

    def terms(self, repo: str, labels: frozenset[str]) -> Terms:
        selecting = [rule for rule in self.rules if rule.selects(repo, labels)] if self.rules else None
        return Terms.of(selecting) if selecting else _USUAL_TERMS

    def tier_of(self, name: str) -> int:
        """A host or pool that the order does not name comes after all those that it does."""
        return self.tier_order.index(name) if name in self.tier_order else len(self.tier_order)

    def scope_of(self, repo: str) -> str:
        owner = owner_of(repo)
        return owner if owner in self.orgs else repo

    def covers(self, repo: str) -> bool:
        owner = owner_of(repo)
        return repo in self.repos or owner in self.owners or owner in self.orgs
