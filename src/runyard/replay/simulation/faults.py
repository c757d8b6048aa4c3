"""Things that go wrong in a world, drawn from a seed. Each ends by itself."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import TypeVarTuple

from runyard.core.calls import Call, Deregister, Register
from runyard.core.facts import Fact, ShutdownRequested
from runyard.core.fleet import Fleet, Outcome
from runyard.core.hosts import Pressure, Vitals
from runyard.core.reasons import Reason
from runyard.replay.api import Mishap
from runyard.replay.host import HEALTHY, Host
from runyard.replay.listener import Defect, Listener
from runyard.replay.simulation import quirks
from runyard.replay.simulation.fleets import NoHost, any_host
from runyard.replay.simulation.stalling import StallingWorld
from runyard.sandbox.model import JobSpec, Status

Args = TypeVarTuple("Args")

_SPANS_S = (0.2, 1.0, 5.0, 20.0, 60.0, 150.0, 250.0)
_MISHAPS = (
    Mishap(Reason.GITHUB_ERROR),
    Mishap(Reason.GITHUB_ERROR, takes_effect=True),
    Mishap(Reason.GITHUB_UNREACHABLE),
    Mishap(Reason.GITHUB_UNREACHABLE, hangs=True),
    Mishap(Reason.GITHUB_UNREACHABLE, takes_effect=True, hangs=True),
    Mishap(Reason.RATE_LIMITED),
    Mishap(Reason.BAD_CREDENTIAL),
    Mishap(Reason.MISSING_PERMISSION),
)


class Faults:
    def __init__(self, world: StallingWorld, random: Random, look: Callable[[], None]) -> None:
        """`look` is called just before and after each fault ends."""
        self.struck: Counter[str] = Counter()
        self.calm_at = world.now  # when the last fault so far is over, those of webhooks apart
        self._world = world
        self._random = random
        self._look = look
        self._crash_on_store = self._crash_on_write = False
        self._defect_rate = random.choice((0, 0.1))
        self._strangers = 0
        self._raging = True
        self._webhooks = world.github.outbox.job_events
        world.controller.observers.append(self._stored)
        world.on_join = self._infect
        for host in world.hosts.values():
            self._infect(host)

    def scatter(self, count: int, span_s: float) -> None:
        """A seed draws on only some kinds, so that a rare one is not always drowned by the rest."""
        random, clock = self._random, self._world.clock
        kinds = (
            self.crash_controller,
            self.crash_after_storing,
            self.crash_in_flight,
            self.shut_down,
            self.lock_journal,
            self.crash_agent,
            self.crash_runner,
            self.crash_standing_runner,
            self.break_standing_runner,
            self.reboot,
            self.partition,
            self.break_api,
            self.drain_quota,
            self.block_account,
            self.fill_disk,
            self.press_memory,
            self.lose_runner_program,
            self.keep_off_hours,
            self.hide_processes,
            self.hand_out_unseen,
            self.take_slot,
            self.add_stranger,
        )
        chosen = random.sample(kinds, random.randint(1, len(kinds)))
        if random.random() < 0.5:  # it can only strike the few seeds that have an idle runner
            clock.after(random.uniform(0, span_s / 2), self.hand_out_unseen)
        for _ in range(count):
            kind = random.choice(chosen)
            self.struck[kind.__name__] += 1
            clock.after(random.uniform(0, span_s), self._strike, kind)
        clock.after(span_s, self._stop)

    def ends(self, span_s: float, undo: Callable[[*Args], object], *args: *Args) -> None:
        self.disturb(span_s)
        clock = self._world.clock
        clock.after(span_s, self._look)
        clock.after(span_s, undo, *args)
        clock.after(span_s, self._world.connect)
        clock.after(span_s, self._look)

    def disturb(self, span_s: float) -> None:
        self.calm_at = max(self.calm_at, self._world.now + span_s)

    def crash_controller(self) -> None:
        if self._world.controller.fleet is not None:
            self._world.controller.crash()
            self._ends(self._world.start)

    def crash_after_storing(self) -> None:
        self._crash_on_store = True

    def crash_in_flight(self) -> None:
        self._crash_on_write = True

    def shut_down(self) -> None:
        self._world.controller.tell([ShutdownRequested()])
        self._ends(self.crash_controller)

    def lock_journal(self) -> None:
        self._world.controller.unwritable = True
        self._ends(self._world.controller.mend)

    def crash_agent(self, host: Host | None = None) -> None:
        host = host or self._host()
        if host.agent_up:
            host.stop_agent()
            self._ends(host.start_agent)

    def crash_runner(self) -> None:
        if listeners := list(self._host().listeners.values()):
            self._random.choice(listeners).crash()
            self.disturb(0)

    def crash_standing_runner(self) -> None:
        if runners := list(self._host().standing.runners.values()):
            self._random.choice(runners).crash()
            self.disturb(0)

    def break_standing_runner(self) -> None:
        if runners := list(self._host().standing.runners.values()):
            runner = self._random.choice(runners)
            runner.defect = Defect.DIES_AT_START
            runner.crash()
            self._ends(setattr, runner, "defect", None)

    def reboot(self) -> None:
        host = self._host()
        self.crash_agent(host)
        host.reboot()

    def partition(self, host: Host | None = None) -> None:
        link = (host or self._host()).link
        link.cut()
        self._ends(link.mend)

    def break_api(self) -> None:
        api, random = self._world.api, self._random
        mishap, rate = random.choice(_MISHAPS), random.choice((0.2, 1.0))

        def befall(_: Call) -> Mishap | None:
            return mishap if random.random() < rate else None

        api.mishap = befall
        self._ends(setattr, api, "mishap", None)

    def drain_quota(self) -> None:
        """Another program with the same credential spends nearly all of it, late in the hour."""
        world, span_s = self._world, self._random.choice(_SPANS_S)
        if limit := world.github.meter.limits.primary_per_hour:
            quota = world.api.quota
            if quota.resets_at < world.now + 1500:
                quota.used = max(quota.used, limit - self._random.choice((0, 5, 200)))
                self.disturb(max(span_s, quota.resets_at - world.now))

    def block_account(self) -> None:
        world = self._world
        if queued := [job for job in world.github.runs.jobs.values() if job.status is Status.QUEUED]:
            world.github.refuse(self._random.choice(queued), "Your account is locked.", world.now)

    def fill_disk(self) -> None:
        self._ail(replace(HEALTHY, free_disk_gb=0, usable_disk_gb=0))

    def press_memory(self) -> None:
        self._ail(replace(HEALTHY, pressure=Pressure.CRITICAL))

    def lose_runner_program(self) -> None:
        host = self._host()
        host.set_not_ready(Reason.RUNNER_INSTALL_FAILED)
        self._ends(host.set_not_ready, None)

    def keep_off_hours(self) -> None:
        host = self._host()
        host.set_off_hours(True)
        self._ends(host.set_off_hours, False)

    def hide_processes(self, host: Host | None = None) -> None:
        host = host or self._host()
        host.set_unreadable(True)
        self._ends(host.set_unreadable, False)

    def hand_out_unseen(self) -> None:
        """The next idle runner gets a job whose webhooks are lost, just as its host cannot say so."""
        world = self._world
        for host in world.hosts.values():
            for listener in host.listeners.values():
                if (idle := listener.registration) and idle.idle:
                    self._random.choice((self.partition, self.hide_processes))(host)
                    repo = next(each for each in world.github.repos.values() if idle.scope in each.scopes)
                    world.github.outbox.job_events = False
                    world.clock.after(10, setattr, world.github.outbox, "job_events", self._webhooks)
                    world.github.queue_run(repo, [JobSpec(labels=idle.labels, duration_s=100)], world.now)
                    return
        if self._raging:
            world.clock.after(7, self.hand_out_unseen)

    def take_slot(self) -> None:
        host = self._host()
        if host.claim_other(frozenset()):
            self._ends(host.release_other)

    def add_stranger(self) -> None:
        """Another fleet's runner, which takes a job or stays offline."""
        world, random = self._world, self._random
        self._strangers += 1
        scope = random.choice(random.choice(list(world.github.repos.values())).scopes)
        name, labels = f"ry-others-one-1-{self._strangers}", tuple(sorted(self._host().spec.labels))
        runner = world.github.registry.add(scope, name, labels, True, world.now)
        defect = random.choice((None, Defect.NEVER_LISTENS))
        world.strangers[name] = Listener(
            name, runner.id, world.github, world.clock, world.delays, lambda _: None, defect
        )

    def _host(self) -> Host:
        return any_host(self._world, self._random)

    def _ail(self, vitals: Vitals) -> None:
        host = self._host()
        host.set_vitals(vitals)
        self._ends(host.set_vitals, HEALTHY)

    def _ends(self, undo: Callable[[*Args], object], *args: *Args) -> None:
        self.ends(self._random.choice(_SPANS_S), undo, *args)

    def _strike(self, kind: Callable[[], None]) -> None:
        with suppress(NoHost):
            kind()

    def _infect(self, host: Host) -> None:
        host.next_defect = self._defect

    def _defect(self) -> Defect | None:
        if self._random.random() >= self._defect_rate:
            return None
        self.disturb(0)
        return self._random.choice(list(Defect))

    def _stored(self, _fleet: Fleet, _facts: list[Fact], outcome: Outcome) -> None:
        if self._crash_on_store and outcome.changes:
            self._crash_on_store = False
            self.crash_controller()
        elif self._crash_on_write and any(isinstance(call, Register | Deregister) for call in outcome.calls):
            self._crash_on_write = False
            self._world.clock.after(self._world.delays.api_s * self._random.random(), self.crash_controller)

    def _stop(self) -> None:
        self._raging = self._crash_on_store = self._crash_on_write = False
        self._defect_rate = 0
        quirks.calm(self._world.github.quirks)
        if self._world.github.quirks.version_retires_at:
            self._upgrade()

    def _upgrade(self) -> None:
        """The model has one version of the runner, so it is GitHub that relents."""
        github, now = self._world.github, self._world.now
        github.quirks.version_retires_at.clear()
        for runner in list(github.registry.by_id.values()):
            if runner.online and runner.silent_since is None and runner.job is None:
                github.lose(runner, now)
                github.hear(runner, now)
        self.disturb(0)
