"""The steps of `init`. Prompts block, so it is synchronous, and runs its calls to GitHub one by one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runyard.app.service.places import find_configs
from runyard.app.setup import keys, selection
from runyard.app.setup.new_app import Order, await_installation, create_app
from runyard.app.setup.selection import Selection, served_repos
from runyard.app.setup.signals import undisturbed
from runyard.app.setup.trial import try_registration
from runyard.app.setup.wishes import BadWish, Dialogue, Home, SetupError, Wishes
from runyard.config import values
from runyard.config.editing import Draft, editing
from runyard.config.settings import AppSettings, Settings
from runyard.config.whole_files import write_whole
from runyard.core.calls import ListRepos
from runyard.core.facts import ReposListed
from runyard.core.jobs import owner_of
from runyard.core.policy import Policy
from runyard.github import apps
from runyard.github.client import GitHub
from runyard.github.credentials import Credential, CredentialError, find_credential
from runyard.github.errors import GitHubError, none_if_missing
from runyard.github.preflight import preflight
from runyard.insight.wording import explain_problem

FIRST_POOL = "ec2"


@dataclass(frozen=True, slots=True)
class Outcome:
    file: Path
    home: Home
    installed: bool  # the services are
    policy: Policy
    credential: str
    app: AppSettings | None
    tried_with: str  # the scope of the trial registration


def set_up(wishes: Wishes, dialogue: Dialogue) -> Outcome:
    """Raises `SetupError` or `ConfigError`. Until the check has passed, only a new App is saved."""
    try:
        return _Setup(wishes, dialogue).run()
    except CredentialError as error:
        raise SetupError(str(error)) from None
    except GitHubError as error:
        raise SetupError(str(explain_problem(error.problem))) from None


class _Setup:
    def __init__(self, wishes: Wishes, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self._port = wishes.port
        self._configs = find_configs(wishes.config)
        self._file, self._before = self._configs.file, self._configs.settings
        if not self._configs.has_controller:
            raise BadWish("This machine is an agent. Run `runyard init` on its controller.")
        self._github = replace(self._before.github, url=_github_url(wishes.github_url, self._before))
        self._chosen = Selection.wished(wishes, self._github.url)
        self._must_choose = dialogue.can_ask and not (self._chosen.repos or self._chosen.orgs)
        if not (self._must_choose or self._owners()):
            raise BadWish(
                "There is no terminal to ask on. Say what to serve with `--repo OWNER/NAME` or `--org NAME`, "
                "and where runyard will run with `--controller terminal`, `service` or `lambda`."
            )
        self._home = self._find_home(wishes.home)

    def run(self) -> Outcome:
        owners = self._owners()
        if self._home is not Home.TERMINAL and not self._github.app:
            folder = keys.key_folder(self._home, self._configs)
            owners = owners or [selection.ask_owner(self._dialogue, self._github.url)]
            self._create_app(owners, folder)
        credential = find_credential(self._github)
        with _connected(self._github.url, credential) as (loop, github):
            offered = loop.run(self._offers(github, owners))
            if self._must_choose:
                self._chosen.repos = selection.ask_repos(
                    self._dialogue, github.url, offered, bool(self._owners())
                )
            for repo in loop.run(self._unconfirmed_public(github)):
                selection.confirm_public(self._dialogue, repo)
                self._chosen.allow_public.append(repo)
            policy = self._policy()
            scope = loop.run(self._check(github, policy))
            with undisturbed():
                loop.run(try_registration(github, scope))
        with editing(self._file) as draft:
            self._fill(draft)
        installed = keys.is_installed(self._configs)
        return Outcome(self._file, self._home, installed, policy, credential.source, self._github.app, scope)

    def _find_home(self, wished: Home | None) -> Home:
        settled = Home.LAMBDA if self._before.aws.serverless else None
        settled = Home.SERVICE if keys.is_installed(self._configs) else settled
        if settled and wished not in (None, settled):
            raise BadWish(f"{self._file} is that of a {settled}. Give another --config, or no --controller.")
        return (
            settled or wished or (selection.ask_home(self._dialogue) if self._must_choose else Home.TERMINAL)
        )

    def _owners(self) -> list[str]:
        return list(dict.fromkeys(map(owner_of, self._served())))

    def _served(self) -> list[str]:
        """What is new comes first."""
        policy = self._before.policy
        return [*self._chosen.orgs, *self._chosen.repos, *sorted(policy.orgs | served_repos(policy))]

    def _create_app(self, owners: list[str], folder: Path) -> None:
        def keep(app: apps.NewApp) -> None:
            key = folder / f"app-{app.id}.pem"
            try:
                write_whole(key, app.pem.encode(), 0o600)
            except OSError as error:
                raise SetupError(
                    f"Cannot save {key}: {error.strerror}. Delete the App: {app.html_url}"
                ) from None
            self._dialogue.tell(f"Created App {app.id}, {app.html_url}. Its key is {key}.")
            self._github = replace(self._github, app=AppSettings(str(app.id), key))
            with editing(self._file) as draft:
                self._fill_access(draft)
                draft.set(("github", "app", "id"), app.id)
                draft.set(("github", "app", "private_key_file"), str(key))

        policy = self._policy()
        by_repo = not policy.orgs or any(owner_of(repo) not in policy.orgs for repo in served_repos(policy))
        order = Order(self._github.url, owners, policy.orgs, by_repo, hooked=self._home is Home.LAMBDA)
        create_app(order, self._port, self._dialogue, keep)

    async def _offers(self, github: GitHub, owners: list[str]) -> dict[str, bool]:
        """The repositories to choose from, and whether each is public."""
        if not github.is_app:
            recent = await github.recent_repos() if self._must_choose else []
            return {repo.full_name: not repo.private for repo in recent}
        app = await apps.own_app(github)
        offered: dict[str, bool] = {}
        for owner in owners or [app.owner.login.lower()]:
            listed = await await_installation(github, app, owner, self._dialogue)
            offered |= dict.fromkeys(sorted(listed.private), False) | dict.fromkeys(
                sorted(listed.public), True
            )
        return offered

    async def _unconfirmed_public(self, github: GitHub) -> list[str]:
        """One that cannot be found is left for the check to report."""
        policy = self._policy()
        named = [repo for repo in sorted(policy.repos - policy.allow_public) if repo in self._chosen.repos]
        return [repo for repo in named if await none_if_missing(github.is_public(repo))]

    async def _check(self, github: GitHub, policy: Policy) -> str:
        """Returns a scope to register with."""
        if problems := await preflight(github, policy):
            lines = (f"  {subject}: {explain_problem(each)}" for subject, each in problems)
            raise SetupError(
                "\n".join(("GitHub would not let runyard work, so nothing was added to serve:", *lines))
            )
        first = self._served()[0]
        if first.endswith("/*"):
            listed = await github.answer(ListRepos(owner_of(first)), ReposListed)
            first = min(listed.private | (listed.public & policy.allow_public), default=first)
        return policy.scope_of(first)

    def _policy(self) -> Policy:
        draft = Draft(self._file)
        self._fill(draft)
        return draft.check().policy

    def _fill(self, draft: Draft) -> None:
        self._fill_access(draft)
        self._chosen.add_to(draft)

    def _fill_access(self, draft: Draft) -> None:
        if self._github.url != self._before.github.url:
            draft.set(("github", "url"), self._github.url)
        if self._home is Home.LAMBDA and not self._before.aws.serverless:
            draft.set(("aws", "controller"), "lambda")
            if not draft.get(("pools",)):
                draft.set(("pools", FIRST_POOL, "market"), "spot")


def _github_url(wished: str | None, before: Settings) -> str:
    present, policy = before.github.url, before.policy
    try:
        url = present if wished is None else values.github_url(wished)
    except ValueError as error:
        raise BadWish(f"--github-url: {error}") from None
    in_use = served_repos(policy) or policy.orgs or before.github.app
    if url != present and (in_use or (before.file and Draft(before.file).get(("github", "url")))):
        raise BadWish(f"{before.file} is for {present}. A fleet serves one GitHub: give another --config.")
    return url


@contextmanager
def _connected(url: str, credential: Credential) -> Iterator[tuple[asyncio.Runner, GitHub]]:
    with asyncio.Runner() as loop:
        github = GitHub(url, credential)
        try:
            yield loop, github
        finally:
            loop.run(github.aclose())
