"""Serve a sandbox on loopback."""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from random import Random
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runyard.sandbox.control import OPERATIONS, Sandbox
from runyard.sandbox.face import (
    accounts,
    broker,
    contents,
    enrolment,
    hooks,
    keys,
    manifests,
    runners,
    workflows,
)
from runyard.sandbox.face.routing import Handler, invalid, refusal, route
from runyard.sandbox.face.runner_files import BROKER
from runyard.sandbox.face.site import Site
from runyard.sandbox.model import GitHub, Refused
from runyard.wire.serving import serving

LOOPBACK = "127.0.0.1"
KEEP_ALIVE_S = 120  # longer than any client's, so that none sends on a connection that we are closing
REST = (
    workflows.HANDLERS
    | runners.HANDLERS
    | accounts.HANDLERS
    | hooks.HANDLERS
    | contents.HANDLERS
    | manifests.HANDLERS
)


@asynccontextmanager
async def serve(port: int = 0, *, seed: int = 0) -> AsyncIterator[Sandbox]:
    """Port 0 takes a free one."""
    keys.as_runner_parameters()  # now, and not in the first registration
    with _listen(port) as listener:
        site = Site(GitHub(Random(seed)), f"http://{LOOPBACK}:{listener.getsockname()[1]}")
        sandbox = Sandbox(site)
        async with serving(_application(site, sandbox), listener, timeout_keep_alive=KEEP_ALIVE_S):
            delivering = asyncio.create_task(site.webhooks.deliver())
            try:
                yield sandbox
            finally:
                site.close()
                delivering.cancel()
                with suppress(asyncio.CancelledError):
                    await delivering


@contextmanager
def _listen(port: int) -> Iterator[socket.socket]:
    # asyncio turns Nagle's algorithm off, with its 40 ms stalls, only when the protocol is named.
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((LOOPBACK, port))
        listener.listen()
        yield listener


def _application(site: Site, sandbox: Sandbox) -> Starlette:
    async def control(request: Request) -> Response:
        try:
            return await _operate(sandbox, request)
        except Refused as error:
            return refusal(error)
        except ValidationError as error:
            return refusal(invalid(error))

    faces: dict[str, dict[str, Handler]] = {
        "/api/v3": REST | enrolment.HANDLERS,
        BROKER: broker.HANDLERS | enrolment.LEGACY_HANDLERS,
        "": {"GET /_downloads/v{version}/{filename}": runners.tarball} | manifests.PAGES,
    }
    routes = [route(site, prefix, *each) for prefix, handlers in faces.items() for each in handlers.items()]
    routes.append(Route("/_sandbox/{operation}", control, methods=["POST"]))
    not_found = dict.fromkeys([404, 405], lambda *_: refusal(Refused(404, "Not Found")))
    return Starlette(routes=routes, exception_handlers=not_found)


async def _operate(sandbox: Sandbox, request: Request) -> Response:
    authorization = request.headers.get("authorization", "")
    if not secrets.compare_digest(authorization.encode(), f"Bearer {sandbox.control_token}".encode()):
        raise Refused(401, "The control API needs `Authorization: Bearer <control token>`.")
    name = request.path_params["operation"]
    if name not in OPERATIONS:
        raise Refused(404, f"No operation {name!r}. Known: {', '.join(sorted(OPERATIONS))}.")
    try:
        arguments = {**json.loads(await request.body() or "{}")}
    except (ValueError, TypeError) as error:
        raise Refused(400, "The body must be a JSON object of the operation's arguments.") from error
    return Response(to_json(_checked(name)(sandbox, **arguments)), media_type="application/json")


@cache
def _checked(name: str) -> Callable[..., Any]:
    check = validate_call(config=ConfigDict(extra="forbid"))
    return check(getattr(Sandbox, name))  # type: ignore[no-any-return]
