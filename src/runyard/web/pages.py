"""The dashboard's pages. They show what the JSON API gives, and their buttons call it."""

import time
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.sse import EventSourceResponse

from runyard.app.access import FleetAccess
from runyard.app.lint.report import LintReport
from runyard.app.settings_edit import settings_view
from runyard.app.upkeep.report import UpkeepReport
from runyard.app.whatif.scenarios import Scenarios
from runyard.insight.glance import ADVISED_ON
from runyard.web import views
from runyard.web.alerts import Alerts
from runyard.web.gate import Gate, Right
from runyard.web.live import Live, View
from runyard.web.reads import Search
from runyard.web.rendering import render


class NotLoggedIn(Exception):
    pass


class Pages:
    """`notice` stands at the top of each."""

    def __init__(self, access: FleetAccess, gate: Gate, notice: str) -> None:
        self.router = APIRouter(include_in_schema=False, dependencies=[Depends(self._admit)])
        self.access = access
        self.live = Live(access)
        self._gate = gate
        self._notice = notice

    async def _admit(self, request: Request) -> None:
        request.state.right = await self._gate.of_browser(request)
        if request.state.right is None:
            raise NotLoggedIn

    async def show(self, request: Request, template: str, source: str = "", **context: object) -> Response:
        html = await render(
            template,
            path=request.url.path,
            now=time.time(),
            version=request.app.version,
            read_only=request.state.right is Right.READ,
            notice=self._notice,
            source=source,
            **context,
        )
        return HTMLResponse(html)

    async def show_live(self, request: Request, template: str, view: View, **context: object) -> Response:
        """The same address gives the page, or to an EventSource the stream of its live part."""
        if self.wants_stream(request):
            return self.stream(request, view)
        address = _address(request)
        drawn = self.live.drawn(address) or await view.draw(await self.access.look(view.listed))
        return await self.show(request, template, address, live=drawn, **context)

    def wants_stream(self, request: Request) -> bool:
        return request.headers.get("accept") == "text/event-stream"

    def stream(self, request: Request, view: View) -> Response:
        address = _address(request)
        if not self.live.has_room_for(address):
            return Response(status_code=503)
        events = self.live.watch(address, view, partial(self._gate.of_browser, request))
        return EventSourceResponse(events, headers={"x-accel-buffering": "no"})


def _address(request: Request) -> str:
    return f"{request.url.path}?{request.url.query}"


def add_fleet_pages(pages: Pages, alerts: Alerts) -> None:
    router, access = pages.router, pages.access

    @router.get("/live", status_code=204)
    async def still_logged_in() -> None:
        pass

    @router.get("/")
    async def overview(request: Request) -> Response:
        view = View(partial(views.overview, access, alerts), ADVISED_ON)
        return await pages.show_live(request, "overview.html", view)

    @router.get("/hosts")
    async def hosts(
        request: Request, q: Search = "", page: Annotated[int, Query(ge=1, le=10**6)] = 1
    ) -> Response:
        view = View(partial(views.hosts, access, q.strip(), page))
        return await pages.show_live(request, "hosts.html", view, q=q)

    @router.get("/jobs")
    async def jobs(request: Request, q: Search = "") -> Response:
        view = View(partial(views.jobs, access, q.strip()), 0 if q.strip() else views.JOBS_LISTED)
        return await pages.show_live(request, "jobs.html", view, q=q)

    @router.get("/jobs/{job_id:int}")
    async def job(request: Request, job_id: int) -> Response:
        view = View(partial(views.job, access, job_id))
        return await pages.show_live(request, "job.html", view, job_id=job_id)


def add_settings_pages(pages: Pages, scenarios: Scenarios) -> None:
    router, access = pages.router, pages.access

    async def editable() -> dict[str, object]:
        own = access.settings.host.spec.name if access.settings.host.in_process else ""
        others = [host for host in (await access.look(0)).hosts if host.name != own and not host.pool]
        return {"view": settings_view(access), "own_host": own, "others": others}

    def latest() -> dict[str, object]:
        return {"run": scenarios.latest, "editable": not settings_view(access).read_only}

    @router.get("/capacity/settings")
    async def settings(request: Request) -> Response:
        return await pages.show(request, "settings.html", "", **await editable())

    @router.get("/capacity/replay")
    async def replay(request: Request) -> Response:
        return await pages.show(request, "replay.html", "", **await editable(), **latest())

    @router.get("/parts/scenario")
    async def scenario() -> Response:
        return HTMLResponse(await render("parts/scenario.html", **latest()))


def add_check_pages(pages: Pages, lint: LintReport, upkeep: UpkeepReport) -> None:
    @pages.router.get("/lint")
    async def findings(request: Request, refresh: bool = False) -> Response:
        github_url = pages.access.settings.github.url
        return await pages.show(request, "lint.html", lint=lint.look(refresh), github_url=github_url)

    @pages.router.get("/upkeep")
    async def checks(request: Request, refresh: bool = False) -> Response:
        return await pages.show(request, "upkeep.html", upkeep=upkeep.look(refresh))
