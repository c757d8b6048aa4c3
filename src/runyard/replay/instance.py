"""A modelled EC2 instance: it boots into an ordinary host, and is billed from its launch to its end."""

from collections.abc import Callable
from enum import Enum, auto

from runyard.core.cloud import Rented
from runyard.core.pools import PoolSpec
from runyard.replay.clock import Clock
from runyard.replay.host import Host
from runyard.sandbox.model import Job

LEAST_BILLED_S = 60.0
ABANDONED_AFTER_S = 600.0  # with no controller; it then ends itself once it has no Worker
_LOOKS = 6  # in that time


class Boot(Enum):
    WORKS = auto()
    HANGS = auto()  # it runs, and never reports
    FAILS = auto()  # and powers off


class Ender(Enum):
    CONTROLLER = auto()
    RECLAIM = auto()
    ITSELF = auto()
    FAILED_BOOT = auto()
    OUTSIDER = auto()  # the hardware, or a person at the console


class Instance:
    def __init__(self, rented: Rented, fleet_id: str, spec: PoolSpec, clock: Clock) -> None:
        self.id = rented.id
        self.rented = rented
        self.fleet_id = fleet_id
        self.spec = spec  # as it was at the launch
        self.host: Host | None = None  # from its boot on
        self.warned_at: float | None = None
        self.ended_at: float | None = None
        self.ended_by: Ender | None = None
        self.killed: list[Job] = []  # by its end
        self._clock = clock

    @property
    def jobs(self) -> list[Job]:
        """Those that have a Worker here."""
        return [each.job for each in self.host.listeners.values() if each.job] if self.host else []

    def billed_s(self, since: float, until: float) -> float:
        launched_at = self.rented.launched_at
        if self.ended_at is not None:
            until = max(launched_at + LEAST_BILLED_S, min(until, self.ended_at))
        return max(0, until - max(since, launched_at))

    def watch_for_controller(self, give_up: Callable[[], None], looks_alone: int = 0) -> None:
        assert self.host is not None
        if self.ended_at is not None:
            return
        looks_alone = 0 if self.host.link.is_open else looks_alone + 1
        if looks_alone > _LOOKS and not self.jobs:
            give_up()
        else:
            self._clock.after(ABANDONED_AFTER_S / _LOOKS, self.watch_for_controller, give_up, looks_alone)
