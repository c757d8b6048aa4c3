"""The time that a report covers, and the figures that several reports share."""

from dataclasses import dataclass

from runyard.store import histogram
from runyard.store.blocks import CHARTED, DAY_S, HOUR_S, finest_since
from runyard.store.tallies import POOL_PREFIX

SHORTEST_PERIOD_S = HOUR_S
LONGEST_PERIOD_S = 90 * DAY_S


@dataclass(frozen=True, slots=True)
class Period:
    # Rounded down: to 5 minutes for up to a day, to the hour for up to a week, else to the UTC day.
    since: int
    until: float
    step_s: int  # between a chart's points


@dataclass(frozen=True, slots=True)
class Spread:
    """The mean is exact. Percentiles are within 4%, and under 0.1 s they read as 0."""

    mean_s: float
    p50_s: float
    p95_s: float


@dataclass(frozen=True, slots=True)
class Place:
    name: str  # empty for jobs whose host is not known, such as fetched ones
    is_pool: bool


def period_of(length_s: float, now: float) -> Period:
    since = now - length_s
    return Period(finest_since(since, now, CHARTED[1:]).floor(since), now, finest_since(since, now).span_s)


def spread(jobs: int, sum_ms: int, times: int) -> Spread | None:
    return (
        Spread(round(sum_ms / jobs / 1000, 3), *histogram.percentiles_s(times, 0.5, 0.95)) if jobs else None
    )


def place(name: str) -> Place:
    return Place(name.removeprefix(POOL_PREFIX), name.startswith(POOL_PREFIX))


def minutes(time_ms: float) -> float:
    return round(time_ms / 60_000, 2)
