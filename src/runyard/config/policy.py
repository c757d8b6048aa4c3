"""From the checked tables to the core's `Policy`."""

from collections.abc import Iterator
from typing import Any

from runyard.config.messages import dotted
from runyard.config.pool_tables import pool_spec
from runyard.config.schema import ConfigFile
from runyard.core.jobs import owner_of
from runyard.core.policy import Policy
from runyard.core.pools import Reruns
from runyard.core.rules import Autoscale, Rule, Tiers


def rule_errors(rules: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, rule in rules.items():
        if isinstance(rule, dict) and not (rule.get("repos") or rule.get("labels")):
            yield dotted(("rules", name)), "selects no jobs; give it repos or labels"


def policy_of(config: ConfigFile, extra_repos: list[str]) -> Policy:
    github = config.github
    named = {*github.repos, *extra_repos}
    wildcards = {repo for repo in named if repo.endswith("/*")}
    return Policy(
        repos=frozenset(named - wildcards),
        owners=frozenset(map(owner_of, wildcards)),
        orgs=frozenset(github.orgs),
        allow_public=frozenset(github.allow_public),
        tier_order=tuple(config.tiers.order),
        quota_per_owner=github.app is not None,
        content_limits=github.content_limits,
        tiers=Tiers(**_frozen(config.tiers.model_dump(exclude={"order"}))),
        autoscale=Autoscale(**config.autoscale.model_dump()),
        rules=tuple(Rule(name, **_frozen(rule.model_dump())) for name, rule in config.rules.items()),
        pools=tuple(pool_spec(name, pool) for name, pool in config.pools.items()),
        reruns=Reruns(**config.reruns.model_dump()),
    )


def _frozen(table: dict[str, Any]) -> dict[str, Any]:
    return {key: frozenset(value) if isinstance(value, list) else value for key, value in table.items()}
