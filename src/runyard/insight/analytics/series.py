"""Lines for charts, as columns of equal length. None is a gap."""

from dataclasses import dataclass

from runyard.core.hosts import Pressure
from runyard.insight.alerts.rules import NOT_OURS
from runyard.insight.analytics.periods import Period, spread
from runyard.insight.state import HostView, State
from runyard.store import rollups
from runyard.store.blocks import overlaps
from runyard.store.database import Database
from runyard.store.samples import Sample, sampled_by_start
from runyard.store.tallies import LONGEST_WAIT_S, NOTHING, place_of


@dataclass(frozen=True, slots=True)
class QueueSeries:
    period: Period
    at: list[int]  # when each step begins
    jobs: list[int]  # queued then, and since started
    wait_p50_s: list[float | None]  # of those
    wait_p95_s: list[float | None]
    depth: list[float]  # how many jobs were waiting, on average


@dataclass(frozen=True, slots=True)
class HostSeries:
    """Slots are means, and vitals the worst reading of any machine. Where nothing was sampled is a gap."""

    period: Period
    at: list[int]
    slots: list[float | None]
    used: list[float | None]
    pressure: list[Pressure]
    load_per_core: list[float | None]
    usable_disk_gb: list[float | None]


def queue_series(database: Database, period: Period, state: State) -> QueueSeries:
    with database.reading() as connection:
        found = rollups.queue_by_start(connection, period.step_s, period.since)
    starts = _starts(period)
    tallies = [found.get(start, NOTHING) for start in starts]
    waits = [spread(each.jobs, each.wait_ms, each.waits) for each in tallies]
    waited_s = {start: each.queue_ms / 1000 for start, each in zip(starts, tallies, strict=True)}
    for queued_at, jobs in _still_queued(state):
        began_at = max(queued_at, period.since, period.until - LONGEST_WAIT_S)
        for start, within_s in overlaps(began_at, period.until, period.step_s):
            waited_s[start] += jobs * within_s
    return QueueSeries(
        period,
        starts,
        [each.jobs for each in tallies],
        [each.p50_s if each else None for each in waits],
        [each.p95_s if each else None for each in waits],
        [round(waited_s[at] / max(1, min(period.step_s, period.until - at)), 3) for at in starts],
    )


def host_series(database: Database, period: Period, host: str = "", pool: str = "") -> HostSeries:
    """With neither a host nor a pool, of the whole fleet."""
    with database.reading() as connection:
        found = sampled_by_start(connection, period.step_s, period.since, place_of(host, pool) or None)
    starts = _starts(period)
    points = [found.get(start) for start in starts]
    return HostSeries(
        period,
        starts,
        [each.slots if each else None for each in points],
        [each.used if each else None for each in points],
        [each.pressure if each else Pressure.UNKNOWN for each in points],
        [each.load_per_core if each else None for each in points],
        [each.usable_disk_gb if each else None for each in points],
    )


def samples_of(state: State) -> list[Sample]:
    """A host that is out of touch offers no slots, and its last vitals are stale."""
    places: dict[str, list[HostView]] = {place_of("", pool.name): [] for pool in state.pools}
    for host in state.hosts:
        places.setdefault(place_of(host.name, host.pool), []).extend([host] if host.up else [])
    return [
        Sample(
            name, sum(host.slots for host in up), sum(host.used for host in up), [host.vitals for host in up]
        )
        for name, up in places.items()
    ]


def _starts(period: Period) -> list[int]:
    return list(range(period.since, int(period.until) + 1, period.step_s))


def _still_queued(state: State) -> list[tuple[float, int]]:
    """When, and how many. Those beyond the state's list are taken to be as old as its newest."""
    listed = [
        (job.queued_at, 1)
        for job in state.waiting
        if job.started_at is None and not (job.why and job.why.reason in NOT_OURS)
    ]
    unlisted = state.waiting_total - len(state.waiting)
    return [*listed, (state.waiting[-1].queued_at, unlisted)] if listed else []
