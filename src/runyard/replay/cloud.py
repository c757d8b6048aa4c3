"""A modelled EC2. It is kind until its `weather` is changed, or it is told to take an instance away."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, assert_never

from runyard.core.cloud import (
    CloudCall,
    CloudFact,
    CloudFailed,
    EndInstance,
    InstanceEnded,
    InstancesListed,
    InstancesStarted,
    ListInstances,
    ReclaimWarned,
    Rented,
    StartInstances,
)
from runyard.core.facts import Fact
from runyard.core.hosts import HostSpec
from runyard.core.pools import PoolSpec
from runyard.core.reasons import Problem, Reason
from runyard.core.rental import ASSUMED_BOOT_S
from runyard.replay.api import Mishap, Reply
from runyard.replay.clock import Clock, Delays
from runyard.replay.host import Host
from runyard.replay.instance import Boot, Ender, Instance

WARNING_S = 120.0
ENDED_LISTED_S = 3600.0
LONGEST_TOKEN = 64


@dataclass(slots=True)
class Weather:
    """Read at each use, so a field may be changed at any time."""

    boot_s: dict[str, float] = field(default_factory=dict)  # by pool, where it is not the usual
    next_boot: Callable[[], Boot] = lambda: Boot.WORKS
    spot_capacity: float = math.inf  # spot instances that we can have at once
    quota: float = math.inf  # likewise, of both markets
    spot_usd: float | None = None  # an hour. The cloud gives no price for an on-demand instance
    list_lag_s: float = 0  # the list shows launches and ends this late
    unknown_for_s: float = 0  # an instance this young cannot be ended: its id is not found
    mishap: Callable[[CloudCall], Mishap | None] | None = None


class Surroundings(Protocol):
    clock: Clock
    delays: Delays

    def pool(self, name: str) -> PoolSpec | None: ...
    def join(self, spec: HostSpec) -> Host: ...
    def part(self, host: Host) -> None: ...
    def tell(self, facts: list[Fact]) -> None: ...


class Cloud:
    def __init__(self, world: Surroundings) -> None:
        self.weather = Weather()
        self.instances: dict[str, Instance] = {}  # all that there have been, the oldest first
        self.running: dict[str, Instance] = {}  # those of them that have not ended
        self.launches: dict[str, InstancesStarted] = {}  # by token
        self.boot_logs: set[str] = set()  # the instances whose log was kept
        self.before_end: list[Callable[[Instance, Ender], None]] = []
        self.peak = 0
        self._world = world
        self._clock = world.clock
        self._listed: dict[str, Instance] = {}

    def send(self, call: CloudCall, reply: Reply) -> None:
        delay_s = self._world.delays.cloud_s / 2
        self._clock.after(delay_s, self._arrive, call, reply, delay_s)

    def launch(self, fleet_id: str, spec: PoolSpec, spot: bool = True) -> Instance:
        """Called from outside, it makes an orphan, or with another fleet's id a stranger."""
        weather, name = self.weather, f"i-{len(self.instances) + 1:017x}"
        price_usd = weather.spot_usd if spot else None
        rented = Rented(name, spec.name, self._clock.now, spot, "m6a.4xlarge", price_usd)
        instance = Instance(rented, fleet_id, spec, self._clock)
        self.instances[name] = self.running[name] = self._listed[name] = instance
        self.peak = max(self.peak, len(self.running))
        boot_s = weather.boot_s.get(spec.name, ASSUMED_BOOT_S)
        self._clock.after(boot_s, self._boot, instance, weather.next_boot())
        return instance

    def add_stranger(self, pool: str) -> Instance:
        """Another fleet's, in a pool of the same name. It reports to its own controller."""
        rented = Rented(f"i-f{len(self.instances):016x}", pool, self._clock.now, spot=True)
        stranger = Instance(rented, "strangers", PoolSpec(pool, frozenset()), self._clock)
        self.instances[stranger.id] = self._listed[stranger.id] = stranger
        return stranger

    def reclaim(self, instance: Instance, *, warned: bool = True, signalled: bool = False) -> None:
        """A warning comes two minutes ahead. `signalled`, the machine shuts down; otherwise it just stops."""
        if warned and instance.ended_at is None and instance.warned_at is None:
            instance.warned_at = self._clock.now
            self._clock.after(self._world.delays.webhook_s, self._warn, instance)
        self._clock.after(WARNING_S if warned else 0, self.end, instance, Ender.RECLAIM, signalled)

    def end(self, instance: Instance, by: Ender = Ender.OUTSIDER, signalled: bool = False) -> None:
        if instance.ended_at is not None:
            return
        for watcher in self.before_end:
            watcher(instance, by)
        instance.ended_at, instance.ended_by = self._clock.now, by
        instance.killed = [job for job in instance.jobs if job.ended_at is None]
        self.running.pop(instance.id, None)
        if instance.host is not None:
            instance.host.power_off(signalled)
            self._world.part(instance.host)

    def _warn(self, instance: Instance) -> None:
        """The event comes once. The agent repeats it for as long as it lives."""
        if instance.ended_at is None:
            self._world.tell([ReclaimWarned(instance.id)])
            self._clock.after(self._world.delays.agent_report_s, self._warn_again, instance)

    def _warn_again(self, instance: Instance) -> None:
        if (host := instance.host) and host.link.is_open and not host.link.is_cut:
            self._warn(instance)
        elif instance.ended_at is None:
            self._clock.after(self._world.delays.agent_report_s, self._warn_again, instance)

    def _boot(self, instance: Instance, boot: Boot) -> None:
        if instance.ended_at is not None or boot is Boot.HANGS:
            return
        if boot is Boot.FAILS:
            self.end(instance, Ender.FAILED_BOOT)
            return
        instance.host = self._world.join(instance.spec.host_spec(instance.id))
        instance.watch_for_controller(lambda: self.end(instance, Ender.ITSELF, signalled=True))

    def _arrive(self, call: CloudCall, reply: Reply, delay_s: float) -> None:
        mishap = self.weather.mishap(call) if self.weather.mishap else None
        if mishap is None:
            answer = self._answer(call)
        else:
            if mishap.takes_effect:
                self._answer(call)
            answer = CloudFailed(call, Problem(mishap.reason))
            if mishap.hangs:
                delay_s = self._world.delays.api_timeout_s - delay_s
        told: list[Fact] = [answer]
        self._clock.after(delay_s, reply, told)

    def _answer(self, call: CloudCall) -> CloudFact:
        match call:
            case StartInstances():
                return self._start(call)
            case EndInstance():
                return self._terminate(call)
            case ListInstances():
                return self._list(call)
            case _:
                assert_never(call)

    def _start(self, call: StartInstances) -> CloudFact:
        if first := self.launches.get(call.token):
            return first if first.call == call else _refused(call, "IdempotentParameterMismatch")
        spec, weather = self._world.pool(call.pool), self.weather
        if spec is None:
            return _refused(call, "InvalidLaunchTemplateName.NotFoundException")
        if len(call.token) > LONGEST_TOKEN or not call.token.isascii() or call.count < 1:
            return _refused(call, "InvalidParameterValue")
        spot = sum(each.rented.spot for each in self.running.values())
        room, reason = min(
            (weather.quota - len(self.running), Reason.CLOUD_QUOTA),
            (weather.spot_capacity - spot if call.spot else math.inf, Reason.NO_CAPACITY),
        )
        count = int(max(0, min(call.count, room)))
        started = tuple(self.launch(call.fleet_id, spec, call.spot).rented for _ in range(count))
        self.launches[call.token] = InstancesStarted(
            call, started, Problem(reason) if count < call.count else None
        )
        return self.launches[call.token]

    def _terminate(self, call: EndInstance) -> CloudFact:
        instance = self.instances.get(call.instance_id)
        if instance is None or self._clock.now < instance.rented.launched_at + self.weather.unknown_for_s:
            return CloudFailed(call, Problem(Reason.CLOUD_ERROR, "InvalidInstanceID.NotFound"))
        if call.keep_boot_log:
            self.boot_logs.add(instance.id)
        self.end(instance, Ender.CONTROLLER, signalled=True)
        return InstanceEnded(call)

    def _list(self, call: ListInstances) -> InstancesListed:
        as_of, listed = self._clock.now - self.weather.list_lag_s, []
        for instance in list(self._listed.values()):
            ended_at = math.inf if instance.ended_at is None else instance.ended_at
            if as_of > ended_at + ENDED_LISTED_S:
                del self._listed[instance.id]
            elif instance.fleet_id == call.fleet_id and instance.rented.launched_at <= as_of:
                rented, reclaimed = instance.rented, instance.ended_by is Ender.RECLAIM
                listed.append(
                    replace(rented, ended=True, reclaimed=reclaimed) if ended_at <= as_of else rented
                )
        return InstancesListed(call, tuple(listed))


def _refused(call: CloudCall, code: str) -> CloudFailed:
    return CloudFailed(call, Problem(Reason.CLOUD_REFUSED, code))
