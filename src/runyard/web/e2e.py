"""The report on Playwright's tests, for the API and the Analytics page alike."""

from fastapi import APIRouter

from runyard.app.access import FleetAccess
from runyard.insight.e2e.report import E2e, e2e
from runyard.store.blocks import DAY_S
from runyard.web.analytics import Analytics, Limit, PeriodS


class E2eAnalytics(Analytics):
    async def e2e(self, period_s: PeriodS = 7 * DAY_S, limit: Limit = 20) -> E2e:
        """Flaky tests, waits, installs, success by browser, and what is ready to be enforced or to block."""
        return await self._report(e2e, period_s, limit)


def e2e_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()
    router.add_api_route("/analytics/e2e", E2eAnalytics(access).e2e)
    return router
