"""When to look at something again."""

import heapq
import math
from collections.abc import Iterator
from enum import StrEnum


class Alarm(StrEnum):
    MATCH = "match"
    POLL = "poll"
    RUNNER = "runner"
    HOST = "host"
    JOB = "job"
    RUN = "run"
    GLANCE = "glance"
    SWEEP = "sweep"
    REPOS = "repos"
    PACKAGES = "packages"
    RUNNERS = "runners"
    STANDING = "standing"
    TIERS = "tiers"
    SETTLED = "settled"
    AIRING = "airing"
    ERRAND = "errand"
    ACCOUNT = "account"
    TROUBLE = "trouble"
    ORDERS = "orders"
    POOLS = "pools"
    RERUN = "rerun"


Timer = tuple[Alarm, str | int]  # the alarm, and the name or id of what it is about


class Timers:
    """At most one time for each timer. Replaced entries stay in the heap until they reach its top."""

    __slots__ = ("_at", "_heap", "_pushes")

    def __init__(self) -> None:
        self._at: dict[Timer, float] = {}
        self._heap: list[tuple[float, int, Timer]] = []
        self._pushes = 0

    def __len__(self) -> int:
        return len(self._at)

    def __iter__(self) -> Iterator[Timer]:
        return iter(self._at)

    def __contains__(self, timer: Timer) -> bool:
        return timer in self._at

    def set(self, timer: Timer, at: float) -> None:
        if at == math.inf:
            self._at.pop(timer, None)
        elif self._at.get(timer) != at:
            self._at[timer] = at
            self._pushes += 1
            heapq.heappush(self._heap, (at, self._pushes, timer))

    def advance(self, timer: Timer, at: float) -> None:
        """Bring a timer forward, never back."""
        if at < self._at.get(timer, math.inf):
            self.set(timer, at)

    def cancel(self, timer: Timer) -> None:
        self._at.pop(timer, None)

    def next_at(self) -> float:
        heap = self._heap
        while heap and self._at.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def pop(self) -> Timer:
        """Take the timer whose time `next_at` has just given."""
        timer = heapq.heappop(self._heap)[2]
        del self._at[timer]
        return timer
