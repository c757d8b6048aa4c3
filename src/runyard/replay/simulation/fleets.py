"""The hosts, runners and policy of a seed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from runyard.core.hosts import HostSpec, Lane
from runyard.core.policy import Policy
from runyard.core.pools import Growth, Market, PoolSpec, Reruns
from runyard.core.rules import Autoscale, Mode, Rule, Tiers
from runyard.replay.clock import Delays
from runyard.replay.cloud import Weather
from runyard.replay.hook import HookSettings
from runyard.replay.host import Host
from runyard.replay.simulation.stalling import StallingWorld
from runyard.replay.world import World
from runyard.sandbox.model import Limits

PRIVATE_REPOS = ("acme/app", "acme/lib", "solo/site")
PUBLIC_REPO = "solo/open"
POOLS = ("ec2", "big")
_ORG = "acme"
_HOSTS = ("one", "two", "three", "four", "five", "six", "seven", "eight")
_BASE = frozenset(("self-hosted", "linux", "x64"))
_LANES = (
    Lane("simulator", 1, labels=frozenset({"ios"})),
    Lane("lib", 1, repos=frozenset({"acme/lib"})),
    Lane("seconds", 1, runner_names=("*-2",)),
)
_COVERAGES = (  # repos, owners and organisations
    ((*PRIVATE_REPOS, PUBLIC_REPO), (), ()),
    ((), (_ORG, "solo"), ()),
    (("solo/site", PUBLIC_REPO), (), (_ORG,)),
)


class NoHost(Exception):
    """A fleet with pools alone has none while they are at zero."""


def any_host(world: World, random: Random) -> Host:
    if not world.hosts:
        raise NoHost
    return random.choice(list(world.hosts.values()))


def random_world(random: Random, seed: int, pooled: bool) -> StallingWorld:
    [size] = random.choices(range(1, len(_HOSTS) + 1), (6, 9, 5, 2, 1, 1, 1, 1))
    if pooled:
        size = random.choice((0, 0, 1, 1, 2))
    hosts = [_random_host(random, name) for name in _HOSTS[:size]]
    pools = POOLS[: random.choice((1, 1, 2))] if pooled else ()
    policy = random_policy(random, (*_HOSTS[:size], *pools))
    if pooled:
        reruns = Reruns(random.random() < 0.9, random.random() < 0.4, random.choice((1, 2, 3, 3, 3)))
        policy = replace(policy, pools=tuple(random_pool(random, name) for name in pools), reruns=reruns)
    delays = Delays(
        api_s=random.choice((0.05, 0.3, 1.5)),
        webhook_s=random.choice((0.1, 1, 6)),
        dispatch_s=random.choice((0.1, 2)),
        runner_start_s=random.choice((0.5, 5)),
        gather_s=random.choice((0, 0.2)),
        link_s=random.choice((0.001, 0.2)),
    )
    limits = Limits(random.choice((5000, 5000, None)), sends_retry_after=random.random() < 0.5)
    webhooks = random.random() < 0.7
    world = StallingWorld(policy, hosts, webhooks=webhooks, seed=seed, delays=delays, limits=limits)
    for name in (*PRIVATE_REPOS, PUBLIC_REPO):
        world.github.add_repo(name, private=name != PUBLIC_REPO, org=name.startswith(f"{_ORG}/"))
    for host in world.hosts.values():
        host.hook.settings = random_hook(random)
        host.standing.autonomy_s = random.choice((40, 180))
    if pooled:
        world.cloud.weather = _random_weather(random)
    share = random.choice((0, 0, 0, 0.5) if pooled else (0, 0.5, 0.5, 1))
    for scope in (*PRIVATE_REPOS, _ORG):
        if random.random() < (share / 4 if scope == _ORG else share):
            _install(world, random, scope)
    return world


def random_policy(random: Random, hosts: Sequence[str]) -> Policy:
    repos, owners, orgs = map(frozenset, random.choice(_COVERAGES))
    order = random.sample(hosts, len(hosts) - (random.random() < 0.15))
    rules = (
        Rule("urgent", labels=frozenset({"gpu"}), priority=5),
        Rule("kept", repos=frozenset({"solo/*"}), reserved_slots=1),
        Rule("modest", repos=frozenset({"acme/app"}), max_per_repo=2),
        Rule("pinned", repos=frozenset({"acme/lib"}), hosts=frozenset({random.choice(hosts)})),
    )
    autoscale = Autoscale(_random_mode(random), random.choice((2, 4, 12)), random.choice((0, 0.05)))
    return Policy(
        repos,
        owners,
        orgs,
        tier_order=tuple(order),
        quota_per_owner=random.random() < 0.2,
        warm_for_s=random.choice((60, 300)),
        tiers=_random_tiers(random),
        autoscale=autoscale,
        rules=tuple(rule for rule in rules if random.random() < 0.15),
    )


def random_pool(random: Random, name: str) -> PoolSpec:
    most = random.choice((1, 2, 2, 4))
    return PoolSpec(
        name,
        _BASE | random_labels(random, 0.8),
        slots=random.choice((1, 2, 2, 6)),
        min=int(random.random() < 0.15),
        max=most,
        market=random.choice(list(Market)),
        monthly_budget_usd=random.choice((0.05, 0.3)) if random.random() < 0.2 else None,
        hourly_usd=1,
        growth=random.choice((Growth.DEFAULT, Growth.DEFAULT, Growth.CLASSIC)),
        idle_s=random.choice((None, 0, 20, 100)),
        burst_idle_s=random.choice((None, 0, 20)),
        boot_deadline_s=random.choice((150, 300)),
        warm=random.random() < 0.6,
    )


def _random_weather(random: Random) -> Weather:
    return Weather(
        {name: random.choice((3, 20, 45, 120)) for name in POOLS},
        spot_usd=random.choice((None, 0.4)),
        list_lag_s=random.choice((0, 5, 60, 200)),
        unknown_for_s=random.choice((0, 5, 200)),
    )


def random_hook(random: Random) -> HookSettings:
    return HookSettings(_random_mode(random), random.choice((30, 600, math.inf)))


def random_labels(random: Random, share: float) -> frozenset[str]:
    return frozenset(label for label in ("gpu", "ios") if random.random() < share)


def _random_mode(random: Random) -> Mode:
    return random.choice((Mode.OFF, Mode.OBSERVE, Mode.ENFORCE, Mode.ENFORCE, Mode.ENFORCE))


def _random_tiers(random: Random) -> Tiers:
    """The usual timers are too slow to go round while the faults last, so most seeds have quicker ones."""
    usual, scale = Tiers(), random.choice((0.03, 0.1, 0.1, 1))
    return Tiers(
        _random_mode(random),
        frozenset(repo for repo in PRIVATE_REPOS if random.random() < 0.15),
        frozenset(repo for repo in PRIVATE_REPOS if random.random() < 0.15),
        random.random() < 0.8,
        **{name: getattr(usual, name) * scale for name in Tiers.__annotations__ if name.endswith("_s")},
    )


def _random_host(random: Random, name: str) -> HostSpec:
    return HostSpec(
        name,
        random.choice((1, 1, 2, 2, 3, 5)),
        "linux",
        "x64",
        _BASE | random_labels(random, 0.8),
        tuple(lane for lane in _LANES if random.random() < 0.35),
        warm=random.random() < 0.6,
        min_free_disk_gb=10,
    )


def _install(world: World, random: Random, scope: str) -> None:
    adopted = random.random() < 0.7
    for host in world.hosts.values():
        for _ in range(random.choice((0, 1, 1, 2))):
            host.standing.install(scope, labels=random_labels(random, 0.7), adopted=adopted)
    if random.random() < 0.2:
        world.add_unmanaged(scope, "elsewhere", tuple(sorted(_BASE | random_labels(random, 0.5))))
