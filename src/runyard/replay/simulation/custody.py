"""The promises about standing runners: whose drain it is, what is added or removed, and what is stored."""

from collections import Counter

from runyard.core.calls import Deregister
from runyard.core.commands import AddRunner, Command, TendRunner
from runyard.core.facts import AdmissionsStored, Commanded, Fact, HostReported
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import Decision, RunnerEvent
from runyard.core.jobs import owner_of
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.core.standing import LAPSING, OURS, Activity, Errand, StandingOrders, standing_key
from runyard.core.tending import Marker
from runyard.replay.host import Host
from runyard.replay.simulation.broken import require
from runyard.replay.standing import StandingRunner
from runyard.replay.world import World

_LAPSES_WITHIN_S = 15.0  # after the agent's own wait


class Custody:
    """It hears all that operators do, so whatever else happens to a runner is our doing."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._kept: dict[StandingRunner, str] = {}  # drained by somebody else, and by whom
        self._may_resume: Counter[str] = Counter()
        self._may_remove: set[str] = set()
        self._may_add: set[str] = set()  # scopes
        self._unanswered: dict[int, tuple[Command, int]] = {}  # and the epoch that was asked
        self._spooled: dict[str, set[str]] = {name: set() for name in world.hosts}  # by own host
        self._stored: set[str] = set()
        self._in_touch_at = dict.fromkeys(world.hosts, world.now)

    def remark(self, runner: StandingRunner, marker: Marker | None) -> None:
        self._check_marker(runner)
        self._kept.pop(runner, None)
        runner.mark(marker)
        self._check_marker(runner)

    def check(self, fleet: Fleet, facts: list[Fact], outcome: Outcome) -> None:
        for fact in facts:
            if type(fact) is HostReported:
                if fact.report.spec.name in self._spooled:
                    self._check_host(self._world.hosts[fact.report.spec.name])
            elif type(fact) is AdmissionsStored:
                self._stored |= fact.ids
            elif type(fact) is Commanded:
                self._hear(fact, fleet.epoch)
        for number in outcome.replies:
            require(self._unanswered.pop(number, None), "a command was answered twice", number)
        for entry in outcome.history:
            if type(entry) is Decision and entry.action in ("autoscale-add", "autoscale-remove"):
                self._check_scaling(fleet, entry)
            elif type(entry) is RunnerEvent and entry.reason is Reason.OVERFLOW and entry.detail == "drain":
                self._check_stand_in(fleet, entry)
        for call in outcome.calls:
            if type(call) is Deregister and call.reason is Reason.REMOVING:
                key = standing_key(call.scope, call.name)
                require(key in self._may_remove, "4: a runner was removed unasked", call)
        for desired in outcome.orders.values():
            if desired.standing is not None:
                self._check_orders(desired.standing)

    def patrol(self) -> None:
        """Hosts go on with the controller gone."""
        now = self._world.now
        for name in self._spooled:
            self._check_host(host := self._world.hosts[name])
            if host.link.is_open or not host.agent_up:
                self._in_touch_at[name] = now
            elif now > self._in_touch_at[name] + host.standing.autonomy_s + _LAPSES_WITHIN_S:
                for key, runner in host.standing.runners.items():
                    require(
                        not runner.marker or runner.marker.owner != LAPSING, "6: a drain did not lapse", key
                    )

    def leaks(self) -> list[str]:
        """With tiers not enforced, a runner that nobody asked us to stop must be online."""
        world, fleet = self._world, self._world.controller.fleet
        if fleet is None:
            return []
        left = [f"no reply: {each}" for each, epoch in self._unanswered.values() if epoch == fleet.epoch]
        for name, host in world.hosts.items():
            for key, runner in host.standing.runners.items():
                asked = {f"drain {name}", f"migrated {runner.scope}"} & world.controller.journal.timers.keys()
                free = not asked and runner not in self._kept and not runner.registration.gone
                may_rest = runner.marker is not None and fleet.policy.tiers.mode is Mode.ENFORCE
                if free and not may_rest and runner.doing is Activity.STOPPED:
                    left.append(f"still stopped: {key}")
        return left

    def _hear(self, fact: Commanded, epoch: int) -> None:
        self._unanswered[fact.id] = fact.command, epoch
        match fact.command:
            case TendRunner(key, Errand.RESUME):
                self._may_resume[key] += 1
            case TendRunner(key, Errand.REMOVE):
                self._may_remove.add(key)
            case AddRunner(scope):
                self._may_add.add(scope)

    def _check_host(self, host: Host) -> None:
        name, hook = host.spec.name, host.hook
        for runner in host.standing.runners.values():
            self._check_marker(runner)
        forgotten = self._spooled[name] - hook.spool.keys()
        require(forgotten <= self._stored, "6: a host forgot an admission that was not stored", forgotten)
        self._spooled[name] = set(hook.spool)

    def _check_marker(self, runner: StandingRunner) -> None:
        marker, before = runner.marker, self._kept.get(runner)
        if marker is not None and marker.owner not in OURS:
            self._kept[runner] = marker.owner
        elif before is not None:
            require(
                self._may_resume[runner.key] > 0, "4: somebody else's drain was lifted", runner.key, before
            )
            self._may_resume[runner.key] -= 1
            del self._kept[runner]

    def _check_orders(self, orders: StandingOrders) -> None:
        touched = {*orders.drains, *(task.key for task in orders.tasks)}
        require(touched.isdisjoint(self._world.unmanaged), "4: not our runner", touched)
        for task in orders.tasks:
            if task.errand is Errand.ADD:
                require(task.scope in self._may_add, "4: a runner was added unasked", task)
            elif task.errand is Errand.REMOVE:
                require(task.key in self._may_remove, "4: a runner was removed unasked", task)

    def _check_scaling(self, fleet: Fleet, decision: Decision) -> None:
        require(fleet.policy.autoscale.mode is Mode.ENFORCE, "4: the autoscaler acted unasked", decision)
        if decision.action == "autoscale-add":
            self._may_add.add(decision.scope)
        else:
            self._may_remove.add(standing_key(decision.scope, decision.runner))

    def _check_stand_in(self, fleet: Fleet, drain: RunnerEvent) -> None:
        """To drain a floor runner, or one that nothing can stand in for, strands jobs and moves none."""
        world, scope = self._world, drain.scope
        runner = world.hosts[drain.host].standing.runners.get(standing_key(scope, drain.runner))
        if runner is None:
            return
        own = {each.registration for each in world.hosts[drain.host].standing.runners.values()}
        others = [each.offers for each in runner.registration.scope.runners.values() if each not in own]
        # The controller may not have heard yet that one of these has gone.
        others += [
            each.labels
            for each in fleet.standing_in[scope].values()
            if each.labels and each.host_name != drain.host
        ]
        if not runner.adopted or {scope, owner_of(scope)} & fleet.migrated:
            others += [host.spec.labels for name, host in world.hosts.items() if name != drain.host]
            others += [pool.labels for pool in fleet.policy.pools]
        covered = any(runner.registration.offers <= labels for labels in others)
        require(
            covered and scope not in fleet.policy.tiers.floor_repos, "3: a sole runner was drained", drain
        )
