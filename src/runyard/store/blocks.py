"""Time in blocks of a few sizes, from the epoch in UTC. The small ones are kept only while they are new."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MINUTE_S, FIVE_MINUTES_S, HOUR_S, DAY_S = 60, 300, 3600, 86_400


class Grain(NamedTuple):
    span_s: int
    kept_s: float = math.inf

    def floor(self, at: float) -> int:
        return int(at // self.span_s) * self.span_s


MINUTES = Grain(MINUTE_S, 4 * HOUR_S)
FIVE_MINUTES = Grain(FIVE_MINUTES_S, 26 * HOUR_S)
HOURS = Grain(HOUR_S, 8 * DAY_S)
LASTING_HOURS = Grain(HOUR_S)
DAYS = Grain(DAY_S)
EIGHT_DAYS = Grain(8 * DAY_S)
CHARTED = (MINUTES, FIVE_MINUTES, HOURS, DAYS)


def finest_since(at: float, now: float, grains: Sequence[Grain] = CHARTED) -> Grain:
    """With a margin, so that what is being read is not also being pruned."""
    return next(grain for grain in grains if now - at + HOUR_S <= grain.kept_s)


def overlaps(began: float, ended: float, span_s: int) -> Iterator[tuple[int, float]]:
    """The start of each block that the time touches, and how many of its seconds are in it."""
    if began < ended:
        for start in range(int(began // span_s) * span_s, math.ceil(ended), span_s):
            yield start, min(ended, start + span_s) - max(began, start)


def cover(since: int, until: int, spans_s: Sequence[int]) -> dict[int, list[int]]:
    """The starts of the fewest blocks that fill the time, by span. It must begin and end as blocks do."""
    starts: dict[int, list[int]] = {}
    while since < until:
        span_s = max(each for each in spans_s if since % each == 0 and since + each <= until)
        starts.setdefault(span_s, []).append(since)
        since += span_s
    return starts
