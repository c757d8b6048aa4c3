"""Creating a GitHub App, and waiting until it is installed."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runyard.app.setup.page import LOOPBACK, ManifestPage
from runyard.app.setup.signals import undisturbed
from runyard.app.setup.wishes import Dialogue, SetupError
from runyard.core.calls import ListRepos
from runyard.core.facts import ReposListed
from runyard.core.reasons import Reason
from runyard.github import apps
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError

PATIENCE_S = 1800
LOOK_EVERY_S = 2


@dataclass(frozen=True, slots=True)
class Order:
    github_url: str
    owners: Sequence[str]  # the first is to own the App
    orgs: frozenset[str]  # those that are served as organisations
    serves_repos: bool
    hooked: bool


def create_app(order: Order, port: int, dialogue: Dialogue, keep: Callable[[apps.NewApp], None]) -> None:
    """`keep` is called as soon as there is a key, since GitHub does not give it twice."""

    def redeem(code: str) -> str:
        with undisturbed():
            app = asyncio.run(apps.convert(order.github_url, code))
            keep(app)
        return app.install_url

    url, owner, public = order.github_url, order.owners[0], len(order.owners) > 1
    permissions = apps.least_permissions(repos=order.serves_repos, orgs=bool(order.orgs))
    with ManifestPage(port) as page:
        # Telling which the owner is would take a credential on most sites, and the user knows.
        buttons = {f"{owner} is an organisation: create it there": apps.form_url(url, owner, page.state)}
        if owner not in order.orgs:
            buttons[f"{owner} is my own account: create it there"] = apps.form_url(url, None, page.state)
        page.offer(
            apps.manifest(url, owner, permissions, public=public, hooked=order.hooked), permissions, buttons
        )
        if public:
            dialogue.tell("To serve several owners the App must be public. That gives others no access.")
        dialogue.tell(
            f"To create the GitHub App, open this in a browser that is signed in to {url}:",
            "",
            f"    {page.url}",
            "",
            "If the browser is on another machine, first run this there:",
            f"    ssh -N -L {page.port}:{LOOPBACK}:{page.port} {socket.gethostname()}",
        )
        page.serve_until_redeemed(redeem, PATIENCE_S)


async def await_installation(github: GitHub, app: apps.App, owner: str, dialogue: Dialogue) -> ReposListed:
    deadline, told = time.monotonic() + PATIENCE_S, False
    while time.monotonic() < deadline:
        try:
            return await github.answer(ListRepos(owner), ReposListed)
        except GitHubError as error:
            if error.problem.reason is Reason.BAD_CREDENTIAL:
                raise
            if not told:
                dialogue.tell(*_invitation(app, owner))
            told = True
            await asyncio.sleep(error.retry_after_s or LOOK_EVERY_S)
    raise SetupError(f"The App is not installed on {owner}. Install it, and run the same command again.")


def _invitation(app: apps.App, owner: str) -> list[str]:
    lines = [
        f"Waiting for you to install the App on {owner}, with the repositories to serve:",
        f"    {app.install_url}",
    ]
    if app.owner.login.lower() != owner:
        lines.append(
            f"If {owner} is not offered, transfer the App or make it public, in its settings: Advanced."
        )
    return lines
