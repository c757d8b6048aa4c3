"""The controller's loop around the production `step`: store, then act. It can die at any point of that."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from runyard.core.facts import AdmissionsStored, Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import AdmissionRecord
from runyard.core.journal import MemoryJournal
from runyard.core.policy import Policy
from runyard.core.step import restore, step
from runyard.replay.api import Api
from runyard.replay.clock import Clock, Delays
from runyard.replay.cloud import Cloud
from runyard.replay.host import Host

FLEET_ID = "replay"

Observer = Callable[[Fleet, list[Fact], Outcome], None]


class Controller:
    def __init__(
        self, policy: Policy, api: Api, cloud: Cloud, hosts: Mapping[str, Host], clock: Clock, delays: Delays
    ) -> None:
        self.policy = policy
        self.journal = MemoryJournal(FLEET_ID)
        self.fleet: Fleet | None = None  # None while it is down
        # Called between storing an outcome and acting on it. One that crashes the controller stops the rest.
        self.observers: list[Observer] = []
        self._api = api
        self._cloud = cloud
        self._hosts = hosts
        self._clock = clock
        self._delays = delays
        self._inbox: list[Fact] | None = None  # None while no step is set
        self._unstored: list[Fact] = []  # what the history will say once it has written them
        self._wake_at = math.inf
        self._alarm_at = math.inf  # set on the clock; never after `_wake_at`

    def start(self) -> None:
        saved = self.journal.lead("controller", self._clock.now, math.inf)
        assert saved is not None
        self.fleet = restore(saved, self.policy, self._clock.now)
        self.tell([])

    def crash(self) -> None:
        """Calls in flight still take effect, and their answers are lost."""
        self.fleet, self._inbox, self._unstored = None, None, []
        self._api.forget_etags()
        for host in self._hosts.values():
            host.link.close()

    def tell(self, facts: list[Fact]) -> None:
        if self.fleet is None:
            return
        gather_s, tick_s = self._delays.gather_s, self._delays.tick_s
        if not (gather_s or tick_s):
            self._step(self.fleet, facts)
            return
        if self._inbox is None:
            now, self._inbox = self._clock.now, []
            self._clock.at(
                (now // tick_s + 1) * tick_s if tick_s else now + gather_s, self._step_gathered, self.fleet
            )
        self._inbox += facts

    def wake_by(self, at: float) -> None:
        self._wake_at = min(self._wake_at, at)
        if at < self._alarm_at:
            self._set_alarm()

    def _step_gathered(self, fleet: Fleet) -> None:
        if self.fleet is fleet:
            facts, self._inbox = self._inbox or [], None
            self._step(fleet, facts)

    def _step(self, fleet: Fleet, facts: list[Fact]) -> None:
        outcome = step(fleet, facts, self._clock.now)
        if outcome.changes:
            self.journal.write(fleet.epoch, outcome.changes)
        for observer in self.observers:
            observer(fleet, facts, outcome)
            if self.fleet is not fleet:
                return
        self._act(fleet, outcome)
        for entry in outcome.history:
            if type(entry) is AdmissionRecord:
                self._archive(fleet, entry)
        self._wake_at = outcome.wake_at
        if outcome.wake_at < self._alarm_at:
            self._set_alarm()

    def _act(self, fleet: Fleet, outcome: Outcome) -> None:
        for call in outcome.calls:
            self._api.send(call, partial(self._answered, fleet))
        for cloud_call in outcome.cloud_calls:
            self._cloud.send(cloud_call, partial(self._answered, fleet))
        for name, desired in outcome.orders.items():
            if host := self._hosts.get(name):
                host.link.send(host.want, desired)

    def _archive(self, fleet: Fleet, record: AdmissionRecord) -> None:
        if not self._unstored:
            self._clock.after(self._delays.archive_s, self._archived, fleet)
        self._unstored.append(AdmissionsStored(record.host, frozenset((record.admission.id,))))

    def _archived(self, fleet: Fleet) -> None:
        if self.fleet is fleet:
            stored, self._unstored = self._unstored, []
            self.tell(stored)

    def _answered(self, asker: Fleet, facts: list[Fact]) -> None:
        if self.fleet is asker:
            self.tell(facts)

    def _set_alarm(self) -> None:
        self._alarm_at = self._wake_at
        # A timer that runs out on a tick belongs to that tick.
        early_s = self._delays.tick_s and 1e-3
        self._clock.at(self._alarm_at - early_s, self._ring, self._alarm_at)

    def _ring(self, at: float) -> None:
        if at != self._alarm_at:
            return
        if at < self._wake_at:
            self._set_alarm()
        else:
            self._alarm_at = math.inf
            self.tell([])
