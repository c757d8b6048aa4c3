"""GitHub, EC2, hosts and the production controller on one virtual clock. One seed gives one history."""

import math
from collections.abc import Callable, Iterable
from random import Random

from runyard.core.facts import Fact
from runyard.core.hosts import HostSpec
from runyard.core.policy import Policy
from runyard.core.pools import PoolSpec
from runyard.core.standing import standing_key
from runyard.replay.api import Api
from runyard.replay.clock import Clock, Delays
from runyard.replay.cloud import Cloud
from runyard.replay.controller import Controller
from runyard.replay.host import Host
from runyard.replay.listener import Listener
from runyard.replay.standing import StandingRunner
from runyard.replay.views import event_view
from runyard.sandbox.model import Event, GitHub, Job, Limits, Message, Quirks, Runner

START_AT = 1_800_000_000.0


class World:
    """Add repos to `github`, give hosts any `standing.install` and `hook.settings`, then `start`."""

    controller_kind = Controller

    def __init__(
        self,
        policy: Policy,
        hosts: Iterable[HostSpec],
        *,
        webhooks: bool,
        seed: int = 0,
        delays: Delays | None = None,
        quirks: Quirks | None = None,
        limits: Limits | None = None,
        start_at: float = START_AT,
        keep_finished_runs: int | None = None,
    ) -> None:
        self.clock = Clock(start_at)
        self.delays = delays or Delays()
        self.github = GitHub(Random(seed), quirks, limits, keep_finished_runs)
        self.github.outbox.job_events = self.github.outbox.run_events = webhooks
        self._webhooks = webhooks
        self._watchers: list[Callable[[Event], None]] = []
        self.api = Api(self.github, self.clock, self.delays)
        self.hosts: dict[str, Host] = {}  # with each instance, from its boot to its end
        self.on_join: Callable[[Host], None] = lambda _: None
        self.cloud = Cloud(self)
        self.controller = self.controller_kind(
            policy, self.api, self.cloud, self.hosts, self.clock, self.delays
        )
        self.strangers: dict[str, Listener] = {}  # runners on machines that are not ours
        self.unmanaged: dict[str, StandingRunner] = {}  # likewise, by key
        for spec in hosts:
            self.join(spec)

    @property
    def now(self) -> float:
        return self.clock.now

    def pool(self, name: str) -> PoolSpec | None:
        return next((spec for spec in self.controller.policy.pools if spec.name == name), None)

    def join(self, spec: HostSpec) -> Host:
        host = self.hosts[spec.name] = Host(spec, self.github, self.clock, self.delays, self.controller.tell)
        self.on_join(host)
        if self.controller.fleet is not None:
            host.link.open()
        return host

    def part(self, host: Host) -> None:
        del self.hosts[host.spec.name]

    def tell(self, facts: list[Fact]) -> None:
        self.controller.tell(facts)

    def start(self) -> None:
        """Start the controller, or start it again after a crash."""
        self.controller.start()
        self.connect()

    def connect(self) -> None:
        """Each agent that can reach the controller does so."""
        for host in self.hosts.values():
            if host.agent_up and self.controller.fleet is not None:
                host.link.open()

    def watch(self, watcher: Callable[[Event], None]) -> None:
        """It is told of each event as GitHub sends it, with or without webhooks for the controller."""
        self.github.outbox.job_events = True
        self._watchers.append(watcher)

    def host_of(self, registration: Runner) -> str | None:
        key = standing_key(registration.scope.name.lower(), registration.name)
        for name, host in self.hosts.items():
            if registration.name in host.listeners or key in host.standing.runners:
                return name
        return None

    def listener(self, name: str) -> Listener | None:
        for host in self.hosts.values():
            if name in host.listeners:
                return host.listeners[name]
        return self.strangers.get(name)

    def standing(self, registration: Runner) -> StandingRunner | None:
        key = standing_key(registration.scope.name.lower(), registration.name)
        for host in self.hosts.values():
            if key in host.standing.runners:
                return host.standing.runners[key]
        return self.unmanaged.get(key)

    def add_unmanaged(self, scope: str, name: str, labels: tuple[str, ...]) -> StandingRunner:
        found = self.github.scope(scope)
        assert found is not None
        registration = self.github.register(found, name, labels, self.now, ephemeral=False)
        runner = StandingRunner(registration, self.github, self.clock, self.delays)
        self.unmanaged[runner.key] = runner
        runner.start()
        return runner

    def first_step_at(self, job: Job) -> float | None:
        """GitHub takes a job for started while the hook still holds it. This is when its wait ended."""
        return job.steps[1].started_at if job.steps else None

    def held_s(self, job: Job) -> float:
        """Once its hold is over."""
        return sum(host.hook.held_s.get(job.id, 0) for host in self.hosts.values())

    def run_for(self, span_s: float) -> None:
        clock, github, until = self.clock, self.github, self.clock.now + span_s
        while True:
            for message in github.take_messages():
                clock.after(self.delays.dispatch_s, self._deliver, message)
            for event in github.outbox.take():
                if self._webhooks:
                    clock.after(self.delays.webhook_s, self.controller.tell, [event_view(event)])
                for watcher in self._watchers:
                    watcher(event)
            deadline = github.next_deadline()
            if clock.tick(math.inf if deadline is None else deadline, until):
                continue
            if deadline is None or deadline > until:
                clock.now = until
                return
            clock.now = max(clock.now, deadline)
            github.advance(clock.now)

    def run_until(self, done: Callable[[], object], within_s: float, every_s: float = 1.0) -> bool:
        give_up_at = self.now + within_s
        while not done():
            if self.now >= give_up_at:
                return False
            self.run_for(every_s)
        return True

    def _deliver(self, message: Message) -> None:
        standing = None if message.runner.ephemeral else self.standing(message.runner)
        if listener := standing.listener if standing else self.listener(message.runner.name):
            listener.receive(message)
