"""What a pool has learnt of its work: how soon an instance that falls idle tends to be needed again.

A level is a number of instances that the work fills. When the work drops below a level and later returns,
that is one lull. An idle window costs each lull its length, or the whole window and a cold start if the lull
outlasts it. The window in use is the one that would have cost recent lulls the least.
"""

import bisect
import math
from dataclasses import dataclass, field

WINDOWS_S = (60.0, 120.0, 240.0, 420.0, 600.0, 900.0, 1200.0, 1800.0, 2400.0, 3600.0)
COLD_CACHES_S = 240.0  # a cold start costs its boot, and then checkouts, images and tools to fetch again
# For the oldest instance, the second and all others, in cold starts' worth of instance time: what one is
# worth avoiding, and the window before there is any history. Without the oldest, every job waits.
WORTH_AVOIDING = (8.0, 2.25, 1.8)
FIRST_WINDOW = (2.5, 1.25, 1.25)
FIRST_WINDOW_WEIGHT = 1.5  # a few lulls outweigh it
FADE = 0.99  # at each lull
REMEMBERED_S = 7 * 86_400.0
RANKS = len(FIRST_WINDOW)
# The usual length of a lull that each window is the first to outlast.
_LULLS_S = (
    *(math.sqrt(low * high) for low, high in zip((30.0, *WINDOWS_S), WINDOWS_S, strict=False)),
    math.inf,
)


@dataclass(slots=True)
class Habits:
    level: int = 0
    # By level above that: when the work last filled it.
    left_at: dict[int, float] = field(default_factory=dict)
    # By rank: how many lulls each window was the first to outlast, and then how many outlasted all.
    lulls: list[list[float]] = field(default_factory=lambda: [[0.0] * len(_LULLS_S) for _ in range(RANKS)])
    _windows_s: dict[int, tuple[float, float]] = field(default_factory=dict)  # by rank, with the boot time

    def learn(self, rank: int, lull_s: float) -> None:
        counts = self.lulls[rank] = [count * FADE for count in self.lulls[rank]]
        counts[bisect.bisect_left(WINDOWS_S, lull_s)] += 1
        self._windows_s.pop(rank, None)

    def has_reached(self, level: int, now: float) -> bool:
        return level <= self.level or now < self.left_at.get(level, -math.inf) + REMEMBERED_S

    def window_s(self, rank: int, boot_s: float) -> float:
        known = self._windows_s.get(rank)
        if known is None or known[0] != boot_s:
            best_s = min(WINDOWS_S, key=lambda window_s: self._cost_s(rank, window_s, boot_s + COLD_CACHES_S))
            known = self._windows_s[rank] = (boot_s, best_s)
        return known[1]

    def _cost_s(self, rank: int, window_s: float, cold_s: float) -> float:
        missed_s = window_s + WORTH_AVOIDING[rank] * cold_s
        lulls = zip(self.lulls[rank], _LULLS_S, strict=True)
        doubt_s = FIRST_WINDOW_WEIGHT * cold_s * abs(math.log(window_s / (FIRST_WINDOW[rank] * cold_s)))
        return doubt_s + sum(count * (lull_s if lull_s <= window_s else missed_s) for count, lull_s in lulls)


def rank_of(place: int) -> int:
    """`place` is an instance's among those that stay, from 0 for the oldest."""
    return min(place, RANKS - 1)
