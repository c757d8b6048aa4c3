"""What can be known to be wrong with the credential and the scopes before the first job."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from runyard.core.calls import ListRepos, ListRunners, ListRuns
from runyard.core.facts import ReposListed, RunnersListed, RunsListed
from runyard.core.jobs import is_repo, owner_of
from runyard.core.policy import Policy
from runyard.core.reasons import Problem, Reason
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError
from runyard.github.permissions import for_runners

Check = Callable[[], Awaitable[None]]

AT_ONCE = 16
SAMPLED_REPOS = 3
# These are no fault of the subject that met them, and every other subject would meet them too.
GENERAL = (Reason.BAD_CREDENTIAL, Reason.GITHUB_UNREACHABLE, Reason.GITHUB_ERROR, Reason.RATE_LIMITED)


async def preflight(github: GitHub, policy: Policy) -> list[tuple[str, Problem]]:
    """Each subject is a repository, `owner/*`, an organisation or, for a general problem, GitHub's URL.

    A general problem ends the checks. A rate limit does too, but is not reported: it passes.
    """
    return await _Preflight(github, policy).run()


class _Preflight:
    def __init__(self, github: GitHub, policy: Policy) -> None:
        self._github = github
        self._policy = policy
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._general: Problem | None = None
        self._problems: dict[str, Problem] = {}
        self._manageable: set[str] = set()  # scopes whose runners could be listed

    async def run(self) -> list[tuple[str, Problem]]:
        policy = self._policy
        checks: list[tuple[str, Check]] = [
            *((repo, partial(self._repo, repo)) for repo in sorted(policy.repos)),
            *((f"{owner}/*", partial(self._owner, owner)) for owner in sorted(policy.owners - policy.orgs)),
            *((org, partial(self._org, org)) for org in sorted(policy.orgs)),
        ]
        # One goes alone, since GitHub locks out a client that sends many bad credentials.
        await self._attempt_all(checks[:1])
        await self._attempt_all(checks[1:])
        await self._attempt_all(self._write_checks())
        problems = sorted(self._problems.items())
        if self._general and self._general.reason is not Reason.RATE_LIMITED:
            problems.insert(0, (self._github.url, self._general))
        return problems

    async def _attempt_all(self, checks: list[tuple[str, Check]]) -> None:
        await asyncio.gather(*(self._attempt(subject, check) for subject, check in checks))

    async def _attempt(self, subject: str, check: Check) -> None:
        async with self._turns:
            if self._general:
                return
            try:
                await check()
            except GitHubError as error:
                if error.problem.reason in GENERAL:
                    self._general = self._general or error.problem
                else:
                    self._problems[subject] = error.problem

    async def _repo(self, repo: str) -> None:
        public = (await self._github.answer(ListRuns(repo), RunsListed)).public
        if repo not in self._policy.allow_public and (
            await self._github.is_public(repo) if public is None else public
        ):
            raise GitHubError(Reason.PUBLIC_REPO, "not in [github] allow_public")
        if self._policy.scope_of(repo) == repo:
            await self._runners(repo)

    async def _owner(self, owner: str) -> None:
        if not await self._sample(owner):
            raise GitHubError(
                Reason.NOT_FOUND, "the credential sees no repository that is private or in allow_public"
            )

    async def _org(self, org: str) -> None:
        await self._sample(org)
        await self._runners(org)

    async def _sample(self, owner: str) -> bool:
        """Whether there is a repository to serve. One that cannot be managed does not rule out the rest."""
        listed = await self._github.answer(ListRepos(owner), ReposListed)
        repos = sorted(listed.private | (listed.public & self._policy.allow_public))[:SAMPLED_REPOS]
        for repo in repos:
            try:
                await self._repo(repo)
                return True
            except GitHubError as error:
                if error.problem.reason in GENERAL or repo == repos[-1]:
                    raise
        return False

    async def _runners(self, scope: str) -> None:
        try:
            await self._github.answer(ListRunners(scope), RunnersListed)
        except GitHubError as error:
            raise _unhidden(error, scope) from None
        self._manageable.add(scope)

    def _write_checks(self) -> list[tuple[str, Check]]:
        """One for each owner: a credential has the same permissions on all that it reaches of an owner's,
        and a write for each repository would run into GitHub's limit of 80 a minute."""
        scopes = {owner_of(scope): scope for scope in sorted(self._manageable, reverse=True)}
        return [(self._subject(scope), partial(self._write, scope)) for scope in scopes.values()]

    def _subject(self, scope: str) -> str:
        discovered = is_repo(scope) and scope not in self._policy.repos
        return f"{owner_of(scope)}/*" if discovered else scope

    async def _write(self, scope: str) -> None:
        try:
            await self._github.registration_token(scope)
        except GitHubError as error:
            raise _unhidden(error, scope) from None


def _unhidden(error: GitHubError, scope: str) -> GitHubError:
    """The scope is known to exist by now, so "not found" is GitHub's way of saying "not yours to manage"."""
    if error.problem.reason is Reason.NOT_FOUND:
        hint = "" if is_repo(scope) else f'; if {scope} is a user, put "{scope}/*" in repos instead'
        return GitHubError(Reason.MISSING_PERMISSION, f"needs {for_runners(scope, 'write')}{hint}")
    return error
