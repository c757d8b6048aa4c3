"""The whole fleet at one moment: what `/api/state` returns and `status` prints."""

import heapq
from dataclasses import dataclass, field
from typing import Literal

from runyard.admission import HOST
from runyard.core.explain import is_waiting
from runyard.core.fleet import Fleet
from runyard.core.history import Metric
from runyard.core.hosts import Cache, Phase, Vitals
from runyard.core.journal import Stage
from runyard.core.model import Host, Runner
from runyard.core.reasons import Health, Problem
from runyard.core.rules import Mode
from runyard.core.verdict import Headline, headline
from runyard.insight.jobs import JobView, live_jobs
from runyard.insight.pools import PoolView, pool_view
from runyard.insight.standing import StandingView, TierView, standing_view, tier_view
from runyard.insight.wording import HEADLINES, Explanation, explain, explain_problem

MOST_WAITING_LISTED = 500


@dataclass(frozen=True, slots=True)
class RunnerView:
    name: str
    scope: str
    labels: list[str]
    lanes: list[str]
    stage: Stage
    phase: Phase | None
    why: Explanation  # it was started, or is being removed
    job_id: int | None
    job_name: str
    busy_since: float | None


@dataclass(frozen=True, slots=True)
class LaneView:
    name: str
    slots: int
    used: int


@dataclass(frozen=True, slots=True)
class HostView:
    name: str
    up: bool
    slots: int
    used: int
    labels: list[str]
    lanes: list[LaneView]
    vitals: Vitals
    runner_version: str
    blocked: Explanation | None
    runners: list[RunnerView]  # single-use
    standing: list[StandingView]
    admission_mode: Mode
    tier: TierView | None  # None unless the tiers govern its standing runners
    pool: str  # of an instance
    drained_at: float | None  # by an operator
    caches: list[Cache] = field(default_factory=list)  # the biggest first


@dataclass(frozen=True, slots=True)
class RepoView:
    name: str
    webhooks: bool  # False: polling alone finds its jobs


@dataclass(frozen=True, slots=True)
class QuotaView:
    owner: str  # empty, unless each owner has a quota of its own
    limit: int
    remaining: int
    resets_at: float


@dataclass(frozen=True, slots=True)
class ProblemView:
    subject: str
    why: Explanation


@dataclass(frozen=True, slots=True)
class VerdictView:
    health: Health
    says: str
    subject: str


@dataclass(frozen=True, slots=True)
class ControllerView:
    name: str
    role: Literal["leader", "follower", "gone"]


@dataclass(frozen=True, slots=True)
class State:
    now: float
    verdict: VerdictView
    started_at: float
    hosts: list[HostView]  # in tier order
    waiting: list[JobView]  # the oldest first, up to `MOST_WAITING_LISTED`
    waiting_total: int
    problems: list[ProblemView]
    repos: list[RepoView]
    quotas: list[QuotaView]
    requests: int  # to GitHub, since the start
    counted_requests: int
    races_lost: int
    failed_open: int  # jobs that a hook let start with no slot, since the start
    tiers_mode: Mode
    autoscale_mode: Mode
    unmanaged: list[StandingView]
    pools: list[PoolView]
    counts: dict[Metric, int]  # since the start
    controllers: list[ControllerView] = field(default_factory=list)  # those that share a PostgreSQL store


def fleet_state(
    fleet: Fleet, now: float, store_problem: Problem | None, listed: int = MOST_WAITING_LISTED
) -> State:
    waiting = [demand for demand in fleet.jobs.values() if is_waiting(demand)]
    oldest = heapq.nsmallest(listed, waiting, key=lambda each: (each.job.queued_at, each.job.id))
    problems = fleet.problems | ({"store": store_problem} if store_problem else {})
    top = Headline(Health.UNKNOWN, "store") if store_problem else headline(fleet, now)
    tiers_mode = fleet.policy.tiers.mode
    return State(
        now=now,
        verdict=VerdictView(top.health, HEADLINES[top.health], top.subject),
        started_at=fleet.started_at,
        hosts=[_host(fleet, host) for host in fleet.tiers],
        waiting=live_jobs(fleet, oldest),
        waiting_total=len(waiting),
        problems=[ProblemView(subject, explain_problem(problem)) for subject, problem in problems.items()],
        repos=[RepoView(name, repo.hooked) for name, repo in sorted(fleet.repos.items())],
        quotas=[
            QuotaView(owner, budget.limit, budget.remaining, budget.resets_at)
            for owner, budget in fleet.budgets.items()
            if now < budget.resets_at
        ],
        requests=sum(budget.requests for budget in fleet.budgets.values()),
        counted_requests=sum(budget.counted for budget in fleet.budgets.values()),
        races_lost=fleet.races_lost,
        failed_open=fleet.failed_open,
        tiers_mode=tiers_mode,
        autoscale_mode=fleet.policy.autoscale.mode,
        unmanaged=[standing_view(runner) for runner in fleet.standing.values() if runner.host is None],
        pools=[pool_view(fleet, pool, now) for pool in fleet.pools.values()],
        counts=dict(fleet.counts),
    )


def _host(fleet: Fleet, host: Host) -> HostView:
    spec, report, tiers_mode = host.spec, host.report, fleet.policy.tiers.mode
    return HostView(
        name=host.name,
        up=host.up,
        slots=spec.slots,
        used=host.used[HOST],
        labels=sorted(spec.labels),
        lanes=[LaneView(lane.name, lane.slots, host.used.get(lane.name, 0)) for lane in spec.lanes],
        vitals=report.vitals if report else Vitals(),
        runner_version=report.runner_version if report else "",
        blocked=explain_problem(host.blocker) if host.blocker else None,
        runners=[_runner(runner) for runner in host.runners.values()],
        standing=[standing_view(runner) for _, runner in sorted(host.standing.items())],
        admission_mode=report.admission_mode if report else Mode.OFF,
        tier=tier_view(host) if tiers_mode is not Mode.OFF and host.rank >= 0 and host.standing else None,
        pool=host.instance.pool.name if host.instance else "",
        drained_at=fleet.marks.get(f"drain {host.name}"),
        caches=list(report.caches) if report else [],
    )


def _runner(runner: Runner) -> RunnerView:
    job = runner.demand.job if runner.demand else None
    return RunnerView(
        name=runner.name,
        scope=runner.scope,
        labels=sorted(runner.labels),
        lanes=sorted(runner.lanes),
        stage=runner.stage,
        phase=runner.phase,
        why=explain(runner.reason),
        job_id=job.id if job else None,
        job_name=runner.job_name or (job.name if job else ""),
        busy_since=runner.took_job_at,
    )
