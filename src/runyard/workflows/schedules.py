"""How long schedules alone keep a pool's first instance up."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import takewhile

from cronsim import CronSim, CronSimError

MONTH_HOURS = 730
DAY_S = 86_400
YEAR_DAYS = 365
SHORTEST_INTERVAL_S = 300  # GitHub runs no schedule more often
_YEAR = datetime(2025, 1, 1, tzinfo=UTC)  # any common year: the same one gives the same answer each time


@dataclass(frozen=True, slots=True)
class Wakefulness:
    runs_a_day: float
    share: float  # of all time, if the jobs themselves took none


@lru_cache(maxsize=64)
def wakefulness(crons: frozenset[str], boot_s: float, idle_s: float) -> Wakefulness:
    runs, awake_s, last_at, ready_at, until = 0, 0.0, -float(DAY_S), 0.0, 0.0
    for day, times in sorted(_firings(crons).items()):
        for time_s in sorted(times):
            if (at := day * DAY_S + time_s) < last_at + SHORTEST_INTERVAL_S:
                continue
            if at >= until:
                ready_at, until = at + boot_s, at
            ends_at = max(at, ready_at) + idle_s
            runs, awake_s, last_at, until = runs + 1, awake_s + ends_at - until, at, ends_at
    return Wakefulness(runs / YEAR_DAYS, min(1.0, awake_s / (YEAR_DAYS * DAY_S)))


def _firings(crons: frozenset[str]) -> dict[int, set[int]]:
    """Seconds of the day, by day of the year. Days and times are listed apart, which is far less work."""
    firings: defaultdict[int, set[int]] = defaultdict(set)
    for fields in map(str.split, crons):
        if len(fields) == 5:
            times = _seconds_into(" ".join([*fields[:2], "* * *"]), 1)
            for day_s in _seconds_into(" ".join(["0 0", *fields[2:]]), YEAR_DAYS):
                firings[day_s // DAY_S].update(times)
    return firings


@lru_cache(maxsize=64)
def _seconds_into(cron: str, days: int) -> tuple[int, ...]:
    try:
        moments = CronSim(cron, _YEAR - timedelta(seconds=1))
    except CronSimError:  # GitHub refuses it too, and actionlint says why
        return ()
    seconds = (int((moment - _YEAR).total_seconds()) for moment in moments)
    return tuple(takewhile(lambda second: second < days * DAY_S, seconds))
