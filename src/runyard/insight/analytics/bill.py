"""How much of each host and pool was used, what it cost, and what GitHub would have charged."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import select

from runyard.config.settings import Costs
from runyard.insight.analytics.periods import Period, minutes, place
from runyard.insight.state import HostView, State
from runyard.store import rollups
from runyard.store.database import Database
from runyard.store.tables import instances
from runyard.store.tallies import NOTHING, Dimension, Tally, place_of, rental_tally

ASSUMES = (
    "GitHub's price is for the same minutes, rounded up for each job as GitHub does. "
    "It assumes that its standard runners are as fast as yours, and leaves out your plan's free minutes."
)


@dataclass(frozen=True, slots=True)
class Line:
    """Money is None for a host that `costs.host_hourly_usd` does not price."""

    name: str  # empty for jobs whose host is not known, such as fetched ones
    is_pool: bool
    jobs: int
    busy_minutes: float
    slot_minutes: float | None  # on offer; None for a host that has left the fleet
    utilisation: float | None  # the one over the other
    usd: float | None
    idle_usd: float | None  # the part of that for slots with no job
    boot_usd: float  # another part
    lost_jobs: int  # whose runner was lost; in a pool, that is mostly to a reclaim
    lost_minutes: float
    lost_usd: float | None
    reclaims: int
    hosted_minutes: int
    hosted_usd: float


@dataclass(frozen=True, slots=True)
class Bill:
    period: Period
    own_since: float  # own hosts are charged from the fleet's first job, if that is within the period
    lines: list[Line]  # own hosts in tier order, then the others
    usd: float
    own_usd: float
    rented_usd: float
    idle_usd: float
    boot_usd: float
    lost_usd: float
    lost_minutes: float
    hosted_minutes: int
    hosted_usd: float
    hosted_usd_of_priced: float  # what `usd` is to be compared with: only the lines that have a price
    unpriced: list[str]  # own hosts
    assumes: str = ASSUMES


def bill(database: Database, period: Period, state: State, costs: Costs) -> Bill:
    tallies, first_work_at = _tallies(database, period, state)
    own_since = max(period.since, min(state.started_at, first_work_at or state.started_at))
    own_s = max(0, period.until - own_since)
    own = {host.name: host for host in state.hosts if not host.pool and host.slots}
    names = dict.fromkeys([*own, *(place_of("", pool.name) for pool in state.pools), *sorted(tallies)])
    lines = [_line(name, tallies[name], own.get(name), own_s, costs) for name in names]
    priced = [line for line in lines if line.usd is not None]
    return Bill(
        period=period,
        own_since=own_since,
        lines=lines,
        usd=sum(line.usd or 0.0 for line in lines),
        own_usd=sum(line.usd or 0.0 for line in lines if not line.is_pool),
        rented_usd=sum(line.usd or 0.0 for line in lines if line.is_pool),
        idle_usd=sum(line.idle_usd or 0.0 for line in lines),
        boot_usd=sum(line.boot_usd for line in lines),
        lost_usd=sum(line.lost_usd or 0.0 for line in lines),
        lost_minutes=sum(line.lost_minutes for line in lines),
        hosted_minutes=sum(line.hosted_minutes for line in lines),
        hosted_usd=sum(line.hosted_usd for line in lines),
        hosted_usd_of_priced=sum(line.hosted_usd for line in priced),
        unpriced=[name for name in own if name not in costs.host_hourly_usd],
    )


def _tallies(database: Database, period: Period, state: State) -> tuple[dict[str, Tally], float | None]:
    """The rollups have what has ended. To that come living instances and single-use runners' jobs."""
    # One whose end was never stored must not be charged for ever.
    alive = {instance.id for pool in state.pools for instance in pool.instances}
    with database.reading() as connection:
        tallies = defaultdict(lambda: NOTHING, rollups.sums(connection, Dimension.HOST, period.since, None))
        unended = connection.execute(select(instances).where(instances.c.ended_at.is_(None))).all()
        first_work_at = rollups.first_work_at(connection)
    for row in unended:
        if row.id in alive:
            name, since = place_of("", row.pool), min(max(period.since, row.launched_at), period.until)
            tallies[name] = tallies[name].plus(rental_tally(row._asdict(), since, period.until))
    for host in state.hosts:
        began = [runner.busy_since for runner in host.runners if runner.busy_since is not None]
        if busy_s := sum(max(0, period.until - max(period.since, at)) for at in began):
            name = place_of(host.name, host.pool)
            tallies[name] = tallies[name].plus(Tally(busy_ms=round(busy_s * 1000)))
    return tallies, first_work_at


def _line(name: str, tally: Tally, host: HostView | None, own_s: float, costs: Costs) -> Line:
    usd: float | None = None
    offered_ms: float | None = None
    if place(name).is_pool:
        usd, offered_ms = tally.paid_microusd / 1e6, tally.offered_ms
    elif host:
        hourly_usd = costs.host_hourly_usd.get(name)
        usd, offered_ms = None if hourly_usd is None else hourly_usd * own_s / 3600, host.slots * own_s * 1000
    boot_usd = tally.boot_microusd / 1e6
    used = min(1.0, tally.busy_ms / offered_ms) if offered_ms else None
    lost = min(used or 0.0, tally.lost_ms / offered_ms) if offered_ms else 0.0
    mac_minutes = tally.minutes if host and "macos" in host.labels else tally.mac_minutes
    return Line(
        name=place(name).name,
        is_pool=place(name).is_pool,
        jobs=tally.jobs,
        busy_minutes=minutes(tally.busy_ms),
        slot_minutes=None if offered_ms is None else minutes(offered_ms),
        utilisation=used,
        usd=usd,
        idle_usd=None if usd is None else (usd - boot_usd) * (1 - (used or 0.0)),
        boot_usd=boot_usd,
        lost_jobs=tally.lost,
        lost_minutes=minutes(tally.lost_ms),
        lost_usd=None if usd is None else (usd - boot_usd) * lost,
        reclaims=tally.reclaims,
        hosted_minutes=tally.minutes,
        hosted_usd=mac_minutes * costs.hosted_macos_minute_usd
        + (tally.minutes - mac_minutes) * costs.hosted_linux_minute_usd,
    )
