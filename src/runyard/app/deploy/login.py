"""GitHub as these commands use it: the credential, which a Lambda is also given, and a few reads."""

import os
from contextlib import aclosing, suppress

from runyard.aws.account import Account, AwsError
from runyard.aws.stack.limits import Caution
from runyard.aws.stack.secrets import GITHUB, read_secret
from runyard.config.settings import GitHubSettings, Settings
from runyard.core.calls import ListPackages
from runyard.core.facts import PackagesListed
from runyard.core.hosts import RunnerPackage
from runyard.core.reasons import Reason
from runyard.github.client import TIMEOUT_S, GitHub
from runyard.github.connection import Connection
from runyard.github.credentials import (
    Credential,
    CredentialError,
    TokenCredential,
    find_credential,
    read_secret_file,
)
from runyard.github.errors import GitHubError
from runyard.github.preflight import preflight
from runyard.github.served import repos_of


def stack_credential(account: Account, settings: GitHubSettings) -> tuple[Credential, bool]:
    """Also whether it is borrowed from `gh`, which never displaces a token that the stack was given."""
    if settings.app or settings.token_file or os.environ.get("GITHUB_TOKEN", "").strip():
        return find_credential(settings), False
    if stored := read_secret(account, GITHUB):
        with suppress(CredentialError):  # it is the key of an App that the config no longer names
            return TokenCredential("the stack's token (GITHUB_TOKEN replaces it)", lambda: stored), False
    return find_credential(settings), True


async def checked_secret(settings: Settings, credential: Credential) -> tuple[str, list[Caution]]:
    """A token, or an App's key. One that GitHub rejects must not replace one that works."""
    async with GitHub(settings.github.url, credential) as github:
        problems = await preflight(github, settings.policy)
    for _, problem in problems:
        if problem.reason is Reason.BAD_CREDENTIAL:
            raise AwsError(f"Nothing was changed: {problem.detail}.")
    cautions = [Caution(problem.reason, f"{subject}: {problem.detail}") for subject, problem in problems]
    if app := settings.github.app:
        return read_secret_file(app.private_key_file, "[github.app] private_key_file"), cautions
    async with aclosing(Connection(settings.github.url, TIMEOUT_S)) as connection:
        return await credential.token(connection, ""), cautions


async def runner_packages(account: Account, settings: Settings) -> tuple[RunnerPackage, ...]:
    policy = settings.policy
    async with GitHub(settings.github.url, stack_credential(account, settings.github)[0]) as github:
        scopes = sorted({*policy.orgs, *map(policy.scope_of, policy.repos)})
        for owner in sorted(policy.owners):
            scopes = scopes or sorted(await repos_of(github, owner, policy))
        if not scopes:
            raise GitHubError(Reason.NOT_FOUND, "there is no repository to ask through; set github.repos")
        return (await github.answer(ListPackages(scopes[0]), PackagesListed)).packages
