"""The whole HTTP face. `/healthz` is open, `/webhook` is signed, and all else needs a token or a login."""

import asyncio
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.app.lint.report import LintReport
from runyard.app.upkeep.report import UpkeepReport
from runyard.app.whatif.scenarios import Scenarios
from runyard.core.journal import Unwritable
from runyard.store.database import StoreError
from runyard.web.alerts import Alerts, alerts_router
from runyard.web.analytics import analytics_router
from runyard.web.capacity import capacity_router
from runyard.web.e2e import e2e_router
from runyard.web.export import export_router
from runyard.web.fence import Fence
from runyard.web.gate import Gate
from runyard.web.hosts import hosts_router, members_router
from runyard.web.lint import lint_router
from runyard.web.login import access_router, login_router
from runyard.web.metrics import metrics_router
from runyard.web.pages import NotLoggedIn, Pages, add_check_pages, add_fleet_pages, add_settings_pages
from runyard.web.pools import pools_router
from runyard.web.reads import reads_router
from runyard.web.rendering import render
from runyard.web.reports import add_report_pages
from runyard.web.runners import runners_router
from runyard.web.upkeep import upkeep_router
from runyard.web.webhook import open_router

MAX_BODY_BYTES = 1024 * 1024  # a job's or a run's event is some tens of kB


@dataclass(frozen=True, slots=True)
class Refusal:
    detail: str  # the cause and the fix


_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "No token, or a wrong one"},
    "default": {"model": Refusal, "description": "Refused, with the cause and the fix"},
}


def build_app(access: FleetAccess, notice: str = "") -> FastAPI:
    """Await `app.state.close()` before its server stops: that ends the live pages and any replay."""
    app = FastAPI(title="runyard", version=version("runyard"), openapi_url=None, max_body_size=MAX_BODY_BYTES)
    gate, scenarios, lint, upkeep = Gate(access), Scenarios(access), LintReport(access), UpkeepReport(access)
    app.include_router(open_router(access))

    routers = [
        reads_router(access),
        hosts_router(access),
        *([members_router(access)] if isinstance(access, Daemon) else []),
        runners_router(access),
        pools_router(access),
        capacity_router(access, scenarios),
        analytics_router(access),
        e2e_router(access),
        export_router(access),
        alerts_router(access),
        lint_router(lint),
        upkeep_router(upkeep),
        access_router(gate),
        _description_router(app),
    ]
    for router in routers:
        app.include_router(router, prefix="/api", dependencies=[Depends(gate.admit)], responses=_REFUSALS)
    app.include_router(metrics_router(access), dependencies=[Depends(gate.admit)], responses=_REFUSALS)

    pages = Pages(access, gate, notice)
    add_fleet_pages(pages, Alerts(access))
    add_settings_pages(pages, scenarios)
    add_report_pages(pages)
    add_check_pages(pages, lint, upkeep)
    app.include_router(pages.router)
    app.include_router(login_router(gate))
    app.mount("/static", StaticFiles(packages=[("runyard.web", "static")]))

    app.add_middleware(Fence, listen=access.settings.listen)
    app.add_exception_handler(NotLoggedIn, _ask_to_log_in)
    for failure in _outages(access):
        app.add_exception_handler(failure, _unavailable)

    async def close() -> None:
        pages.live.close()
        await scenarios.cancel()

    app.state.close = close
    return app


def _outages(access: FleetAccess) -> list[type[Exception]]:
    if not access.settings.aws.serverless:
        return [Unwritable, StoreError]
    from runyard.aws.account import AwsError  # with boto3, which is an extra

    return [Unwritable, StoreError, AwsError]


def _description_router(app: FastAPI) -> APIRouter:
    router = APIRouter()

    @router.get("/openapi.json")
    async def description() -> dict[str, Any]:
        return await asyncio.to_thread(app.openapi)

    return router


async def _ask_to_log_in(_: Request, __: Exception) -> Response:
    return HTMLResponse(await render("login.html"), 401)


async def _unavailable(request: Request, error: Exception) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(await render("unavailable.html", cause=str(error)), 503)
    return JSONResponse({"detail": str(error)}, 503)
