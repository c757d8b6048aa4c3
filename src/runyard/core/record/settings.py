"""The policy, at the start and when it changes under a running fleet."""

from collections.abc import Mapping

from runyard.core.calls import ListRunners
from runyard.core.fleet import Fleet
from runyard.core.model import Stance
from runyard.core.policy import Policy
from runyard.core.reasons import Reason
from runyard.core.record import health, pairing, pools, repos, roles, standing
from runyard.core.rules import Mode
from runyard.core.timers import Alarm


def restore_marks(fleet: Fleet, marks: Mapping[str, float]) -> None:
    fleet.marks = dict(marks)
    for kind, *about in map(str.split, marks):
        if kind == "adopted":
            fleet.adopted_on.setdefault(about[0], set()).add(about[1])
            fleet.adopted.add(about[1])
        elif kind == "migrated":
            fleet.migrated.add(about[0])


def follow(fleet: Fleet, policy: Policy) -> None:
    before, fleet.policy = fleet.policy, policy
    _follow_scopes(fleet, before, policy)
    pools.follow(fleet)
    for name in policy.tier_order:
        if name not in fleet.pools:
            health.host_named(fleet, name)
    for name in before.tier_order:
        if host := fleet.hosts.get(name):
            health.unlist_if_unknown(fleet, host)
    health.sort_tiers(fleet)

    if policy.tiers.mode is Mode.OFF or policy.tier_order != before.tier_order:
        for key in [key for key in fleet.marks if key.split()[0] in health.TIER_MARKS]:
            fleet.mark(key, None)
        for host in fleet.hosts.values():
            host.stance = Stance()
    for runner in fleet.standing.values():
        standing.assess(fleet, runner)
        if runner.host and runner.labels is None and roles.is_watched(fleet, runner.scope):
            runner.registered = None
            fleet.want_read(ListRunners(runner.scope))
        # What was only observed must now be done, or the reverse, so each wish is decided anew.
        if policy.tiers.mode is not before.tiers.mode and runner.wanted is not None:
            runner.wanted = Reason.ADOPTED if runner.owner else None
    fleet.review.update(dict.fromkeys(fleet.runners))
    fleet.rematch = True


def _follow_scopes(fleet: Fleet, before: Policy, policy: Policy) -> None:
    for repo in [repo for repo in fleet.repos.values() if not policy.covers(repo.name)]:
        repos.drop_repo(fleet, repo)
    for name in sorted(policy.repos - fleet.repos.keys()):
        repos.add_repo(fleet, name)
    for repo in fleet.repos.values():
        repos.assess(fleet, repo)
    for owner in before.owners | before.orgs:
        fleet.timers.cancel((Alarm.REPOS, owner))
    for owner in sorted(policy.owners | policy.orgs):
        repos.open_budget(fleet, owner)
        fleet.timers.set((Alarm.REPOS, owner), fleet.now)
    for demand in fleet.jobs.values():
        if demand.scope != (scope := policy.scope_of(demand.job.repo)):
            pairing.rescope(fleet, demand, scope)
