"""`/healthz` is open, `/webhook` is signed, and all else needs the token."""

import asyncio
import hmac
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.core.history import JobRecord
from runyard.github import webhooks
from runyard.insight.glance import LISTED, Glance, glance
from runyard.insight.jobs import (
    Happening,
    JobView,
    happening,
    job_id_in,
    past_job,
    run_id_in,
)
from runyard.insight.state import MOST_WAITING_LISTED, State
from runyard.store.history import History
from runyard.web.hosts import hosts_router, members_router
from runyard.web.runners import runners_router

MAX_BODY_BYTES = 1024 * 1024  # a job's or a run's event is some tens of kB


@dataclass(frozen=True, slots=True)
class Why:
    now: float
    jobs: list[JobView]
    total: int
    story: list[Happening]  # only when one job was found


def build_app(access: FleetAccess) -> FastAPI:
    app = FastAPI(title="runyard", version=version("runyard"), openapi_url=None, max_body_size=MAX_BODY_BYTES)

    async def authorised(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not hmac.compare_digest(given.credentials.encode(), access.api_token.encode()):
            detail = "Send `Authorization: Bearer` with the content of the file `token` in state_dir."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    @app.get("/healthz")
    async def healthz(response: Response) -> dict[str, str]:
        if isinstance(access, Daemon) and (problem := access.controller.store_problem):
            response.status_code = 503
            return {"status": problem.reason}
        return {"status": "ok"}

    routers = [_reads(access), hosts_router(access), runners_router(access)]
    if isinstance(access, Daemon):
        app.include_router(_webhook_router(access))
        routers.append(members_router(access))
    for router in routers:
        app.include_router(router, prefix="/api", dependencies=[Depends(authorised)])
    return app


def _webhook_router(daemon: Daemon) -> APIRouter:
    router = APIRouter()

    @router.post("/webhook", status_code=202)
    async def webhook(request: Request) -> Response:
        try:
            _take_delivery(daemon, request, await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        return Response(status_code=202)

    return router


def _take_delivery(daemon: Daemon, request: Request, body: bytes) -> None:
    headers, secret = request.headers, daemon.webhook_secret
    if secret is None:
        raise HTTPException(401, "No github.webhook_secret_file is set, so no delivery can be trusted.")
    if not webhooks.signed(secret, body, headers.get("x-hub-signature-256")):
        raise HTTPException(401, "The signature is missing, or was not made with github.webhook_secret_file.")
    if daemon.controller.overloaded:
        raise HTTPException(503, "Too many events are waiting. Polling will find this job.")
    try:
        fact = webhooks.parse(headers.get("x-github-event", ""), body, headers.get("content-type", ""))
    except webhooks.BadWebhook as error:
        raise HTTPException(400, str(error)) from None
    if fact is not None:
        daemon.controller.observe(fact)


def _reads(access: FleetAccess) -> APIRouter:
    """All async, so that they read the fleet between two steps."""
    router = APIRouter()

    @router.get("/state")
    async def state() -> State:
        return await access.look()

    @router.get("/glance")
    async def at_a_glance() -> Glance:
        failures = await asyncio.to_thread(access.history.recent_failures, LISTED)
        return glance(await access.look(LISTED), failures)

    @router.get("/why")
    async def why(job: Annotated[str, Query(max_length=500)] = "") -> Why:
        """`job` is a job's or a run's id or address, or part of a name. Without it: every waiting job."""
        text = job.strip()
        jobs, total = await access.live_jobs(text)
        story = []
        if text:
            await access.catch_up()
            jobs = jobs or [*map(past_job, await asyncio.to_thread(_find_past, access.history, text))]
            if len(jobs) == 1:
                story = await asyncio.to_thread(access.history.story, jobs[0].id)
        if text and not jobs:
            raise HTTPException(
                404,
                "No job matches that. "
                "Give the id or address of a job or of a run, or part of a live job's name.",
            )
        return Why(time.time(), jobs, total or len(jobs), [*map(happening, story)])

    return router


def _find_past(history: History, text: str) -> list[JobRecord]:
    job_id, run_id = job_id_in(text), run_id_in(text)
    if job_id is not None and (record := history.job(job_id)):
        return [record]
    return [] if run_id is None else history.jobs_of_run(run_id, MOST_WAITING_LISTED)[::-1]
