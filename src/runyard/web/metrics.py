"""`/metrics`, for Prometheus."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from runyard.app.access import FleetAccess
from runyard.insight.state import State
from runyard.store.ended import EndedJobs


def metrics_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        text = await asyncio.to_thread(_exposition, await access.look(), access.history.ended)
        return Response(text, media_type="text/plain; version=0.0.4")

    return router


def _exposition(state: State, ended: EndedJobs) -> bytes:
    from runyard.insight.metrics import exposition  # a controller that nobody scrapes is spared the library

    return exposition(state, ended)
