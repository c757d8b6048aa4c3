"""People who drain, resume, add, remove, migrate and reconfigure, by command or on the machine itself."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random

from runyard.core.commands import (
    AddRunner,
    Command,
    DrainHost,
    Migrate,
    RemoveHost,
    ResumeHost,
    RetireInstance,
    SleepPool,
    TendRunner,
    WakePool,
)
from runyard.core.facts import Commanded, PolicyChanged
from runyard.core.policy import Policy
from runyard.core.pools import PoolSpec
from runyard.core.standing import Drain, Errand
from runyard.core.tending import OPERATOR, Marker
from runyard.replay.simulation import fleets
from runyard.replay.standing import StandingRunner
from runyard.replay.world import World

_SPANS_S = (0.1, 3.0, 30.0, 200.0)

Remark = Callable[[StandingRunner, Marker | None], None]


class Operators:
    def __init__(self, world: World, random: Random, remark: Remark) -> None:
        """`remark` changes a marker by hand."""
        self.done: Counter[str] = Counter()
        self._world = world
        self._random = random
        self._remark = remark
        self._numbers = count()
        self._tiers = [*world.hosts, *(pool.name for pool in world.controller.policy.pools)]

    def scatter(self, count: int, span_s: float) -> None:
        kinds = (
            self.drain_host,
            self.remove_host,
            self.drain_runner,
            self.drain_by_hand,
            self.resume_by_hand,
            self.add_runner,
            self.remove_runner,
            self.migrate,
            self.change_policy,
            self.change_admission,
        )
        self._scatter(kinds, count, span_s)

    def scatter_over_pools(self, count: int, span_s: float) -> None:
        kinds = (self.wake_pool, self.sleep_pool, self.retire_instance, self.change_pool, self.remove_pool)
        self._scatter(kinds, count, span_s)

    def wake_pool(self) -> None:
        self._command(WakePool(self._random.choice(("", *fleets.POOLS)), self._random.choice((1, 2, 3))))

    def sleep_pool(self) -> None:
        self._command(SleepPool(self._random.choice(("", *fleets.POOLS)), self._random.random() < 0.3))

    def retire_instance(self) -> None:
        if names := list(self._world.cloud.instances):
            self._command(RetireInstance(self._random.choice(names[-3:]), self._random.random() < 0.3))

    def change_pool(self) -> None:
        """Or add one."""
        self._put_pool(fleets.random_pool(self._random, self._random.choice(fleets.POOLS)))

    def remove_pool(self) -> None:
        policy = self._world.controller.policy
        for pool in policy.pools[-1:]:
            self._reconfigure(replace(policy, pools=policy.pools[:-1]))
            self._maybe_later(partial(self._put_pool, pool))

    def drain_host(self) -> None:
        host = self._host()
        self._command(DrainHost(host))
        self._maybe_later(partial(self._command, ResumeHost(host)))

    def remove_host(self) -> None:
        """Its agent goes on, so it joins again with its next report."""
        self._command(RemoveHost(self._host()))

    def drain_runner(self) -> None:
        for runner in self._a_runner():
            self._command(TendRunner(runner.key, Errand.DRAIN))
            self._maybe_later(partial(self._command, TendRunner(runner.key, Errand.RESUME)))

    def drain_by_hand(self) -> None:
        owner = self._random.choice((OPERATOR, OPERATOR, "another-program"))
        for runner in self._a_runner():
            self._remark(runner, Marker(Drain.DRAINING, int(self._world.now), owner))
            self._maybe_later(partial(self._remark, runner, None))

    def resume_by_hand(self) -> None:
        """Whoever drained it."""
        for runner in self._a_runner():
            self._remark(runner, None)

    def add_runner(self) -> None:
        random = self._random
        scope, host = random.choice(fleets.PRIVATE_REPOS), random.choice(("", self._host()))
        self._command(AddRunner(scope, host, labels=fleets.random_labels(random, 0.5)))

    def remove_runner(self) -> None:
        for runner in self._a_runner():
            self._command(TendRunner(runner.key, Errand.REMOVE))

    def migrate(self) -> None:
        for runner in self._a_runner():
            self._command(Migrate(runner.scope))
            self._maybe_later(partial(self._command, Migrate(runner.scope, undo=True)), 0.3)

    def change_policy(self) -> None:
        controller, random = self._world.controller, self._random
        drawn = fleets.random_policy(random, self._tiers)
        names = random.choice(
            (("tiers",), ("tier_order",), ("autoscale",), ("rules",), ("repos", "owners", "orgs"))
        )
        self._reconfigure(replace(controller.policy, **{name: getattr(drawn, name) for name in names}))

    def change_admission(self) -> None:
        self._world.hosts[self._host()].hook.settings = fleets.random_hook(self._random)

    def _scatter(self, kinds: tuple[Callable[[], None], ...], count: int, span_s: float) -> None:
        random = self._random
        for kind in random.choices(random.sample(kinds, random.randint(1, len(kinds))), k=count):
            self.done[kind.__name__] += 1
            self._world.clock.after(random.uniform(0, span_s), self._act, kind)

    def _act(self, kind: Callable[[], None]) -> None:
        with suppress(fleets.NoHost):
            kind()

    def _put_pool(self, pool: PoolSpec) -> None:
        policy = self._world.controller.policy
        pools = {each.name: each for each in (*policy.pools, pool)}
        self._reconfigure(replace(policy, pools=tuple(pools.values())))

    def _reconfigure(self, policy: Policy) -> None:
        self._world.controller.policy = policy
        self._world.tell([PolicyChanged(policy)])

    def _host(self) -> str:
        return fleets.any_host(self._world, self._random).spec.name

    def _a_runner(self) -> list[StandingRunner]:
        runners = [runner for host in self._world.hosts.values() for runner in host.standing.runners.values()]
        return self._random.sample(runners, min(1, len(runners)))

    def _command(self, command: Command) -> None:
        self._world.controller.tell([Commanded(next(self._numbers), command)])

    def _maybe_later(self, undo: Callable[[], None], share: float = 0.8) -> None:
        if self._random.random() < share:
            self._world.clock.after(self._random.choice(_SPANS_S), undo)
