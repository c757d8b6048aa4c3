"""REST: users, repositories and GitHub Apps."""

import time
from collections.abc import Callable, Iterable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from runyard.sandbox.face.access import App, Installation
from runyard.sandbox.face.bodies import Json, timestamp
from runyard.sandbox.face.gateway import FREE_ENDPOINT, Call, Pager, calling_app, found, quota_figures, rest
from runyard.sandbox.face.routing import Handler
from runyard.sandbox.face.site import Site
from runyard.sandbox.model import Refused, Repo


def user(call: Call) -> Json:
    _refuse_installations(call)
    return call.site.bodies.profile(call.token.login)


def account(call: Call) -> Json:
    return call.site.bodies.profile(_owned_by(call, call.request.path_params["username"])[0].owner)


def rate_limit(call: Call) -> Json:
    if call.site.github.meter.limits.primary_per_hour is None:
        raise Refused(404, "Rate limiting is not enabled.")
    core = quota_figures(call.site, found(call.token.quota), call.now)
    search = {"limit": 30, "remaining": 30, "used": 0, "reset": core["reset"]}
    return {"resources": {"core": core, "search": search}, "rate": core}


def repository(call: Call) -> Json:
    return call.site.bodies.repo(call.repo())


def org_repos(call: Call) -> list[Json]:
    org = found(call.site.github.orgs.get(call.request.path_params["org"].lower()))
    return _page(call, filter(call.token.sees, _owned_by(call, org.name)))


def public_repos(call: Call) -> list[Json]:
    """Never the private ones, not even the caller's own."""
    repos = _owned_by(call, call.request.path_params["username"])
    return _page(call, (repo for repo in repos if not repo.private))


def own_repos(call: Call) -> list[Json]:
    _refuse_installations(call)
    repos = [repo for repo in call.site.github.repos.values() if call.token.covers(repo)]
    query = call.request.query_params
    if "owner" in (query.get("affiliation"), query.get("type")):
        repos = [repo for repo in repos if repo.owner.lower() == call.token.login.lower()]
    rights = {"admin": "administration" in call.token.permissions, "push": True, "pull": True}
    return [repo | {"permissions": rights} for repo in _page(call, repos)]


def installation_repos(call: Call) -> Json:
    if not call.token.installation:
        raise Refused(403, "You must authenticate with an installation access token.")
    repos = [repo for repo in call.site.github.repos.values() if call.token.covers(repo)]
    return {"total_count": len(repos), "repositories": _page(call, repos)}


def _refuse_installations(call: Call) -> None:
    if call.token.installation:
        raise Refused(403, "Resource not accessible by integration")


def _owned_by(call: Call, owner: str) -> list[Repo]:
    repos = call.site.github.repos.values()
    return found([repo for repo in repos if repo.owner.lower() == owner.lower()] or None)


def _page(call: Call, repos: Iterable[Repo]) -> list[Json]:
    if call.request.query_params.get("sort") == "pushed":
        ordered = sorted(repos, key=lambda repo: -repo.pushed_at)
    else:
        ordered = sorted(repos, key=lambda repo: repo.name.lower())
    return [call.site.bodies.repo(repo) for repo in call.pager.cut(ordered)]


def installations(site: Site, request: Request, app: App) -> Response:
    pager = Pager(request, {})
    page = pager.cut(list(app.installations.values()))
    return JSONResponse([site.bodies.installation(each) for each in page], headers=pager.headers)


def installation(site: Site, request: Request, app: App) -> Response:
    params = request.path_params
    owner = (params.get("owner") or params.get("org") or params["username"]).lower()
    if "org" in params:
        found(site.github.orgs.get(owner))
    if "repo" in params:
        found(app.installation_for(found(site.github.repos.get(f"{owner}/{params['repo'].lower()}"))))
    return JSONResponse(site.bodies.installation(found(app.installations.get(owner))))


def access_token(site: Site, request: Request, app: App) -> Response:
    by_id: dict[int, Installation] = {each.id: each for each in app.installations.values()}
    installed = found(by_id.get(request.path_params["installation_id"]))
    expires_at = int(time.time() + app.token_life_s)
    token = site.access.issue("ghs_", installed.account, app.permissions, app.repos, expires_at)
    token.installation, token.quota = installed, installed.quota
    body = {
        "token": token.value,
        "expires_at": timestamp(expires_at + site.github.quirks.clock_ahead_s),
        "permissions": app.permissions,
    }
    return JSONResponse(body, 201)


def _as_app(act: Callable[[Site, Request, App], Response]) -> Handler:
    async def handle(site: Site, request: Request) -> Response:
        return act(site, request, calling_app(site, request))

    return handle


_READS: dict[str, Callable[[Call], object]] = {
    "GET /user": user,
    FREE_ENDPOINT: rate_limit,
    "GET /repos/{owner}/{repo}": repository,
    "GET /orgs/{org}/repos": org_repos,
    "GET /users/{username}": account,
    "GET /users/{username}/repos": public_repos,
    "GET /user/repos": own_repos,
    "GET /installation/repositories": installation_repos,
}

HANDLERS = {
    **{endpoint: rest(endpoint, act) for endpoint, act in _READS.items()},
    "GET /app/installations": _as_app(installations),
    "GET /repos/{owner}/{repo}/installation": _as_app(installation),
    "GET /orgs/{org}/installation": _as_app(installation),
    "GET /users/{username}/installation": _as_app(installation),
    "POST /app/installations/{installation_id}/access_tokens": _as_app(access_token),
}
