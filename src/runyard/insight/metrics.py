"""The fleet for Prometheus. No label names a job, runner, repo or instance, so the series stay few."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family

from runyard.core.history import Metric
from runyard.core.hosts import Pressure
from runyard.core.reasons import Health, Reason
from runyard.core.standing import Activity
from runyard.insight.alerts.rules import NOT_OURS
from runyard.insight.pools import InstanceState, PoolView
from runyard.insight.state import MOST_WAITING_LISTED, HostView, QuotaView, State
from runyard.store.ended import WAIT_BOUNDS_S, EndedJobs

T = TypeVar("T")

MOST_OWNERS = 50
_PRESSURES = {Pressure.NORMAL: 0, Pressure.WARNING: 1, Pressure.CRITICAL: 2}
_COUNTS = {
    Metric.SPOT_INTERRUPTIONS: ("spot_interruptions", "Instances that AWS reclaimed."),
    Metric.JOBS_KILLED: ("jobs_killed_by_runner_loss", "Jobs that failed because their runner was lost."),
    Metric.RUNS_RERUN: ("runs_auto_rerun", "Runs that were re-run for that."),
    Metric.RERUNS_SKIPPED_AT_CAP: ("reruns_skipped_at_cap", "Runs that were not, having had all attempts."),
}

Reading = Callable[[T], float | None]  # None is unknown, and gives no sample

_OF_HOSTS: dict[str, tuple[str, Reading[HostView]]] = {
    "up": ("1 while it is in touch.", lambda host: host.up),
    "drained": ("1 while an operator has it drained.", lambda host: host.drained_at is not None),
    "slots": ("How many jobs it may run at once.", lambda host: host.slots),
    "slots_used": ("Slots that are taken or reserved.", lambda host: host.used),
}
_OF_HOSTS_IN_TOUCH: dict[str, tuple[str, Reading[HostView]]] = {
    "memory_pressure": (
        "0 normal, 1 warning, 2 critical.",
        lambda host: _PRESSURES.get(host.vitals.pressure),
    ),
    "load_per_core": ("Its load average over its cores.", lambda host: host.vitals.load_per_core),
    "disk_usable_bytes": (
        "Free disk, with what macOS can purge.",
        lambda host: None if host.vitals.usable_disk_gb is None else round(host.vitals.usable_disk_gb * 1e9),
    ),
    "dead_runners": (
        "Standing runners that should be running and are not.",
        lambda host: sum(runner.activity is Activity.DEAD for runner in host.standing),
    ),
}
_OF_POOLS: dict[str, tuple[str, Reading[PoolView]]] = {
    "max_instances": ("The most that it may have.", lambda pool: pool.max),
    "spent_dollars": ("In this calendar month, in UTC.", lambda pool: pool.spent_usd),
    "budget_dollars": ("For a month.", lambda pool: pool.monthly_budget_usd),
    "paused": (
        "1 while it launches nothing because its instances fail to boot.",
        lambda pool: pool.held is not None and pool.held.reason is Reason.POOL_PAUSED,
    ),
}
_OF_QUOTAS: dict[str, tuple[str, Reading[QuotaView]]] = {
    "quota_limit": ("Calls that GitHub allows in an hour.", lambda quota: quota.limit),
    "quota_remaining": ("Calls left in this hour.", lambda quota: quota.remaining),
}


class _Scrape:
    def __init__(self, families: Iterable[Family]) -> None:
        self._families = families

    def collect(self) -> Iterable[Family]:
        return self._families


def exposition(state: State, ended: EndedJobs) -> bytes:
    own = {host.name: host for host in state.hosts if not host.pool}
    tightest = sorted(state.quotas, key=lambda quota: quota.remaining)[:MOST_OWNERS]
    families = [
        *_fleet(state),
        *_queue(state, ended),
        *_each("host", "host", own, _OF_HOSTS),
        *_each("host", "host", {name: host for name, host in own.items() if host.up}, _OF_HOSTS_IN_TOUCH),
        *_each("pool", "pool", {pool.name: pool for pool in state.pools}, _OF_POOLS),
        *_instances(state),
        *_each("github", "owner", {quota.owner: quota for quota in tightest}, _OF_QUOTAS),
    ]
    return generate_latest(_Scrape(families))


def _fleet(state: State) -> Iterator[Family]:
    yield _gauge("start_time_seconds", "When the controller started.", {(): state.started_at})
    verdicts = {(health.value,): health is state.verdict.health for health in Health}
    yield _gauge("verdict", "1 for the fleet's headline.", verdicts, "health")
    problems = Counter((problem.why.reason.value,) for problem in state.problems)
    yield _gauge("problems", "Problems, as `runyard status` lists them.", problems, "reason")
    for name, says, count in (
        *((*_COUNTS[metric], state.counts.get(metric, 0)) for metric in Metric),
        ("races_lost", "Jobs that reached a runner as it was being removed.", state.races_lost),
        ("admissions_failed_open", "Jobs that a hook let start with no slot.", state.failed_open),
        ("github_requests", "Calls to GitHub.", state.requests),
        ("github_counted_requests", "Those that spent quota.", state.counted_requests),
    ):
        yield CounterMetricFamily(f"runyard_{name}", says, count)


def _queue(state: State, ended: EndedJobs) -> Iterator[Family]:
    yield _gauge("jobs_waiting", "Jobs that wait.", {(): state.waiting_total})
    reasons = Counter((job.why.reason.value,) for job in state.waiting if job.why)
    yield _gauge(
        "jobs_waiting_for", f"The oldest {MOST_WAITING_LISTED} of them, by cause.", reasons, "reason"
    )
    ages_s = (
        state.now - job.queued_at for job in state.waiting if job.why and job.why.reason not in NOT_OURS
    )
    yield _gauge("oldest_wait_seconds", "Of the jobs that wait for this fleet.", {(): max(ages_s, default=0)})
    within, waited_s = ended.waits()
    yield HistogramMetricFamily(
        "runyard_job_wait_seconds",
        "From queued to the first step, holds included. A job counts when it ends.",
        buckets=list(zip((*map(str, WAIT_BOUNDS_S), "+Inf"), within, strict=True)),
        sum_value=waited_s,
    )


def _instances(state: State) -> Iterator[Family]:
    states = {
        (pool.name, each.value): sum(instance.state is each for instance in pool.instances)
        for pool in state.pools
        for each in InstanceState
    }
    yield _gauge("pool_instances", "Instances, by what they are doing.", states, "pool", "state")
    hosts = {(pool.name,): [host for host in state.hosts if host.pool == pool.name] for pool in state.pools}
    slots = {pool: sum(host.slots for host in some if host.up) for pool, some in hosts.items()}
    yield _gauge("pool_slots", "Slots of the instances that are in touch.", slots, "pool")
    used = {pool: sum(host.used for host in some) for pool, some in hosts.items()}
    yield _gauge("pool_slots_used", "Slots that are taken or reserved.", used, "pool")


def _each(
    prefix: str, label: str, named: dict[str, T], readings: dict[str, tuple[str, Reading[T]]]
) -> Iterator[Family]:
    for name, (says, read) in readings.items():
        yield _gauge(f"{prefix}_{name}", says, {(key,): read(each) for key, each in named.items()}, label)


def _gauge(name: str, says: str, values: Mapping[Any, float | None], *labels: str) -> Family:
    """The keys are tuples of the labels' values."""
    family = GaugeMetricFamily(f"runyard_{name}", says, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family
