"""What a REST call passes through: authentication, rate limits, ETags and paging."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from math import ceil
from typing import Any, TypeVar

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from runyard.sandbox.face.access import App, Level, Token
from runyard.sandbox.face.routing import Handler, invalid, refusal
from runyard.sandbox.face.site import Site
from runyard.sandbox.model import Quota, Refused, Repo, Scope

T = TypeVar("T")

FREE_ENDPOINT = "GET /rate_limit"
OPEN_IF_PUBLIC = (("actions", "read"), ("contents", "read"))


class NotModified(Exception):
    pass


def found(thing: T | None) -> T:
    if thing is None:
        raise Refused(404, "Not Found")
    return thing


def calling_app(site: Site, request: Request) -> App:
    return site.access.app_of(request.headers.get("authorization", ""), site.clock())


@dataclass(slots=True)
class Pager:
    request: Request
    headers: dict[str, str]

    @property
    def number(self) -> int:
        return self._whole("page", 1)

    @property
    def size(self) -> int:
        return min(self._whole("per_page", 30), 100)

    def cut(self, items: Sequence[T]) -> Sequence[T]:
        self.link(len(items))
        return items[(self.number - 1) * self.size : self.number * self.size]

    def link(self, total: int) -> None:
        number, last = self.number, ceil(total / self.size)
        pages = {"prev": number - 1, "first": 1} if number > 1 else {}
        if number < last:
            pages |= {"next": number + 1, "last": last}
        if pages:
            url = self.request.url
            links = (f'<{url.include_query_params(page=to)}>; rel="{rel}"' for rel, to in pages.items())
            self.headers["link"] = ", ".join(links)

    def _whole(self, name: str, default: int) -> int:
        text = self.request.query_params.get(name, "")
        return (int(text) if text.isdecimal() else 0) or default


@dataclass(slots=True)
class Call:
    site: Site
    request: Request
    token: Token
    body: bytes
    now: float
    headers: dict[str, str] = field(default_factory=dict)  # of the answer

    @property
    def pager(self) -> Pager:
        return Pager(self.request, self.headers)

    def repo(self, permission: str | None = None, level: Level = "read") -> Repo:
        params = self.request.path_params
        repo = self.site.github.repos.get(f"{params['owner']}/{params['repo']}".lower())
        repo = found(repo if repo and self.token.sees(repo) else None)
        if permission and (repo.private or (permission, level) not in OPEN_IF_PUBLIC):
            self.token.require(self.token.covers(repo), permission, level)
        return repo

    def scope(
        self, of_repo: str = "administration", of_org: str = "organization_self_hosted_runners"
    ) -> Scope:
        """The repository or organisation that the call is about, given the permission that each asks for."""
        level: Level = "read" if self.request.method == "GET" else "write"
        if org := self.request.path_params.get("org"):
            scope = found(self.site.github.orgs.get(org.lower()))
            self.token.require(self.token.covers_owner(org), of_org, level)
            return scope
        return self.repo(of_repo, level).scope

    def tag(self, version: bytes) -> None:
        """Set the ETag, which holds for this token alone, and stop here if the client has it."""
        digest = sha256(self.token.value.encode() + version).hexdigest()
        self.headers["etag"] = f'W/"{digest}"'
        if f'"{digest}"' in self.request.headers.get("if-none-match", ""):
            raise NotModified


def rest(endpoint: str, act: Callable[[Call], Any], status: int = 200) -> Handler:
    async def handle(site: Site, request: Request) -> Response:
        now, meter = time.time(), site.github.meter
        token = site.access.token_of(request.headers.get("authorization", ""), now)
        call = Call(site, request, token, await request.body(), now)
        if token.quota is None:
            return _perform(call, act, status)
        try:
            if endpoint != FREE_ENDPOINT:
                meter.admit(token.quota, endpoint, now)
        except Refused as error:
            response = refusal(error)
        else:
            response = _perform(call, act, status)
            meter.count(token.quota, endpoint, response.status_code == 304 or endpoint == FREE_ENDPOINT)
        if meter.limits.primary_per_hour is not None:
            figures = {**quota_figures(site, token.quota, now), "resource": "core"}
            response.headers.update({f"x-ratelimit-{name}": str(value) for name, value in figures.items()})
        return response

    return handle


def handlers(acts: Sequence[tuple[str, Callable[[Call], object], int]], *bases: str) -> dict[str, Handler]:
    """Each act, with its status, under each base path, which takes the place of `{}` in its endpoint."""
    return {
        endpoint: rest(endpoint, act, status)
        for template, act, status in acts
        for endpoint in (template.replace("{}", base) for base in bases)
    }


def quota_figures(site: Site, quota: Quota, now: float) -> dict[str, int]:
    limit = found(site.github.meter.limits.primary_per_hour)
    quota.refresh(now)
    remaining = max(0, limit - quota.used)
    return {"limit": limit, "remaining": remaining, "used": quota.used, "reset": ceil(quota.resets_at)}


def _perform(call: Call, act: Callable[[Call], Any], status: int) -> Response:
    try:
        body = act(call)
        if status == 204:
            return Response(status_code=204)
        content = json.dumps(body).encode()
        if call.request.method == "GET" and "etag" not in call.headers:
            call.tag(content)
    except NotModified:
        return Response(status_code=304, headers={"etag": call.headers["etag"]})
    except Refused as error:
        return refusal(error)
    except ValidationError as error:
        return refusal(invalid(error))
    return Response(content, status, call.headers, "application/json; charset=utf-8")
