"""The whole HTTP face. `/healthz` is open, `/webhook` is signed, and all else needs a token or a login."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from runyard.app.access import FleetAccess
from runyard.app.lint.report import LintReport
from runyard.app.upkeep.report import UpkeepReport
from runyard.app.whatif.scenarios import Scenarios
from runyard.core.journal import Unwritable
from runyard.store.database import StoreError
from runyard.web.alerts import Alerts, alerts_router
from runyard.web.analytics import analytics_router
from runyard.web.capacity import capacity_router
from runyard.web.export import export_router
from runyard.web.fence import Fence
from runyard.web.gate import Gate
from runyard.web.hosts import hosts_router
from runyard.web.lint import lint_router
from runyard.web.login import access_router, login_router
from runyard.web.metrics import metrics_router
from runyard.web.pages import NotLoggedIn, Pages, add_check_pages, add_fleet_pages, add_settings_pages
from runyard.web.pools import pools_router
from runyard.web.reads import reads_router
from runyard.web.refusals import (
    MAX_BODY_BYTES,
    answer_to,
    flaws_in,
    only_known_parameters,
    refusals,
    without_422,
)
from runyard.web.rendering import render
from runyard.web.reports import add_report_pages
from runyard.web.runners import runners_router
from runyard.web.upkeep import upkeep_router
from runyard.web.webhook import open_router


def build_app(access: FleetAccess, notice: str = "") -> FastAPI:
    """Await `app.state.close()` before its server stops: that ends the live pages and any replay."""
    app = FastAPI(title="runyard", version=version("runyard"), openapi_url=None)
    gate, scenarios, lint, upkeep = Gate(access), Scenarios(access), LintReport(access), UpkeepReport(access)
    app.include_router(open_router(access))

    routers = [
        reads_router(access),
        hosts_router(access),
        runners_router(access),
        pools_router(access),
        capacity_router(access, scenarios),
        analytics_router(access),
        export_router(access),
        alerts_router(access),
        lint_router(lint),
        upkeep_router(upkeep),
        access_router(gate),
        _description_router(app),
    ]
    admit, refused = Depends(gate.admit), refusals(400, 401, 403, 413, 503)
    for router in routers:
        checks = [admit, Depends(only_known_parameters)]
        app.include_router(router, prefix="/api", dependencies=checks, responses=refused)
    app.include_router(metrics_router(access), dependencies=[admit], responses=refused)

    pages = Pages(access, gate, notice)
    add_fleet_pages(pages, Alerts(access))
    add_settings_pages(pages, scenarios)
    add_report_pages(pages)
    add_check_pages(pages, lint, upkeep)
    app.include_router(pages.router)
    app.include_router(login_router(gate))
    app.mount("/static", StaticFiles(packages=[("runyard.web", "static")]))

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)  # for one of unstated length
    app.add_middleware(Fence, listen=access.settings.listen)
    app.add_exception_handler(NotLoggedIn, _ask_to_log_in)
    for failure in (HTTPException, RequestValidationError, *_outages(access)):
        app.add_exception_handler(failure, _refuse)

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
        return without_422(await asyncio.to_thread(app.openapi))

    return router


async def _ask_to_log_in(_: Request, __: Exception) -> Response:
    return HTMLResponse(await render("login.html"), 401)


async def _refuse(request: Request, error: Exception) -> Response:
    """A browser that has gone to a wrong address gets a page."""
    if isinstance(error, HTTPException):
        refused = error
    elif isinstance(error, RequestValidationError):
        refused = HTTPException(400, flaws_in(error))
    else:
        refused = HTTPException(503, str(error))
    if "text/html" in request.headers.get("accept", ""):
        page = await render("unavailable.html", status=refused.status_code, cause=refused.detail)
        return HTMLResponse(page, refused.status_code, refused.headers)
    return answer_to(request, refused)
