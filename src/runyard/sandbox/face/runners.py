"""REST: self-hosted runners, for repositories and organisations alike."""

from collections.abc import Callable

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from runyard.sandbox.face import bodies
from runyard.sandbox.face.access import Permissions
from runyard.sandbox.face.bodies import Json, timestamp
from runyard.sandbox.face.gateway import Call, found, handlers
from runyard.sandbox.face.runner_files import jit_config
from runyard.sandbox.face.site import Site
from runyard.sandbox.model import Refused, Runner

PLATFORMS = [("linux", "x64"), ("linux", "arm64"), ("linux", "arm"), ("osx", "x64"), ("osx", "arm64")]
TOKEN_LIFE_S = 3600
DEFAULT_GROUP = 1


class JitRequest(BaseModel, strict=True):
    name: str
    runner_group_id: int
    labels: tuple[str, ...]
    work_folder: str = "_work"


def list_runners(call: Call) -> Json:
    scope, name = call.scope(), call.request.query_params.get("name")
    call.site.github.registry.look(scope)
    runners = [runner for key, runner in scope.runners.items() if name is None or key == name.lower()]
    return {"total_count": len(runners), "runners": [bodies.runner(each) for each in call.pager.cut(runners)]}


def get_runner(call: Call) -> Json:
    runner = _runner(call)
    call.site.github.registry.look(runner.scope)
    return bodies.runner(runner)


def delete_runner(call: Call) -> None:
    call.site.github.delete(_runner(call), call.now)


def generate_jit_config(call: Call) -> Json:
    scope, github = call.scope(), call.site.github
    wanted = JitRequest.model_validate_json(call.body)
    if wanted.runner_group_id != DEFAULT_GROUP:
        raise Refused(404, "Not Found")
    github.meter.admit_registration(found(call.token.quota), scope, call.now)
    runner = github.register(scope, wanted.name, wanted.labels, call.now)
    config = jit_config(call.site, call.site.open_line(runner), wanted.work_folder)
    return {"runner": bodies.runner(runner), "encoded_jit_config": config}


def runner_token(call: Call) -> Json:
    """For config.sh. Its `login` is the scope that it is good for."""
    scope = call.scope()
    in_repo = "/" in scope.name
    permissions: Permissions = {"administration" if in_repo else "organization_self_hosted_runners": "write"}
    repos = [scope.name if in_repo else f"{scope.name}/*"]
    token = call.site.access.issue("A", scope.name, permissions, repos, call.now + TOKEN_LIFE_S)
    token.quota = None
    return {"token": token.value, "expires_at": timestamp(token.expires_at)}


def runner_groups(call: Call) -> Json:
    call.scope()
    group = {"id": DEFAULT_GROUP, "name": "Default", "default": True, "visibility": "all", "inherited": False}
    group |= {"allows_public_repositories": False, "runners_url": str(call.request.url)}
    return {"total_count": 1, "runner_groups": [group]}


def downloads(call: Call) -> list[Json]:
    call.scope()
    if (download := call.site.download) is None:
        return []
    checksum = {"sha256_checksum": download.sha256} if download.sha256 else {}
    listing = []
    for system, architecture in PLATFORMS:
        filename = f"actions-runner-{system}-{architecture}-{download.version}.tar.gz"
        url = f"{call.site.url}/_downloads/v{download.version}/{filename}"
        listing.append(
            {"os": system, "architecture": architecture, "download_url": url, "filename": filename} | checksum
        )
    return listing


async def tarball(site: Site, request: Request) -> Response:
    download = found(site.download)
    if request.path_params["version"] != download.version:
        raise Refused(404, "Not Found")
    return Response(download.content, media_type="application/octet-stream")


def deprecation(call: Call) -> Json:
    call.scope()
    version = call.request.path_params["version"]
    at = timestamp(call.site.github.quirks.version_retires_at.get(version))
    return {"runner_version": version, "registration_deprecates_at": at, "runtime_deprecates_at": at}


def _runner(call: Call) -> Runner:
    scope = call.scope()
    runner = call.site.github.registry.by_id.get(call.request.path_params["runner_id"])
    return found(runner if runner and runner.scope is scope else None)


_ACTS: list[tuple[str, Callable[[Call], object], int]] = [
    ("GET {}/runners", list_runners, 200),
    ("GET {}/runners/{runner_id}", get_runner, 200),
    ("DELETE {}/runners/{runner_id}", delete_runner, 204),
    ("POST {}/runners/generate-jitconfig", generate_jit_config, 201),
    ("POST {}/runners/registration-token", runner_token, 201),
    ("POST {}/runners/remove-token", runner_token, 201),
    ("GET {}/runners/downloads", downloads, 200),
    ("GET {}/runners/deprecations/{version}", deprecation, 200),
    ("GET {}/runner-groups", runner_groups, 200),
]

HANDLERS = handlers(_ACTS, "/repos/{owner}/{repo}/actions", "/orgs/{org}/actions")
