"""What needs no login: the health check, and GitHub's signed deliveries."""

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.app.webhooks import Rejected
from runyard.web.refusals import MAX_BODY_BYTES, refusal, refusals


def open_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()

    @router.get(
        "/healthz", responses={503: {"description": "The store cannot be written", "model": dict[str, str]}}
    )
    async def healthz(response: Response) -> dict[str, str]:
        """With PostgreSQL, `role` is `leader` or `follower`. Either can take any request."""
        health = access.health() if isinstance(access, Daemon) else {"status": "ok"}
        if health["status"] != "ok":
            response.status_code = 503
        return health

    if isinstance(access, Daemon):

        @router.post(
            "/webhook", status_code=202, response_class=Response, responses=refusals(400, 401, 413, 503)
        )
        async def webhook(request: Request) -> Response:
            """A `workflow_job` or `workflow_run` event, signed in `X-Hub-Signature-256`."""
            return await _deliver(access, request)

    return router


def with_express_lane(app: ASGIApp, access: FleetAccess) -> ASGIApp:
    """Deliveries of a stated, allowed length skip the framework, which costs more than all else they need."""
    if not isinstance(access, Daemon):
        return app

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) == ("POST", "/webhook"):
            request = Request(scope, receive)
            if 0 < int(request.headers.get("content-length", 0)) <= MAX_BODY_BYTES:
                return await (await _deliver(access, request))(scope, receive, send)
        return await app(scope, receive, send)

    return route


async def _body(receive: Receive) -> bytes:
    """`Request.body` goes through a generator, which costs as much as parsing does."""
    parts = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)


async def _deliver(daemon: Daemon, request: Request) -> Response:
    try:
        await daemon.webhooks.receive(request.headers, await _body(request.receive))
    except ClientDisconnect:
        return Response(status_code=400)
    except Rejected as error:
        return refusal(error.status, str(error))
    return Response(status_code=202)
