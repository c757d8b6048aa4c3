"""What needs no login: the health check, and GitHub's signed deliveries."""

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.github import webhooks


def open_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz", responses={503: {"description": "The store cannot be written"}})
    async def healthz(response: Response) -> dict[str, str]:
        if isinstance(access, Daemon) and (problem := access.controller.store_problem):
            response.status_code = 503
            return {"status": problem.reason}
        return {"status": "ok"}

    if isinstance(access, Daemon):

        @router.post("/webhook", status_code=202, response_class=Response)
        async def webhook(request: Request) -> Response:
            """A `workflow_job` or `workflow_run` event, signed in `X-Hub-Signature-256`."""
            try:
                _take_delivery(access, request, await request.body())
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
