"""Virtual time, and how long things take in it."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVarTuple

Args = TypeVarTuple("Args")


@dataclass(slots=True)
class Delays:
    """Read at each use, so a field may be changed at any time."""

    api_s: float = 0.3  # there and back; the call takes effect halfway
    cloud_s: float = 1.5  # likewise
    register_s: float | None = None  # None: like any other call
    api_timeout_s: float = 30.0
    webhook_s: float = 1.0
    dispatch_s: float = 2.0  # from GitHub's choice of a runner to the message reaching it
    acquire_s: float | None = None  # the runner's answer to that message. None: like any call
    runner_start_s: float = 5.0
    runner_exit_s: float = 0.5
    gather_s: float = 0.0  # a busy controller takes all the facts of this long in one step
    tick_s: float = 0.0  # a controller on a fixed tick learns and decides nothing in between
    archive_s: float = 1.0  # until the history has written what a step left for it
    link_s: float = 0.01  # between controller and agent, one way
    link_timeout_s: float = 45.0
    agent_look_s: float = 0.1
    agent_report_s: float = 15.0  # when it has no news


class Clock:
    """What is set for the same time happens in the order that it was set."""

    __slots__ = ("_heap", "_order", "now")

    def __init__(self, now: float) -> None:
        self.now = now
        self._heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = count()

    def at(self, at: float, action: Callable[[*Args], object], *args: *Args) -> None:
        heappush(self._heap, (max(at, self.now), next(self._order), action, args))

    def after(self, delay_s: float, action: Callable[[*Args], object], *args: *Args) -> None:
        heappush(self._heap, (self.now + delay_s, next(self._order), action, args))

    def tick(self, before: float, until: float) -> bool:
        """Do the next thing, if it is set for before the one time and no later than the other."""
        heap = self._heap
        if not heap or heap[0][0] >= before or heap[0][0] > until:
            return False
        self.now, _, action, args = heappop(heap)
        action(*args)
        return True
