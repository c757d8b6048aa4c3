"""Telling GitHub where to send webhooks, and asking how they fare. Everything raises `GitHubError`."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, RootModel

from runyard.core.reasons import Reason
from runyard.github.client import GitHub
from runyard.github.connection import api_base
from runyard.github.errors import GitHubError, none_if_missing
from runyard.github.exchange import Exchange, scope_path
from runyard.github.payloads import Id, decode
from runyard.github.permissions import for_hooks

EVENTS = ("workflow_job", "workflow_run")
RECENT_DELIVERIES = 30
APP_CONFIG = "/app/hook/config"


@dataclass(frozen=True, slots=True)
class HookHealth:
    url: str  # without a login or a query, either of which may be a secret
    active: bool  # GitHub does not say so of an App's, which counts as active
    status_codes: tuple[int, ...]  # of recent deliveries, newest first; 0 where nothing answered


class Config(BaseModel):
    url: str | None = None


class Subscriber(BaseModel):
    events: list[str]

    @property
    def sends_jobs(self) -> bool:
        return not {"workflow_job", "*"}.isdisjoint(self.events)


class Hook(Subscriber):
    id: Id
    active: bool
    config: Config


class Delivery(BaseModel):
    status_code: int


Hooks = RootModel[list[Hook]]
Deliveries = RootModel[list[Delivery]]


async def ensure_webhook(github: GitHub, scope: str, url: str, secret: str) -> None:
    """Of a repository or an organisation. The secret is always written, since it cannot be read back."""
    exchange, needs = github.exchange(scope), for_hooks(scope, "write")
    wanted = {"config": _config(url, secret), "events": EVENTS, "active": True}
    ours = [hook for hook in await _hooks(exchange, scope, "write") if hook.config.url == url]
    if not ours:
        await exchange.write("POST", _path(scope), needs, {"name": "web", **wanted})
        return
    for twin in ours[1:]:  # GitHub refuses two with one address and an event in common
        await exchange.write("DELETE", f"{_path(scope)}/{twin.id}", needs)
    await exchange.write("PATCH", f"{_path(scope)}/{ours[0].id}", needs, wanted)


async def remove_webhook(github: GitHub, scope: str, url: str) -> bool:
    """Whether there was one."""
    exchange = github.exchange(scope)
    ours = [hook for hook in await _hooks(exchange, scope, "write") if hook.config.url == url]
    for hook in ours:
        await exchange.write("DELETE", f"{_path(scope)}/{hook.id}", for_hooks(scope, "write"))
    return bool(ours)


def parked_url(github_url: str) -> str:
    """No call switches an App's hook on or off. While nobody listens, its events stay at GitHub itself."""
    return f"{api_base(github_url)}/runyard/no-webhook"


async def ensure_app_webhook(github: GitHub, url: str, secret: str) -> None:
    """An App has one hook for all its installations. One that goes elsewhere is left alone, and refused."""
    present = await _app_url(github)
    if present is None:
        raise GitHubError(
            Reason.MISSING_PERMISSION,
            f"the App sends no job events; on its settings page, switch on its webhook with the URL {url}, "
            'and subscribe to "Workflow job" and "Workflow run"',
        )
    if present not in (url, parked_url(github.url)):
        raise GitHubError(
            Reason.NAME_TAKEN,
            f"the App's webhook goes to {_shown(present)}; if nothing there needs it, "
            f"change its URL to {url} on the App's settings page",
        )
    await github.as_app("PATCH", APP_CONFIG, _config(url, secret))


async def remove_app_webhook(github: GitHub, url: str) -> bool:
    """Whether it went to that URL."""
    if ours := await _app_url(github) == url:
        await github.as_app("PATCH", APP_CONFIG, {"url": parked_url(github.url)})
    return ours


async def webhook_health(github: GitHub, scope: str) -> list[HookHealth]:
    """The hooks that send `workflow_job`: the App's own if there is one, or else the scope's."""
    query = f"deliveries?per_page={RECENT_DELIVERIES}"
    if github.is_app and (url := await _app_url(github)) and url != parked_url(github.url):
        codes = _status_codes(await github.as_app("GET", f"/app/hook/{query}"))
        return [HookHealth(_shown(url), True, codes)]
    exchange, found = github.exchange(scope), []
    for hook in await _hooks(exchange, scope, "read"):
        if hook.sends_jobs:
            path = f"{_path(scope)}/{hook.id}/{query}"
            codes = await exchange.read(path, for_hooks(scope, "read"), _status_codes)
            found.append(HookHealth(_shown(hook.config.url or ""), hook.active, codes))
    return found


async def _hooks(exchange: Exchange, scope: str, access: Literal["read", "write"]) -> list[Hook]:
    return await exchange.read_all(
        _path(scope), for_hooks(scope, access), lambda body: decode(Hooks, body).root
    )


async def _app_url(github: GitHub) -> str | None:
    """None unless the App has a hook that sends job events."""
    if not decode(Subscriber, await github.as_app("GET", "/app")).sends_jobs:
        return None
    body = await none_if_missing(github.as_app("GET", APP_CONFIG))
    return (decode(Config, body).url or None) if body else None


def _path(scope: str) -> str:
    return f"{scope_path(scope)}/hooks"


def _config(url: str, secret: str) -> dict[str, str]:
    return {"url": url, "secret": secret, "content_type": "json", "insecure_ssl": "0"}


def _status_codes(body: bytes) -> tuple[int, ...]:
    return tuple(each.status_code for each in decode(Deliveries, body).root)


def _shown(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
