"""GitHub's rate limits, and who may spend what is left of them."""

import math
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from runyard.core.calls import Call, Deregister, Register
from runyard.core.facts import Quota
from runyard.core.reasons import Problem

# GitHub allows 900 points a minute for each endpoint: 1 a read, 5 a write. It counts on its own clock, so we
# stay a little under. That also keeps a scope under its 1,500 registrations in 5 minutes.
READS_PER_MINUTE = 860
WRITES_PER_MINUTE = 176
MINUTE_S = 61.0  # two bursts that leave a minute apart can arrive closer together
CONTENT_WINDOWS = ((78, MINUTE_S), (495, 3601.0))
LIMIT_BACK_OFF_S = (60.0, 900.0)  # where GitHub does not say how long, it asks for a minute, growing

WATCH_RESERVE = 0.05  # of the hourly quota, which polling leaves for starting and removing runners
SPARE_RESERVE = 0.3
WATCH_BURST_S = 900.0  # polling may run this far ahead of an even pace


class Priority(Enum):
    RUNNERS = auto()
    WATCH = auto()
    SURVEY = auto()  # first looks at many repos, each of which costs a call however little it shows
    SPARE = auto()  # warm runners and history


class Window:
    """At most `limit` events in any `span_s`."""

    __slots__ = ("limit", "span_s", "times")

    def __init__(self, limit: int, span_s: float) -> None:
        self.limit = limit
        self.span_s = span_s
        self.times: deque[float] = deque(maxlen=limit)

    def opens_at(self, planned: int, now: float) -> float:
        """When there is room for one more, after `planned` others now."""
        if planned >= self.limit:
            return now + self.span_s
        oldest = len(self.times) + planned - self.limit
        return self.times[oldest] + self.span_s if oldest >= 0 else now


class Strain:
    """GitHub also allows 90 s of its CPU a minute, and shows that only by how long answers take.

    `stretch` multiplies the time between polls. It doubles near that limit, or when GitHub has refused a
    read for haste, since the refusal stops registrations too.
    """

    HIGH_S = 60.0
    LOW_S = 20.0
    MOST_STRETCH = 8
    WARY_FOR_S = 3600.0

    def __init__(self) -> None:
        self.stretch = 1
        self._fastest_s = math.inf  # about what the network takes, which costs GitHub nothing
        self._minute_ends_at = -math.inf
        self._spent_s = 0.0
        self._refused_at = -math.inf

    def answered(self, took_s: float, now: float) -> None:
        if now >= self._minute_ends_at:
            if self._spent_s < self.LOW_S and now >= self._refused_at + self.WARY_FOR_S:
                self.stretch = max(1, self.stretch // 2)
            self._minute_ends_at, self._spent_s = now + 60, 0.0
        self._fastest_s = min(self._fastest_s, took_s)
        before_s = self._spent_s
        self._spent_s += took_s - self._fastest_s
        if before_s < self.HIGH_S <= self._spent_s:
            self._double()

    def refused(self, now: float) -> None:
        if now >= self._refused_at + 30:  # reads that were out together count once
            self._double()
        self._refused_at = now

    def _double(self) -> None:
        self.stretch = min(self.MOST_STRETCH, self.stretch * 2)


@dataclass(slots=True)
class Trouble:
    """Calls of some kind are failing, and none is made before `retry_at`."""

    problem: Problem
    failures: int
    retry_at: float


class Budget:
    """What one credential may still ask of GitHub."""

    def __init__(self, content_limits: bool) -> None:
        self.trouble: Trouble | None = None
        self.strain = Strain()
        self.limit = 0
        self.remaining = 0
        self.resets_at = -math.inf  # past it, or with no quota reported, nothing is known to be short
        self.counted = 0
        self.requests = 0
        self._paced_until = -math.inf
        self._windows: dict[type[Call], list[Window]] = {
            write: [Window(WRITES_PER_MINUTE, MINUTE_S)] for write in (Register, Deregister)
        }
        if content_limits:
            self._windows[Register] += [Window(*window) for window in CONTENT_WINDOWS]

    def opens_at(self, kind: type[Call], priority: Priority, planned: int, unpaid: int, now: float) -> float:
        """The earliest time for a call of this kind, after `planned` others now and `unpaid` writes."""
        at = max(now, self.trouble.retry_at) if self.trouble else now
        for window in self._windows.get(kind, ()):
            held_back = window.limit // 2 if priority is Priority.SPARE else 0
            at = max(at, window.opens_at(planned + held_back, now))
        if now < self.resets_at:
            if self.remaining - planned - unpaid <= self.limit * _RESERVE[priority]:
                return max(at, self.resets_at)
            if priority is not Priority.RUNNERS:
                # Thousands of first looks leave half of the burst to the repos that are known to have work.
                left_s = WATCH_BURST_S / 2 if priority is Priority.SURVEY else 0
                return max(at, min(self._paced_until + left_s, self.resets_at))
        return at

    def sent(self, kind: type[Call], now: float) -> None:
        if kind not in self._windows:
            self._windows[kind] = [Window(READS_PER_MINUTE, MINUTE_S)]
        for window in self._windows[kind]:
            window.times.append(now)

    def spent(self, kind: type[Call], requests: int, counted: int, quota: Quota | None, now: float) -> None:
        self.requests += requests
        self.counted += counted
        for _ in range(requests - 1):
            self.sent(kind, now)
        if quota is None:
            return
        if now >= self.resets_at:
            self._paced_until = -math.inf
        self.limit, self.remaining, self.resets_at = quota.limit, quota.remaining, now + quota.resets_in_s
        if counted and kind not in (Register, Deregister):
            # Spread what polling has left over the rest of the hour. Others may be spending it too.
            share_s = quota.resets_in_s / max(1.0, quota.remaining - quota.limit * WATCH_RESERVE)
            self._paced_until = max(self._paced_until, now - WATCH_BURST_S) + counted * share_s


_RESERVE = {
    Priority.RUNNERS: 0.0,
    Priority.WATCH: WATCH_RESERVE,
    Priority.SURVEY: WATCH_RESERVE,
    Priority.SPARE: SPARE_RESERVE,
}


def back_off_s(failures: int, first_s: float, most_s: float) -> float:
    return min(most_s, first_s * 2.0 ** min(failures - 1, 20))
