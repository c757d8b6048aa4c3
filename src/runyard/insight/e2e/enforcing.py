"""Whether a host has run the browser matrix calmly enough to enforce admission, and with how many slots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from runyard.core.hosts import Pressure
from runyard.store.blocks import DAY_S, HOUR_S, HOURS, overlaps
from runyard.store.outcome_reads import LegRow
from runyard.store.samples import DayPressure
from runyard.store.tallies import POOL_PREFIX

CALM_DAYS = 3

Days = dict[int, list[LegRow]]  # by their start, the newest first


@dataclass(frozen=True, slots=True)
class MatrixDay:
    start: int  # of the UTC day
    jobs: int
    peak: int  # of E2E jobs at once
    pressure: Pressure
    is_over: bool


@dataclass(frozen=True, slots=True)
class Enforcing:
    host: str
    ready: bool
    slots: int | None  # once it is ready
    calm_days: int  # in a row, up to the latest
    days: list[MatrixDay]  # the evidence, the newest first


def matrix_days(jobs: Sequence[LegRow], now: float) -> dict[str, Days]:
    """For each own host: today, and its last few days, of those on which it had a job of a matrix."""
    sizes = Counter((job.run_id, job.run_attempt) for job in jobs)
    by_host: defaultdict[str, defaultdict[int, list[LegRow]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        by_host[job.place][int(job.began_at // DAY_S) * DAY_S].append(job)
    chosen = {}
    for host, days in sorted(by_host.items()):
        starts = [day for day in days if any(sizes[job.run_id, job.run_attempt] > 1 for job in days[day])]
        most = CALM_DAYS + sum(day + DAY_S > now for day in starts)
        if starts and not host.startswith(POOL_PREFIX):
            chosen[host] = {day: days[day] for day in sorted(starts, reverse=True)[:most]}
    return chosen


def judge_enforcing(
    host: str, days: Days, by_day: Mapping[int, Mapping[str, DayPressure]], now: float
) -> Enforcing:
    """A day that is not over cannot count as calm yet, but pressure on it ends the row."""
    seen = []
    for start, jobs in days.items():
        pressure = _pressure(start, jobs, by_day[start].get(host, DayPressure()), now)
        seen.append(MatrixDay(start, len(jobs), _peak(jobs), pressure, start + DAY_S <= now))
    calm_days = 0
    for day in seen:
        if day.pressure is not Pressure.NORMAL:
            break
        calm_days += day.is_over
    ready = calm_days >= CALM_DAYS
    return Enforcing(
        host, ready, max(1, max(day.peak for day in seen) - 1) if ready else None, calm_days, seen
    )


def _peak(jobs: Iterable[LegRow]) -> int:
    edges = sorted(edge for job in jobs for edge in ((job.began_at, 1), (job.ended_at, -1)))
    return max(1, *accumulate(change for _, change in edges))


def _pressure(day: int, jobs: Iterable[LegRow], read: DayPressure, now: float) -> Pressure:
    """A day's worst reading hides the hours with none. They matter if a job ran in them."""
    worst = read.worst
    if worst is not Pressure.NORMAL or now - day + HOUR_S > HOURS.kept_s:
        return worst
    spans = (overlaps(job.began_at, min(job.ended_at, day + DAY_S), HOUR_S) for job in jobs)
    hours = {hour for span in spans for hour, _ in span if hour + HOUR_S <= now}
    return worst if all(map(read.has_reading_at, hours)) else Pressure.UNKNOWN
