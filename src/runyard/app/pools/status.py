"""The pools as they stand, and what they did and cost over a period."""

import asyncio
import re
from collections.abc import Collection
from dataclasses import dataclass

from runyard.app.access import FleetAccess
from runyard.core.history import Decision
from runyard.insight.pools import PoolView
from runyard.insight.state import ProblemView
from runyard.insight.wording import Explanation, explain
from runyard.store.history import History
from runyard.store.rentals import instance_ids, rentals

MOST_DECISIONS = 10_000
MOST_LISTED = 100
_INSTANCE_ID = re.compile(r"\bi-[0-9a-f]+")  # within the name of one of its runners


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
    period = await asyncio.to_thread(_period, access, pool, live, since, state.now)
    return PoolsStatus(state.now, pools, state.problems, period)


def _period(access: FleetAccess, pool: str, live: Collection[str], since: float, now: float) -> Period:
    killed = access.history.decisions(("rerun", "no-rerun"), since, MOST_DECISIONS)
    with access.database.reading() as connection:
        rented = rentals(connection, pool, live, since, now)
        if pool and killed:
            ids = instance_ids(connection, pool)
            killed = [each for each in killed if not ids.isdisjoint(_INSTANCE_ID.findall(each.runner))]
    skipped = [each for each in killed if each.action == "no-rerun"]
    return Period(
        since=since,
        launches=rented.launches,
        instance_hours=rented.billed_s / 3600,
        spent_usd=rented.spent_usd,
        reclaims=rented.reclaims,
        jobs_killed=len(killed),
        jobs_rerun=len(killed) - len(skipped),
        not_rerun=[_not_rerun(access.history, each) for each in skipped[:MOST_LISTED]],
    )


def _not_rerun(history: History, decision: Decision) -> NotRerun:
    record = None if decision.job_id is None else history.job(decision.job_id)
    name, why = record.job.name if record else "", explain(decision.reason, decision.detail)
    return NotRerun(decision.at, decision.scope, decision.job_id, name, decision.runner, why)
