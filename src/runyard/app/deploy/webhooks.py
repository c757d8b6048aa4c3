"""The stack's webhook at GitHub. Polling finds jobs without it, so a refusal only makes a caution."""

import json
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field

from runyard.app.deploy.login import stack_credential
from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.stack.limits import Caution
from runyard.aws.stack.secrets import WEBHOOK
from runyard.aws.table import Table
from runyard.config.settings import Settings
from runyard.core.policy import Policy
from runyard.core.reasons import Reason
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError
from runyard.github.hooks import ensure_app_webhook, ensure_webhook, remove_app_webhook, remove_webhook
from runyard.github.served import repos_of

_KEY = ("stack", "webhooks")  # the scopes that have it, which the config may have dropped since
_APP = "the App"
_REFUSALS = (Reason.NOT_FOUND, Reason.MISSING_PERMISSION)


async def register_webhook(
    account: Account, settings: Settings, url: str, secret: str
) -> tuple[list[str], list[Caution]]:
    """Returns the scopes that have it."""
    try:
        credential, _ = stack_credential(account, settings.github)
    except GitHubError as error:
        return [], [_by_hand(account, url, {settings.github.url: error})]
    async with GitHub(settings.github.url, credential) as github:
        webhooks = _Webhooks(account, github, url)
        await webhooks.register(settings.policy, secret)
    return webhooks.registered, webhooks.cautions


async def unregister_webhook(account: Account, settings: Settings, url: str) -> list[Caution]:
    if not (scopes := _recorded(account)):
        return []
    try:
        credential, _ = stack_credential(account, settings.github)
    except GitHubError as error:
        return [_left_behind(url, ", ".join(sorted(scopes)), error)]
    async with GitHub(settings.github.url, credential) as github:
        webhooks = _Webhooks(account, github, url)
        await webhooks.remove(scopes)
    return webhooks.cautions


@dataclass(slots=True)
class _Webhooks:
    account: Account
    github: GitHub
    url: str
    registered: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    _refused: dict[str, GitHubError] = field(default_factory=dict)

    async def register(self, policy: Policy, secret: str) -> None:
        before = _recorded(self.account)
        if self.github.is_app:
            await self._attempt(_APP, ensure_app_webhook(self.github, self.url, secret))
        else:
            await self._register_scopes(policy, secret)
        # While GitHub refuses something, it is not known which of the old ones are still wanted.
        stale = before - {*self.registered}
        kept = stale if self._refused else await self.remove(stale)
        if (now := kept | {*self.registered}) != before:
            Table(self.account).put(*_KEY, json.dumps(sorted(now)))
        if not (self.registered or self._refused or self.cautions):
            says = (
                "The config names no repository, so no webhook is registered. Set github.repos, and deploy."
            )
            self.cautions.append(Caution("webhook-not-registered", says))
        if self._refused:
            self.cautions.append(_by_hand(self.account, self.url, self._refused))

    async def _register_scopes(self, policy: Policy, secret: str) -> None:
        for org in sorted(policy.orgs):
            await self._ensure(org, secret)
        repos = {repo for repo in policy.repos if policy.scope_of(repo) == repo}
        for owner in sorted(policy.owners - policy.orgs):
            if not await self._ensure(owner, secret) and self._refused[owner].problem.reason in _REFUSALS:
                del self._refused[owner]
                repos |= await self._discover(owner, policy)
        for repo in sorted(repos):
            if repo.partition("/")[0] not in self.registered:
                await self._ensure(repo, secret)

    async def _discover(self, owner: str, policy: Policy) -> frozenset[str]:
        try:
            repos = await repos_of(self.github, owner, policy)
        except GitHubError as error:
            self._refused[f"{owner}/*"] = error
            return frozenset()
        says = (
            f"{owner} is a user, or takes no organisation webhook from this credential, so each repository "
            "gets its own. Deploy again after adding one; until then its jobs wait for a poll."
        )
        self.cautions.append(Caution("webhook-per-repo", says))
        return repos

    async def _ensure(self, scope: str, secret: str) -> bool:
        return await self._attempt(scope, ensure_webhook(self.github, scope, self.url, secret))

    async def _attempt(self, scope: str, registering: Awaitable[None]) -> bool:
        try:
            await registering
        except GitHubError as error:
            self._refused[scope] = error
            return False
        self.registered.append(scope)
        return True

    async def remove(self, scopes: Iterable[str]) -> set[str]:
        """Returns those that still have it."""
        kept = set()
        for scope in sorted(scopes):
            try:
                if scope == _APP:
                    await remove_app_webhook(self.github, self.url)
                else:
                    await remove_webhook(self.github, scope, self.url)
            except GitHubError as error:
                kept.add(scope)
                self.cautions.append(_left_behind(self.url, scope, error))
        return kept


def _recorded(account: Account) -> set[str]:
    try:
        return {*json.loads(Table(account).get(*_KEY) or "[]")}
    except AWS_ERRORS as error:
        if code_of(error) == "ResourceNotFoundException":  # an earlier destroy got that far
            return set()
        raise


def _by_hand(account: Account, url: str, refused: dict[str, GitHubError]) -> Caution:
    lines = (
        "The webhook could not be registered, so these jobs wait for a poll:",
        *(f"  {scope}: {error}" for scope, error in refused.items()),
        "Put that right and deploy again, or add it on the settings page, under Webhooks:",
        f"  Payload URL:  {url}",
        "  Content type: application/json",
        "  Events:       Workflow jobs, Workflow runs",
        f"  Secret:       aws ssm get-parameter --region {account.region} --with-decryption "
        f"--name {account.names.secret(WEBHOOK)} --query Parameter.Value --output text",
    )
    return Caution("webhook-not-registered", "\n".join(lines))


def _left_behind(url: str, scope: str, error: GitHubError) -> Caution:
    return Caution("webhook-left", f"Delete the webhook to {url} in the settings of {scope}: {error}")
