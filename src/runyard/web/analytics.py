"""Reports on the history, for the API and the pages alike."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import APIRouter, Query

from runyard.app.access import FleetAccess
from runyard.insight.analytics.bill import Bill, bill
from runyard.insight.analytics.changes import Changes, changes
from runyard.insight.analytics.decisions import (
    CURSOR_PATTERN,
    DecisionLog,
    Observed,
    Only,
    Topic,
    decision_log,
    observed,
)
from runyard.insight.analytics.periods import LONGEST_PERIOD_S, SHORTEST_PERIOD_S, Period, period_of
from runyard.insight.analytics.series import HostSeries, QueueSeries, host_series, queue_series
from runyard.insight.analytics.times import By, Order, Times, times
from runyard.insight.e2e.report import E2e, e2e
from runyard.store.blocks import DAY_S
from runyard.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")
PeriodS = Annotated[int, Query(ge=SHORTEST_PERIOD_S, le=LONGEST_PERIOD_S, description="Seconds up to now.")]
Limit = Annotated[int, Query(ge=1, le=250)]
Name = Annotated[str, Query(max_length=200)]
Cursor = Annotated[str | None, Query(pattern=CURSOR_PATTERN, description="The `older` of an earlier answer.")]
Instant = Annotated[float | None, Query(ge=0, le=10**11, description="Epoch seconds.")]

# However many dashboards are open, only one report at a time competes with the control loop for the GIL.
_REPORTER = ThreadPoolExecutor(1, "reports")


class Analytics:
    def __init__(self, access: FleetAccess) -> None:
        self._access = access

    async def times(
        self, period_s: PeriodS = DAY_S, by: By = By.REPO, order: Order = Order.JOBS, limit: Limit = 50
    ) -> Times:
        """Waits and durations of the finished jobs that were queued in the period."""
        return await self._report(times, period_s, by, order, limit)

    async def changes(self, period_s: PeriodS = DAY_S, before: Instant = None) -> Changes:
        """Waits, holds and the split between hosts, on either side of each change of the settings."""
        return await self._report(changes, period_s, before)

    async def bill(self, period_s: PeriodS = DAY_S) -> Bill:
        """Utilisation and cost, by host and pool."""
        return await self._report(bill, period_s, await self._access.look(0), self._access.settings.costs)

    async def queue(self, period_s: PeriodS = DAY_S) -> QueueSeries:
        return await self._report(queue_series, period_s, await self._access.look())

    async def vitals(self, period_s: PeriodS = DAY_S, host: Name = "", pool: Name = "") -> HostSeries:
        """Of one host, one pool, or with neither the whole fleet."""
        return await self._report(host_series, period_s, host, pool)

    async def decisions(
        self,
        period_s: PeriodS = DAY_S,
        topic: Annotated[tuple[Topic, ...], Query(max_length=20)] = (),
        only: Only | None = None,
        before: Cursor = None,
        limit: Limit = 50,
    ) -> DecisionLog:
        return await self._report(decision_log, period_s, topic, only, before, limit)

    async def observed(self, period_s: PeriodS = DAY_S) -> Observed:
        """What observe mode would have done, counted."""
        return await self._report(observed, period_s)

    async def e2e(self, period_s: PeriodS = 7 * DAY_S, limit: Limit = 20) -> E2e:
        """Flaky tests, waits, installs, success by browser, and what is ready to be enforced or to block."""
        return await self._report(e2e, period_s, limit)

    async def _report(
        self,
        report: Callable[Concatenate[Database, Period, P], T],
        period_s: int,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        await self._access.catch_up()
        period = period_of(period_s, time.time())
        work = _REPORTER.submit(report, self._access.database, period, *args, **kwargs)
        return await asyncio.wrap_future(work)


def analytics_router(access: FleetAccess) -> APIRouter:
    router, reports = APIRouter(prefix="/analytics"), Analytics(access)
    for name in ("times", "changes", "bill", "queue", "vitals", "decisions", "observed", "e2e"):
        router.add_api_route(f"/{name}", getattr(reports, name))
    return router
