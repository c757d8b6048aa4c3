"""What every request passes through: the call log, injected faults and GitHub's error bodies."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from math import ceil

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runyard.sandbox.face.access import Forbidden
from runyard.sandbox.face.site import Fault, LoggedCall, Site
from runyard.sandbox.model import Refused

Handler = Callable[[Site, Request], Awaitable[Response]]


def route(site: Site, prefix: str, endpoint: str, handler: Handler) -> Route:
    async def serve(request: Request) -> Response:
        path, query = request.scope["path"].removeprefix(prefix), request.scope["query_string"].decode()
        call = LoggedCall(time.time(), endpoint, f"{path}?{query}" if query else path)
        site.calls.append(call)
        try:
            await request.body()
            if fault := _take_fault(site, call):
                response = await _suffer(fault, site, request, handler)
            else:
                response = await _answer(site, request, handler)
        except ClientDisconnect:
            response = Response(status_code=499)
        call.status = response.status_code
        response.headers["date"] = formatdate(site.clock(), usegmt=True)
        return response

    method, _, template = endpoint.partition(" ")
    typed = template.replace("_id}", "_id:int}").replace("{path}", "{path:path}")
    return Route(prefix + typed, serve, methods=[method])


def refusal(error: Refused) -> Response:
    headers = {}
    if error.retry_after_s is not None:
        headers["retry-after"] = str(ceil(error.retry_after_s))
    if isinstance(error, Forbidden):
        headers["x-accepted-github-permissions"] = error.accepted
    body = {
        "message": error.message,
        "documentation_url": "https://docs.github.com/rest",
        "status": str(error.status),
    }
    return JSONResponse(body, error.status, headers)


def invalid(error: ValidationError) -> Refused:
    faults = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}" for each in error.errors())
    return Refused(422, f"Invalid request. {'; '.join(faults)}")


async def wait_unless_gone(request: Request, event: asyncio.Event, timeout_s: float | None) -> None:
    """Wait for the event or the timeout; raise ClientDisconnect as soon as the client hangs up."""
    gone = asyncio.ensure_future(request.receive())
    happened = asyncio.ensure_future(event.wait())
    try:
        await asyncio.wait([gone, happened], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if gone.done():
            raise ClientDisconnect
    finally:
        gone.cancel()
        happened.cancel()


async def _answer(site: Site, request: Request, handler: Handler) -> Response:
    try:
        return await handler(site, request)
    except Refused as error:
        return refusal(error)
    except ValidationError as error:
        return refusal(invalid(error))
    finally:
        site.pump()


def _take_fault(site: Site, call: LoggedCall) -> Fault | None:
    for fault in site.faults:
        if fault.times != 0 and call.matches(fault.match):
            if fault.times is not None:
                fault.times -= 1
            return fault
    return None


async def _suffer(fault: Fault, site: Site, request: Request, handler: Handler) -> Response:
    cleared = site.faults_cleared
    response = await _answer(site, request, handler) if fault.after else None
    token = site.access.tokens.get(request.headers.get("authorization", "").partition(" ")[2])
    quota = token.quota if token else None
    if quota:
        quota.in_flight += 1
    try:
        if fault.hang:
            await wait_unless_gone(request, cleared, None)
        elif fault.delay_s:
            with suppress(TimeoutError):  # a slow request takes effect even if its client has given up
                await asyncio.wait_for(cleared.wait(), fault.delay_s)
    finally:
        if quota:
            quota.in_flight -= 1
    if fault.status:
        return refusal(Refused(fault.status, fault.message, fault.retry_after_s))
    return response or await _answer(site, request, handler)
