"""The promises about instances, held against the modelled cloud."""

from collections import Counter
from collections.abc import Collection

from runyard.core.cloud import EndInstance, InstancesStarted, StartInstances
from runyard.core.commands import RetireInstance, SleepPool
from runyard.core.facts import Commanded, Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.pools import PoolSpec, is_instance_id
from runyard.replay.controller import FLEET_ID
from runyard.replay.instance import LEAST_BILLED_S, Ender, Instance
from runyard.replay.simulation.broken import require
from runyard.replay.world import World

LAUNCH_FORGOTTEN_AFTER_S = 600.0  # one that never got an answer
_PASSING_MARKS = ("launch", "killed", "judged", "posted")


class Rentals:
    def __init__(self, world: World, orphans: Collection[Instance]) -> None:
        """`orphans` are the fleet's instances that it did not launch."""
        self.forced: set[str] = set()  # instances whose jobs an operator has said to kill
        self._world = world
        self._cloud = world.cloud
        self._orphans = orphans
        self._asked: dict[str, StartInstances] = {}  # by token
        self._unanswered: dict[str, tuple[str, float]] = {}  # by pool: a token, and when it was first sent
        self._cloud.before_end.append(self._check_end)

    def check(self, fleet: Fleet, facts: list[Fact], outcome: Outcome) -> None:
        for fact in facts:
            if type(fact) is InstancesStarted:
                self._unanswered.pop(fact.call.pool, None)
            elif type(fact) is Commanded:
                self._hear(fleet, fact)
        for call in outcome.cloud_calls:
            if type(call) is StartInstances:
                self._check_launch(fleet, call)
            elif type(call) is EndInstance:
                ours = self._cloud.instances[call.instance_id].fleet_id == FLEET_ID
                require(ours, "4: not our instance", call)

    def leaks(self) -> list[str]:
        world, running = self._world, self._cloud.running
        spare = Counter(each.spec.name for each in running.values())
        spare.subtract({pool.name: pool.min for pool in world.controller.policy.pools})
        left = [f"instances of {pool}: {count}" for pool, count in spare.items() if count > 0]
        left += [f"not booted: {name}" for name, each in running.items() if each.host is None]
        for key in world.controller.journal.timers:
            kind, subject, *_ = key.split()
            if kind in _PASSING_MARKS or (is_instance_id(subject) and subject not in running):
                left.append(f"a stray mark: {key}")
        return left

    def _hear(self, fleet: Fleet, fact: Commanded) -> None:
        match fact.command:
            case RetireInstance(name, force=True):
                self.forced.add(name)
            case SleepPool(pool, force=True):
                named = (self._cloud.instances[name] for name in (*self._cloud.running, *fleet.instances))
                self.forced.update(each.id for each in named if pool in ("", each.spec.name))

    def _check_launch(self, fleet: Fleet, call: StartInstances) -> None:
        now, marks = self._world.now, self._world.controller.journal.timers
        stored = any(key.startswith(f"launch pool/{call.pool} {call.token} ") for key in marks)
        require(stored, "6: launching with no stored intent", call)
        if call.token in self._asked:
            require(call == self._asked[call.token], "6: a token was used for another request", call)
            return
        if before := self._unanswered.get(call.pool):
            require(
                now >= before[1] + LAUNCH_FORGOTTEN_AFTER_S, "6: two launches for one intent", call, before
            )
        self._asked[call.token], self._unanswered[call.pool] = call, (call.token, now)
        require(marks.get(f"paused pool/{call.pool}", 0) <= now, "pools: a launch while paused", call)
        spec = next((each for each in fleet.policy.pools if each.name == call.pool), None)
        require(spec, "pools: a launch for a pool that has been removed", call)
        assert spec is not None
        self._check_limits(spec, call)

    def _check_limits(self, spec: PoolSpec, call: StartInstances) -> None:
        ours = [
            each
            for each in self._cloud.instances.values()
            if (each.fleet_id, each.spec.name) == (FLEET_ID, spec.name) and each not in self._orphans
        ]
        live = sum(each.ended_at is None and each.warned_at is None for each in ours)
        require(live + call.count <= spec.max, "2: more instances than max", call, live)
        if spec.monthly_budget_usd is not None:
            # The least charge of one that ended young is known only once its end is.
            known_s = {each: max(0, each.billed_s(0, self._world.now) - LEAST_BILLED_S) for each in ours}
            spent_usd = (
                sum((each.rented.hourly_usd or spec.hourly_usd) * known_s[each] for each in ours) / 3600
            )
            require(spent_usd < spec.monthly_budget_usd, "pools: a launch over budget", call, spent_usd)

    def _check_end(self, instance: Instance, by: Ender) -> None:
        if by is not Ender.CONTROLLER or instance.host is None or instance.id in self.forced:
            return
        require(not instance.jobs, "1: an instance was ended with a Worker", instance.id)
        for name, listener in instance.host.listeners.items():
            live = listener.alive and listener.registration and not listener.registration.gone
            require(not live, "1: an instance was ended with a runner that could get a job", name)
