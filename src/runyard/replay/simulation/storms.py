"""Things that go wrong in the cloud, or that last long enough to matter to an instance."""

import math
from collections.abc import Callable
from random import Random

from runyard.core.cloud import CloudCall, ReclaimWarned
from runyard.core.facts import Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.reasons import Reason
from runyard.replay.api import Mishap
from runyard.replay.controller import FLEET_ID
from runyard.replay.instance import ABANDONED_AFTER_S, Boot, Instance
from runyard.replay.simulation.faults import Faults
from runyard.replay.simulation.stalling import StallingWorld

_LONG_SPANS_S = (20.0, 150.0, 400.0, 700.0)
_MISHAPS = (
    Mishap(Reason.CLOUD_ERROR),
    Mishap(Reason.CLOUD_ERROR, takes_effect=True),
    Mishap(Reason.CLOUD_ERROR, hangs=True),
    Mishap(Reason.CLOUD_ERROR, takes_effect=True, hangs=True),
    Mishap(Reason.CLOUD_REFUSED),
)


class Storms:
    def __init__(self, world: StallingWorld, random: Random, faults: Faults) -> None:
        self.orphans: set[Instance] = set()
        self._world = world
        self._cloud = world.cloud
        self._weather = world.cloud.weather
        self._random = random
        self._faults = faults
        self._crash_on_call = False
        self._calm_at = world.now
        world.controller.observers.append(self._stored)

    def scatter(self, count: int, span_s: float) -> None:
        random = self._random
        self._calm_at = self._world.now + span_s
        kinds = (
            self.reclaim,
            self.lose_instance,
            self.cut_instance_off,
            self.run_out_of_spot,
            self.meet_quota,
            self.break_cloud,
            self.spoil_boots,
            self.crash_at_cloud_call,
            self.abandon,
            self.leave_orphan,
            self.add_strangers_instance,
        )
        chosen = (self.reclaim, *random.sample(kinds, random.randint(1, len(kinds))))
        for kind in random.choices(chosen, k=count):
            self._faults.struck[kind.__name__] += 1
            self._world.clock.after(random.uniform(0, span_s), kind)

    def reclaim(self) -> None:
        warned, signalled = (self._random.random() < 0.6 for _ in range(2))
        self._take(lambda instance: self._cloud.reclaim(instance, warned=warned, signalled=signalled))

    def lose_instance(self) -> None:
        self._take(self._cloud.end)

    def cut_instance_off(self) -> None:
        """From the controller, and not from GitHub."""

        def cut(instance: Instance) -> None:
            if instance.host is not None:
                instance.host.link.cut()
                self._ends(instance.host.link.mend)

        self._take(cut)

    def run_out_of_spot(self) -> None:
        self._for_a_while("spot_capacity", self._random.choice((0, 1)), math.inf)

    def meet_quota(self) -> None:
        self._for_a_while("quota", self._random.choice((0, 1, 2)), math.inf)

    def break_cloud(self) -> None:
        mishap, rate = self._random.choice(_MISHAPS), self._random.choice((0.3, 1.0))

        def befall(_: CloudCall) -> Mishap | None:
            return mishap if self._random.random() < rate else None

        self._for_a_while("mishap", befall, None)

    def spoil_boots(self) -> None:
        boots = self._random.choice(((Boot.FAILS,), (Boot.HANGS,), tuple(Boot)))
        self._for_a_while("next_boot", lambda: self._random.choice(boots), lambda: Boot.WORKS)

    def crash_at_cloud_call(self) -> None:
        self._crash_on_call = True

    def abandon(self) -> None:
        """The controller stays away, at times until idle instances have ended themselves."""
        world = self._world
        if world.controller.fleet is not None:
            world.controller.crash()
            self._faults.ends(self._random.choice((*_LONG_SPANS_S, 4 * ABANDONED_AFTER_S)), world.start)

    def leave_orphan(self) -> None:
        """As after a restore of the store from a backup."""
        for spec in self._world.controller.policy.pools[:1]:
            self.orphans.add(self._cloud.launch(FLEET_ID, spec))

    def add_strangers_instance(self) -> None:
        for spec in self._world.controller.policy.pools[:1]:
            self._world.tell([ReclaimWarned(self._cloud.add_stranger(spec.name).id)])

    def _take(self, strike: Callable[[Instance], None]) -> None:
        """Mostly an instance that has a job, so it may have to wait for one."""
        running = list(self._cloud.running.values())
        if self._random.random() < 0.9:
            running = [each for each in running if each.jobs]
        if running:
            strike(self._random.choice(running))
            self._faults.disturb(0)
        elif self._world.now + 20 < self._calm_at:
            self._world.clock.after(20, self._take, strike)

    def _for_a_while(self, name: str, value: object, usual: object) -> None:
        setattr(self._weather, name, value)
        self._ends(lambda: setattr(self._weather, name, usual))

    def _ends(self, undo: Callable[[], None]) -> None:
        self._faults.ends(self._random.choice(_LONG_SPANS_S), undo)

    def _stored(self, _fleet: Fleet, _facts: list[Fact], outcome: Outcome) -> None:
        """Before the call leaves, or while it is out."""
        if self._crash_on_call and outcome.cloud_calls and self._world.now < self._calm_at:
            self._crash_on_call = False
            if self._random.random() < 0.3:
                self._faults.crash_controller()
            else:
                after_s = self._world.delays.cloud_s * self._random.random()
                self._world.clock.after(after_s, self._faults.crash_controller)
