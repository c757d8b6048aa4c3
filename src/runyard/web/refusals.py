"""How the API says no: always `{"detail": "the cause and the fix"}`, with a status that is described."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as Refused
from starlette.routing import Match

from runyard.core.commands import Reply

MAX_BODY_BYTES = 1024 * 1024  # a job's or a run's event is some tens of kB
TOO_LARGE = "The body is over the limit of 1 MiB."
MOST_FLAWS_LISTED = 10
LONGEST_FLAW = 300

_MEANINGS = {
    400: "A parameter, the body or the Host header is wrong",
    401: "The token or the signature is missing or wrong",
    403: "This token or login may not do that",
    404: "Nothing has that name",
    409: "The fleet declines, as things stand",
    413: TOO_LARGE,
    503: "The store or the controller cannot be reached",
}
_SCHEMA = {
    "type": "object",
    "required": ["detail"],
    "properties": {"detail": {"type": "string", "description": "The cause and the fix"}},
}
_NO_OBJECT = "The body must be a JSON object, sent with `Content-Type: application/json`."


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {"application/json": {"schema": _SCHEMA}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def without_422(description: dict[str, Any]) -> dict[str, Any]:
    """FastAPI describes its own answer to a wrong argument, which is never given."""
    for methods in description["paths"].values():
        for operation in methods.values():
            operation["responses"].pop("422", None)
    for name in ("HTTPValidationError", "ValidationError"):
        description["components"]["schemas"].pop(name, None)
    return description


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII, since it may quote half of a surrogate pair.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def unless_declined(reply: Reply) -> Reply:
    if not reply.ok:
        raise HTTPException(409, "\n".join(reply.lines))
    return reply


async def only_known_parameters(request: Request) -> None:
    """A dependency. A misspelt one would else give the default's answer, as if it were the one asked for."""
    known = [each.alias for each in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            takes = ", ".join(known) or "none"
            raise HTTPException(400, f"{name[:100]}: there is no such parameter. This request takes {takes}.")


def answer_to(request: Request, error: Refused) -> Response:
    if error.status_code == 405:  # the router names the methods of the first route with this path alone
        return refusal(405, error.detail, {"allow": ", ".join(_methods(request))})
    return refusal(error.status_code, TOO_LARGE if error.status_code == 413 else error.detail, error.headers)


def _methods(request: Request) -> Iterator[str]:
    for method, allowed in (("GET", "GET, HEAD"), ("POST", "POST")):
        scope = {**request.scope, "method": method}
        if any(route.matches(scope)[0] is Match.FULL for route in request.app.routes):
            yield allowed


def flaws_in(error: RequestValidationError) -> str:
    return listed([*map(_flaw, error.errors()[: MOST_FLAWS_LISTED + 1])])


def listed(flaws: Sequence[str]) -> str:
    """One to a line, and short however much was wrong."""
    more = ["There are more."] if len(flaws) > MOST_FLAWS_LISTED else []
    return "\n".join([*(flaw[:LONGEST_FLAW] for flaw in flaws[:MOST_FLAWS_LISTED]), *more])


def _flaw(flaw: Mapping[str, Any]) -> str:
    place = ".".join(str(part)[:100] for part in flaw["loc"][1:] if part != "[key]")
    if flaw["type"] == "json_invalid":
        return f"The body is not JSON: {flaw['ctx']['error']}, at character {place}."
    if not place:
        return _NO_OBJECT
    if flaw["type"] == "extra_forbidden":
        return f"{place}: there is no such field. See /api/openapi.json."
    return f"{place}: {flaw['msg'].removeprefix('Value error, ')}."
