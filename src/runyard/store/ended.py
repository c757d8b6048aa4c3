"""The waits of the jobs whose end this process has stored. Unlike the rollups, these counts never fall."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

WAIT_BOUNDS_S = (1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14_400.0)


class EndedJobs:
    def __init__(self) -> None:
        self._waits = ([0] * (len(WAIT_BOUNDS_S) + 1), 0.0)  # replaced whole, as another thread reads it

    def add(self, waits_s: Iterable[float]) -> None:
        counts, sum_s = list(self._waits[0]), self._waits[1]
        for wait_s in waits_s:
            counts[bisect_left(WAIT_BOUNDS_S, wait_s)] += 1
            sum_s += wait_s
        self._waits = (counts, sum_s)

    def waits(self) -> tuple[list[int], float]:
        """How many were within each bound and then how many in all, and their sum."""
        counts, sum_s = self._waits
        return list(accumulate(counts)), sum_s
