"""The pages that report on the history: Capacity's charts and decisions, and Analytics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from runyard.app.settings_edit import in_force, settings_view
from runyard.core.hosts import Pressure
from runyard.insight.analytics.decisions import Only, Topic
from runyard.insight.analytics.series import HostSeries, QueueSeries
from runyard.insight.analytics.times import By, Order
from runyard.insight.state import State
from runyard.store.blocks import DAY_S
from runyard.web.analytics import Analytics, Cursor, Instant, Name, PeriodS
from runyard.web.live import View
from runyard.web.pages import Pages
from runyard.web.rendering import render

DECISIONS_LISTED = 25
GROUPS_LISTED = 25
_PRESSURES = [Pressure.NORMAL, Pressure.WARNING, Pressure.CRITICAL]


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    values: Sequence[float | None]
    bars: bool = False  # else steps


@dataclass(frozen=True, slots=True)
class Chart:
    """As charts.js draws it."""

    at: list[int]
    unit: str  # s or count
    lines: list[Line]
    marks: list[float] = field(default_factory=list)  # instants to point out
    levels: list[str] | None = None  # words for 0, 1, 2 and so on

    @property
    def is_empty(self) -> bool:
        # A count of nothing is a plain zero, where a measure of nothing is a gap.
        nothing = (None, 0) if self.unit == "count" and self.lines[0].bars else (None,)
        return all(value in nothing for line in self.lines for value in line.values)


def add_report_pages(pages: Pages) -> None:
    router, access, reports = pages.router, pages.access, Analytics(pages.access)

    async def changed_at(period_s: int) -> list[float]:
        log = await reports.decisions(period_s, (Topic.SETTINGS,))
        return [decision.at for decision in log.decisions]

    @router.get("/capacity")
    async def capacity(
        request: Request,
        period_s: PeriodS = DAY_S,
        host: Name = "",
        topic: Topic | None = None,
        only: Only | None = None,
        before: Cursor = None,
    ) -> Response:
        chosen = {"period_s": period_s, "host": host, "topic": topic, "only": only}

        async def decisions(_: State) -> str:
            return await render(
                "parts/decisions.html",
                log=await reports.decisions(
                    period_s, (topic,) if topic else (), only, before, DECISIONS_LISTED
                ),
                observed=await reports.observed(period_s),
                chosen=chosen,
                before=before,
            )

        if pages.wants_stream(request):
            return pages.stream(request, View(decisions))
        state, marks = await access.look(0), await changed_at(period_s)
        pools = [pool.name for pool in state.pools]
        vitals = await reports.vitals(period_s, *(("", host) if host in pools else (host, "")))
        return await pages.show_live(
            request,
            "capacity.html",
            View(decisions),
            chosen=chosen,
            places=[*(each.name for each in state.hosts if not each.pool), *pools],
            settings=in_force(access.settings),
            locked=settings_view(access).read_only,
            charts=_queue_charts(await reports.queue(period_s), marks) | _host_charts(vitals, marks),
        )

    @router.get("/analytics")
    async def analytics(
        request: Request, period_s: PeriodS = 7 * DAY_S, by: By = By.REPO, order: Order = Order.JOBS
    ) -> Response:
        """Each section is a template in analytics/, with its figures here."""
        marks = await changed_at(period_s)
        charts = _queue_charts(await reports.queue(period_s), marks)
        return await pages.show(
            request,
            "analytics.html",
            chosen={"period_s": period_s, "by": by, "order": order},
            times=await reports.times(period_s, by, order, GROUPS_LISTED),
            bill=await reports.bill(period_s),
            charts=charts | _host_charts(await reports.vitals(period_s), marks),
        )

    @router.get("/parts/changes")
    async def changes(period_s: PeriodS = 7 * DAY_S, before: Instant = None) -> Response:
        """This and the next come apart from their page, since each takes as long as all the rest."""
        found = await reports.changes(period_s, before)
        return HTMLResponse(await render("analytics/changes.html", changes=found, period_s=period_s))

    @router.get("/parts/e2e")
    async def e2e(period_s: PeriodS = 7 * DAY_S) -> Response:
        found = await reports.e2e(period_s)
        return HTMLResponse(await render("analytics/e2e.html", e2e=found, now=found.period.until))


def _queue_charts(queue: QueueSeries, marks: list[float]) -> dict[str, Chart]:
    waits = [Line("p95", queue.wait_p95_s, bars=True), Line("median", queue.wait_p50_s, bars=True)]
    return {
        "waits": Chart(queue.at, "s", waits, marks),
        "depth": Chart(queue.at, "count", [Line("waiting", queue.depth, bars=True)], marks),
        "jobs": Chart(queue.at, "count", [Line("jobs", queue.jobs, bars=True)], marks),
    }


def _host_charts(vitals: HostSeries, marks: list[float]) -> dict[str, Chart]:
    slots = [Line("on offer", vitals.slots), Line("in use", vitals.used)]
    levels = [_PRESSURES.index(each) if each in _PRESSURES else None for each in vitals.pressure]
    pressure = [Line("memory pressure", levels)]
    return {
        "slots": Chart(vitals.at, "count", slots, marks),
        "pressure": Chart(vitals.at, "count", pressure, marks, [*map(str, _PRESSURES)]),
    }
