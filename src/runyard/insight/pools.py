"""A pool and its instances, as they stand."""

from dataclasses import dataclass
from enum import StrEnum

from runyard.core.fleet import Fleet
from runyard.core.planner.forecast import is_coming
from runyard.core.planner.keeping import idle_window_s
from runyard.core.planner.launching import hold_on
from runyard.core.pools import Growth, Market
from runyard.core.reasons import Reason
from runyard.core.rental import Instance, Pool
from runyard.insight.wording import Explanation, explain


class InstanceState(StrEnum):
    BOOTING = "booting"
    BUSY = "busy"
    IDLE = "idle"
    SILENT = "silent"
    LEAVING = "leaving"


@dataclass(frozen=True, slots=True)
class InstanceView:
    id: str  # and its name among the hosts
    state: InstanceState
    instance_type: str
    spot: bool
    hourly_usd: float
    launched_at: float
    ready_at: float | None
    idle_since: float | None
    jobs: int
    leaving: Explanation | None


@dataclass(frozen=True, slots=True)
class PoolView:
    name: str
    labels: list[str]
    slots: int  # of each instance
    min: int
    max: int
    market: Market
    growth: Growth
    boot_s: float
    idle_s: float  # the oldest instance's window, as it is now
    burst_idle_s: float  # the second's
    spent_usd: float  # in this calendar month, in UTC
    monthly_budget_usd: float | None
    asleep: bool  # by an operator's word
    held: Explanation | None  # why it would launch nothing now, unless that is only its max
    instances: list[InstanceView]  # the oldest first


def pool_view(fleet: Fleet, pool: Pool, now: float) -> PoolView:
    spec, hold = pool.spec, hold_on(fleet, pool)
    routine = (Reason.POOL_FULL, Reason.INSTANCE_BOOTING)
    return PoolView(
        name=spec.name,
        labels=sorted(spec.labels),
        slots=spec.slots,
        min=spec.min,
        max=spec.max,
        market=spec.market,
        growth=spec.growth,
        boot_s=pool.boot_s,
        idle_s=idle_window_s(pool, 0),
        burst_idle_s=idle_window_s(pool, 1),
        spent_usd=pool.spent_usd(now),
        monthly_budget_usd=spec.monthly_budget_usd,
        asleep=pool.dormant,
        held=explain(hold.reason, hold.detail) if hold and hold.reason not in routine else None,
        instances=[_instance(fleet, instance) for instance in pool.instances.values()],
    )


def _instance(fleet: Fleet, instance: Instance) -> InstanceView:
    rented, host = instance.rented, fleet.hosts[instance.rented.id]
    if instance.leaving is not None:
        state = InstanceState.LEAVING
    elif is_coming(host, instance) and instance.ready_at is None:
        state = InstanceState.BOOTING
    elif not host.up:
        state = InstanceState.SILENT
    else:
        state = InstanceState.BUSY if host.jobs else InstanceState.IDLE
    return InstanceView(
        id=rented.id,
        state=state,
        instance_type=rented.instance_type,
        spot=rented.spot,
        hourly_usd=instance.hourly_usd,
        launched_at=rented.launched_at,
        ready_at=instance.ready_at,
        idle_since=instance.idle_since,
        jobs=host.jobs,
        leaving=explain(instance.leaving) if instance.leaving else None,
    )
