"""REST: the webhooks of repositories, organisations and Apps."""

from collections.abc import Callable

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from runyard.sandbox.face.bodies import LONG_AGO, Json, timestamp
from runyard.sandbox.face.gateway import Call, Pager, calling_app, found, handlers
from runyard.sandbox.face.site import Site
from runyard.sandbox.face.webhooks import Hook
from runyard.sandbox.model import Refused, Scope

MOST_HOOKS = 20


class Config(BaseModel):
    url: str = Field(pattern=r"^https?://[^\s/\[\]]+(/\S*)?$")
    secret: str = ""
    content_type: str = "form"


class Wanted(BaseModel):
    name: str = ""
    config: Config | None = None
    events: list[str] = ["push"]
    active: bool = True


def list_hooks(call: Call) -> list[Json]:
    return [_body(call, hook) for hook in call.pager.cut(call.site.webhooks.of(_scope(call)))]


def create_hook(call: Call) -> Json:
    scope, wanted, webhooks = _scope(call), Wanted.model_validate_json(call.body), call.site.webhooks
    config, others = wanted.config, webhooks.of(scope)
    if config is None or ("org" in call.request.path_params and wanted.name != "web"):
        raise Refused(422, "Validation Failed")
    overlaps = any(each.url == config.url and {*each.events} & {*wanted.events} for each in others)
    if overlaps or len(others) >= MOST_HOOKS:
        raise Refused(422, "Validation Failed")
    hook = Hook(
        next(webhooks.ids),
        scope,
        config.url,
        config.secret,
        wanted.events,
        wanted.active,
        config.content_type,
    )
    webhooks.add(hook)
    return _body(call, hook)


def update_hook(call: Call) -> Json:
    """A secret that is not given again is lost."""
    hook, wanted = _hook(call), Wanted.model_validate_json(call.body)
    hook.secret, hook.active = "", wanted.active
    if config := wanted.config:
        hook.url, hook.secret, hook.content_type = config.url, config.secret, config.content_type
    if "events" in wanted.model_fields_set:
        hook.events = wanted.events
    call.site.webhooks.resubscribe()
    return _body(call, hook)


def delete_hook(call: Call) -> None:
    call.site.webhooks.remove(_hook(call))


def list_deliveries(call: Call) -> list[Json]:
    return _deliveries(_hook(call), call.pager)


async def app_config(site: Site, request: Request) -> Response:
    return JSONResponse(_config(_app_hook(site, request)))


async def update_app_config(site: Site, request: Request) -> Response:
    """No call makes a hook for an App that has none, or switches one on."""
    hook = _app_hook(site, request)
    known = {"url": hook.url, "secret": hook.secret, "content_type": hook.content_type}
    config = Config.model_validate(known | await request.json())
    hook.url, hook.secret, hook.content_type = config.url, config.secret, config.content_type
    return JSONResponse(_config(hook))


async def app_deliveries(site: Site, request: Request) -> Response:
    return JSONResponse(_deliveries(_app_hook(site, request), Pager(request, {})))


def _scope(call: Call) -> Scope:
    return call.scope("repository_hooks", "organization_hooks")


def _hook(call: Call) -> Hook:
    by_id = {hook.id: hook for hook in call.site.webhooks.of(_scope(call))}
    return found(by_id.get(call.request.path_params["hook_id"]))


def _app_hook(site: Site, request: Request) -> Hook:
    return found(site.webhooks.of(calling_app(site, request)) or None)[0]


def _config(hook: Hook) -> Json:
    masked = {"secret": "********"} if hook.secret else {}
    return {"url": hook.url, "content_type": hook.content_type, "insecure_ssl": "0", **masked}


def _body(call: Call, hook: Hook) -> Json:
    in_org = "org" in call.request.path_params
    url = f"{call.site.bodies.api}/{'orgs' if in_org else 'repos'}/{_scope(call).name}/hooks/{hook.id}"
    code = hook.log[-1].status if hook.log else None
    return {
        "id": hook.id,
        "type": "Organization" if in_org else "Repository",
        "name": "web",
        "active": hook.active,
        "events": hook.events,
        "config": _config(hook),
        "url": url,
        "test_url": f"{url}/test",
        "ping_url": f"{url}/pings",
        "last_response": {"code": code, "status": "active" if hook.log else "unused", "message": None},
        "created_at": LONG_AGO,
        "updated_at": LONG_AGO,
    }


def _deliveries(hook: Hook, pager: Pager) -> list[Json]:
    """The newest page alone."""
    answered = [(number, each) for number, each in enumerate(hook.log, 1) if each.status is not None]
    return [
        {
            "id": number,
            "guid": each.guid,
            "delivered_at": timestamp(each.sent_at),
            "redelivery": False,
            "duration": 0,
            "status": f"HTTP {each.status}" if each.status else "failed to connect to host",
            "status_code": each.status,
            "event": each.event,
            "action": each.action or None,
            "installation_id": None,
            "repository_id": None,
        }
        for number, each in reversed(answered[-pager.size :])
    ]


_ACTS: list[tuple[str, Callable[[Call], object], int]] = [
    ("GET {}/hooks", list_hooks, 200),
    ("POST {}/hooks", create_hook, 201),
    ("PATCH {}/hooks/{hook_id}", update_hook, 200),
    ("DELETE {}/hooks/{hook_id}", delete_hook, 204),
    ("GET {}/hooks/{hook_id}/deliveries", list_deliveries, 200),
]

HANDLERS = handlers(_ACTS, "/repos/{owner}/{repo}", "/orgs/{org}") | {
    "GET /app/hook/config": app_config,
    "PATCH /app/hook/config": update_app_config,
    "GET /app/hook/deliveries": app_deliveries,
}
