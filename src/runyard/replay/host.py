"""A modelled machine. Its agent runs the production `reconcile` and `tend`."""

from collections.abc import Callable
from dataclasses import replace
from typing import assert_never

from runyard.core.facts import Fact, HostLost, HostReported
from runyard.core.hosts import (
    JOBLESS,
    Desired,
    HostReport,
    HostSpec,
    Phase,
    Pressure,
    RunnerOrder,
    RunnerReport,
    Vitals,
    is_under_floor,
)
from runyard.core.reasons import Problem, Reason
from runyard.core.reconcile import Chore, Clean, Forget, Narrow, Signal, Start, reconcile
from runyard.replay.clock import Clock, Delays
from runyard.replay.hook import Hook
from runyard.replay.ledger import Ledger
from runyard.replay.link import Link
from runyard.replay.listener import VERSION, Defect, Listener
from runyard.replay.tender import Tender
from runyard.replay.uptime import Uptime
from runyard.sandbox.model import GitHub

HEALTHY = Vitals(Pressure.NORMAL, free_disk_gb=500, usable_disk_gb=500, load_per_core=0.5)
_LOOK_AGAIN_S = 1.0  # at a standing runner that waits for time alone


class Host:
    def __init__(
        self, spec: HostSpec, github: GitHub, clock: Clock, delays: Delays, tell: Callable[[list[Fact]], None]
    ) -> None:
        self.spec = spec
        self.vitals = HEALTHY
        self.agent_up = self._powered = True
        self.listeners: dict[str, Listener] = {}  # each holds a slot, until it is cleaned up
        self.observed: dict[str, RunnerReport] = {}
        self.ledger = Ledger(spec.caps)
        self.hook = Hook(spec.name, self.ledger, clock, lambda: is_under_floor(self.spec, self.vitals))
        self.uptime = Uptime(clock)
        self.standing = Tender(spec, self.hook, self.uptime, github, clock, delays, self._turn_soon)
        self.refusals = 0
        self.next_defect: Callable[[], Defect | None] = lambda: None
        self.link = Link(clock, delays, self._linked, self._unlinked)
        self._github = github
        self._clock = clock
        self._delays = delays
        self._tell = tell
        self._desired: Desired | None = None
        self._not_ready: Problem | None = None
        self._unreadable = False
        self._off_hours = False
        self._silent_since: float | None = clock.now
        self._others: dict[str, frozenset[str]] = {}
        self._look_again_at = clock.now
        self._to_look_at: dict[str, Listener] = {}
        self._turn_set = False
        self._news = False
        self._report_at = clock.now
        clock.after(0, self._beat)

    def want(self, desired: Desired) -> None:
        if self._desired is None or desired.version >= self._desired.version:
            self._desired, self._news = desired, True
            self.standing.follow(desired.standing)
            self._turn()

    def stop_agent(self) -> None:
        """Its runners go on, and its records of them are on disk."""
        self.agent_up, self._desired = False, None
        self.standing.forget()
        self.link.close()

    def start_agent(self) -> None:
        self.agent_up = self._powered
        self._fall_silent()

    def reboot(self) -> None:
        self.link.close()
        self._desired = None
        for listener in self.listeners.values():
            listener.crash()
        for runner in self.standing.runners.values():
            runner.crash()
        self.standing.forget()

    def power_off(self, signalled: bool) -> None:
        """For good. The controller notices only by the silence."""
        self.agent_up = self._powered = False
        self.link.sever()
        for name, listener in self.listeners.items():
            (listener.shut_down if signalled else listener.crash)()
            self.uptime.note(name, running=False)

    def set_not_ready(self, reason: Reason | None) -> None:
        self._not_ready = Problem(reason) if reason else None
        self._report_soon()

    def set_vitals(self, vitals: Vitals) -> None:
        self.vitals = vitals
        self.hook.wake()
        self._report_soon()

    def set_off_hours(self, off_hours: bool) -> None:
        self._off_hours = off_hours
        self._report_soon()

    def set_unreadable(self, unreadable: bool) -> None:
        """Whether the agent fails to read the processes."""
        self._unreadable = unreadable
        for listener in self.listeners.values():
            self._changed(listener)

    def claim_other(self, lanes: frozenset[str]) -> bool:
        """Take a slot for something that is not the agent's."""
        name = f"other {len(self._others)}"
        if self.ledger.full_for(name, lanes):
            return False
        self.ledger.hold(name, lanes)
        self._others[name] = lanes
        self._report_soon()
        return True

    def release_other(self) -> None:
        self.hook.leave(self._others.popitem()[0])
        self._report_soon()

    def _linked(self) -> None:
        self._silent_since = None
        self._report_soon()

    def _unlinked(self) -> None:
        self._fall_silent()
        self._tell([HostLost(self.spec.name)])

    def _fall_silent(self) -> None:
        self._silent_since = self._clock.now
        if self.standing.runners:
            self._clock.after(self.standing.autonomy_s, self._turn_soon)

    def _beat(self) -> None:
        if self._clock.now >= self._report_at:
            self._report_at = self._clock.now + self._delays.agent_report_s
            self._news = True
            self._turn()
        if self._powered:
            self._clock.at(self._report_at, self._beat)

    def _report_soon(self) -> None:
        self._news = True
        self._turn_soon()

    def _changed(self, listener: Listener) -> None:
        self._to_look_at[listener.name] = listener
        self._turn_soon()

    def _turn_soon(self) -> None:
        if not self._turn_set:
            self._turn_set = True
            self._clock.after(self._delays.agent_look_s, self._timed_turn)

    def _timed_turn(self) -> None:
        self._turn_set = False
        self._turn()

    def _turn(self) -> None:
        if not self.agent_up:
            return
        now, desired = self._clock.now, self._desired
        for listener in list(self._to_look_at.values()):
            self._look(listener)
        for chore in reconcile(desired, self.observed, now):
            self._do(chore)
            self._news = True
        if self.standing.in_use:
            self._tend(now)
        if self._news:
            self._news, self._report_at = False, now + self._delays.agent_report_s
            self.link.send(self._hand_over, self._report())

    def _tend(self, now: float) -> None:
        self._news |= self.standing.turn(0 if self._silent_since is None else now - self._silent_since)
        if self.standing.restless and not self._turn_set and now >= self._look_again_at:
            self._look_again_at = now + _LOOK_AGAIN_S
            self._clock.at(self._look_again_at, self._turn)

    def _report(self) -> HostReport:
        return HostReport(
            self.spec,
            self._desired.version if self._desired else (0, 0),
            tuple(self.observed.values()),
            (*self._others.values(), *self.standing.job_lanes.values()),
            self.vitals,
            VERSION,
            self._not_ready,
            self.standing.reports,
            tuple(self.hook.spool.values()),
            self.standing.results,
            self.hook.settings.mode,
            self._off_hours,
        )

    def _hand_over(self, report: HostReport) -> None:
        self._tell([HostReported(report)])

    def _look(self, listener: Listener) -> None:
        seen = self.observed[listener.name]
        phase = Phase.UNKNOWN if self._unreadable else listener.phase
        if phase is not Phase.ASSIGNED:  # which time alone turns into STALLED
            del self._to_look_at[listener.name]
        if phase is seen.phase and listener.result == seen.result:
            return
        problem = None
        if phase is Phase.DOWN and not listener.job_name and seen.signalled_at is None:
            problem = _why_it_ended(listener)
        self._news = True
        self.observed[seen.name] = RunnerReport(
            seen.name,
            seen.scope,
            seen.github_id,
            seen.lanes,
            phase,
            listener.job_name,
            listener.result,
            problem,
            seen.signalled_at,
        )

    def _do(self, chore: Chore) -> None:
        match chore:
            case Start():
                self._start(chore.order)
            case Clean(name):
                del self.listeners[name]
                self.uptime.note(name, running=False)
                self.hook.leave(name)
                self.observed[name] = replace(self.observed[name], phase=Phase.EXITED)
            case Forget(name):
                del self.observed[name]
            case Signal(name, kill):
                if self.listeners[name].phase in JOBLESS:
                    self.listeners[name].signal(kill)
                    self.observed[name] = replace(self.observed[name], signalled_at=self._clock.now)
            case Narrow(name, lanes):
                self.ledger.hold(name, lanes)
                self.hook.wake()
                self.observed[name] = replace(self.observed[name], lanes=lanes)
            case _:
                assert_never(chore)

    def _start(self, order: RunnerOrder) -> None:
        name = order.name
        seen = RunnerReport(name, order.scope, order.github_id, order.lanes, Phase.STARTING)
        if lane := self.ledger.full_for(name, order.lanes):
            self.refusals += 1
            seen = replace(seen, phase=Phase.EXITED, problem=Problem(Reason.LEDGER_REFUSED, lane))
        else:
            self.ledger.hold(name, order.lanes)
            self.uptime.note(name, running=True)
            self.listeners[name] = Listener(
                name,
                order.github_id,
                self._github,
                self._clock,
                self._delays,
                self._changed,
                self.next_defect(),
            )
        self.observed[name] = seen


def _why_it_ended(listener: Listener) -> Problem:
    if listener.outdated:
        return Problem(Reason.RUNNER_OUTDATED)
    return Problem(Reason.VANISHED if listener.listened else Reason.LAUNCH_FAILED)
