"""The pools as they stand, and what they did and cost over a period."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from runyard.app.access import FleetAccess
from runyard.core.history import Decision, InstanceRecord
from runyard.core.reasons import Reason
from runyard.insight.pools import PoolView
from runyard.insight.state import ProblemView
from runyard.insight.wording import Explanation, explain
from runyard.store.history import History

MOST_DECISIONS = 10_000
MOST_LISTED = 100
LEAST_BILLED_S = 60.0


@dataclass(frozen=True, slots=True)
class NotRerun:
    at: float
    repo: str
    job_id: int | None
    job_name: str
    runner: str
    why: Explanation


@dataclass(frozen=True, slots=True)
class Period:
    since: float
    launches: int
    instance_hours: float
    spent_usd: float  # on instances alone, at the price that each was launched at
    reclaims: int
    jobs_killed: int
    jobs_rerun: int
    not_rerun: list[NotRerun]  # the newest first, up to `MOST_LISTED`


@dataclass(frozen=True, slots=True)
class PoolsStatus:
    now: float
    pools: list[PoolView]
    problems: list[ProblemView]
    period: Period


async def pools_status(access: FleetAccess, period_s: float, pool: str) -> PoolsStatus:
    """`pool` is empty for all of them."""
    state = await access.look(0)
    await access.catch_up()
    pools = [each for each in state.pools if pool in ("", each.name)]
    live = {instance.id for each in pools for instance in each.instances}
    since = max(0.0, state.now - period_s)
    period = await asyncio.to_thread(_period, access.history, pool, live, since, state.now)
    return PoolsStatus(state.now, pools, state.problems, period)


def _period(history: History, pool: str, live: Collection[str], since: float, now: float) -> Period:
    # One with no end that is not live lost its end in a crash, and would otherwise cost for ever.
    instances = [
        each
        for each in history.instances(since)
        if pool in ("", each.pool) and (each.ended_at is not None or each.id in live)
    ]
    killed = history.decisions(("rerun", "no-rerun"), since, MOST_DECISIONS)
    if pool:
        ids = [each.id for each in history.instances(0) if each.pool == pool]
        killed = [each for each in killed if any(instance in each.runner for instance in ids)]
    skipped = [each for each in killed if each.action == "no-rerun"]
    return Period(
        since=since,
        launches=sum(each.launched_at >= since for each in instances),
        instance_hours=sum(_billed_hours(each, since, now) for each in instances),
        spent_usd=sum(_billed_hours(each, since, now) * each.hourly_usd for each in instances),
        reclaims=sum(each.reason is Reason.RECLAIMED for each in instances),
        jobs_killed=len(killed),
        jobs_rerun=len(killed) - len(skipped),
        not_rerun=[_not_rerun(history, each) for each in skipped[:MOST_LISTED]],
    )


def _billed_hours(instance: InstanceRecord, since: float, now: float) -> float:
    until = (
        now if instance.ended_at is None else max(instance.ended_at, instance.launched_at + LEAST_BILLED_S)
    )
    return max(0.0, until - max(since, instance.launched_at)) / 3600


def _not_rerun(history: History, decision: Decision) -> NotRerun:
    record = None if decision.job_id is None else history.job(decision.job_id)
    name, why = record.job.name if record else "", explain(decision.reason, decision.detail)
    return NotRerun(decision.at, decision.scope, decision.job_id, name, decision.runner, why)
