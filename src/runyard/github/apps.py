"""Making a GitHub App from a manifest, and asking which App a credential is."""

import secrets
from contextlib import aclosing
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import BaseModel, Field

from runyard.github.client import TIMEOUT_S, GitHub
from runyard.github.connection import Connection
from runyard.github.errors import refusal
from runyard.github.hooks import EVENTS, parked_url
from runyard.github.payloads import Id, decode

OWNER_CHARS = 19  # what is left of the 34 that an App's name may have

# Each with what it is for.
ALWAYS = {
    "actions": ("write", "find queued jobs, and re-run those that lost their runner"),
    "checks": ("read", "tell a billing block or a timeout from a real failure"),
    "contents": ("read", "lint workflow files"),
    "metadata": ("read", "list repositories, and see which are public"),
}
FOR_REPOS = {"administration": ("write", "register and remove a repository's runners")}
FOR_ORGS = {"organization_self_hosted_runners": ("write", "register and remove an organisation's runners")}

Permissions = dict[str, tuple[str, str]]


class Owner(BaseModel):
    login: str = ""  # an enterprise has none


class App(BaseModel):
    id: Id
    html_url: str = Field(pattern=r"^https?://[!-~]+$")
    owner: Owner

    @property
    def install_url(self) -> str:
        return f"{self.html_url}/installations/new"


class NewApp(App):
    pem: str = Field(min_length=1, repr=False)


def least_permissions(*, repos: bool, orgs: bool) -> Permissions:
    return ALWAYS | (FOR_REPOS if repos else {}) | (FOR_ORGS if orgs else {})


def manifest(
    github_url: str, owner: str, permissions: Permissions, *, public: bool, hooked: bool
) -> dict[str, Any]:
    """It still lacks `redirect_url`. Only a public App can be installed on accounts besides its owner."""
    hook = {"hook_attributes": {"url": parked_url(github_url), "active": True}, "default_events": EVENTS}
    return {
        "name": f"runyard-{owner[:OWNER_CHARS]}-{secrets.token_hex(3)}",  # no two on a site may be alike
        "url": f"{github_url}/{owner}",
        "description": "Brings self-hosted runners online for queued jobs.",
        "public": public,
        "default_permissions": {name: level for name, (level, _) in permissions.items()},
        **(hook if hooked else {}),
    }


def form_url(github_url: str, org: str | None, state: str) -> str:
    """Where a browser posts the manifest. With no `org`, the App is that of whoever is signed in."""
    account = f"/organizations/{quote(org)}" if org else ""
    return f"{github_url}{account}/settings/apps/new?{urlencode({'state': state})}"


async def convert(github_url: str, code: str) -> NewApp:
    """GitHub hands the key over this once."""
    async with aclosing(Connection(github_url, TIMEOUT_S)) as connection:
        url = f"{connection.base}/app-manifests/{quote(code, safe='')}/conversions"
        reply = await connection.send("POST", url, None)
    if not reply.is_success:
        raise refusal(reply, source="this code", needs="to be unused and under an hour old")
    return decode(NewApp, reply.body)


async def own_app(github: GitHub) -> App:
    return decode(App, await github.as_app("GET", "/app"))
