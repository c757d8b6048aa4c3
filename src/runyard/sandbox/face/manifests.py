"""Making an App from a manifest, and installing it. The person at the browser agrees at once."""

import re
import secrets
from urllib.parse import parse_qs, urlencode

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from runyard.sandbox.face import keys
from runyard.sandbox.face.access import USER, App, Permissions
from runyard.sandbox.face.gateway import calling_app, found
from runyard.sandbox.face.routing import Handler
from runyard.sandbox.face.site import Site
from runyard.sandbox.face.webhooks import Hook
from runyard.sandbox.model import Refused

TOKEN_LIFE_S = 3600


class HookAttributes(BaseModel):
    url: str = Field(min_length=1)  # also of a hook that is not active
    active: bool = True


class Manifest(BaseModel, extra="forbid"):
    name: str = Field(min_length=1, max_length=34)
    url: str = Field(min_length=1)
    description: str = ""
    redirect_url: str = Field(pattern=r"^https?://[^?#]+$")
    public: bool = False
    hook_attributes: HookAttributes | None = None
    default_permissions: Permissions = {}
    default_events: list[str] = []


async def create(site: Site, request: Request) -> Response:
    org = request.path_params.get("org")
    owner = found(site.github.orgs.get(org.lower())).name if org else USER
    [text] = parse_qs((await request.body()).decode()).get("manifest", [""])
    manifest, access = Manifest.model_validate_json(text), site.access
    slug, events = re.sub(r"[^a-z0-9]+", "-", manifest.name.lower()), manifest.default_events
    if any(app.slug == slug for app in access.apps):
        raise Refused(422, "Name is already taken")
    if events and not (manifest.hook_attributes and "actions" in manifest.default_permissions):
        raise Refused(422, "Default events need a hook, and permissions that support them")
    permissions = manifest.default_permissions
    app = App(next(access.app_ids), permissions, TOKEN_LIFE_S, None, {}, slug, owner, manifest.public, events)
    access.apps.append(app)
    if hook := manifest.hook_attributes:
        site.webhooks.add(
            Hook(next(site.webhooks.ids), app, hook.url, secrets.token_hex(20), events, hook.active)
        )
    code = secrets.token_hex(20)
    access.app_codes[code] = app
    query = {"code": code, "state": request.query_params.get("state", "")}
    return RedirectResponse(f"{manifest.redirect_url}?{urlencode(query)}", 302)


async def convert(site: Site, request: Request) -> Response:
    app = found(site.access.app_codes.pop(request.path_params["code"], None))
    secret = next((hook.secret for hook in site.webhooks.of(app)), None)
    issued = {"pem": keys.as_pem(), "client_secret": secrets.token_hex(20), "webhook_secret": secret}
    return JSONResponse(site.bodies.app(app) | issued, 201)


async def install(site: Site, request: Request) -> Response:
    """On all the repositories of its owner or, if it is public, of every account."""
    access, slug = site.access, request.path_params["slug"]
    app = found(next((app for app in access.apps if app.slug == slug), None))
    accounts = {app.owner, *(repo.owner for repo in site.github.repos.values() if app.public)}
    for account in sorted(accounts):
        access.install(app, account)
    return PlainTextResponse(f"The sandbox has installed {slug}. Go back to your terminal.")


async def own_app(site: Site, request: Request) -> Response:
    return JSONResponse(site.bodies.app(calling_app(site, request)))


PAGES: dict[str, Handler] = {
    "POST /settings/apps/new": create,
    "POST /organizations/{org}/settings/apps/new": create,
    "GET /apps/{slug}/installations/new": install,
}
HANDLERS: dict[str, Handler] = {"POST /app-manifests/{code}/conversions": convert, "GET /app": own_app}
