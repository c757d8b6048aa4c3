"""Which repositories a policy comes to, for a caller outside the loop. Each raises `GitHubError`."""

from runyard.core.calls import ListRepos
from runyard.core.facts import ReposListed
from runyard.core.policy import Policy
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError


async def repos_of(github: GitHub, owner: str, policy: Policy) -> frozenset[str]:
    listed = await github.answer(ListRepos(owner), ReposListed)
    return listed.private | (listed.public & policy.allow_public)


async def configured_repos(github: GitHub, policy: Policy) -> frozenset[str]:
    repos = policy.repos
    for owner in sorted(policy.owners | policy.orgs):
        try:
            repos |= await repos_of(github, owner, policy)
        except GitHubError as error:
            raise GitHubError(error.problem.reason, f"{owner}: {error.problem.detail}") from error
    return repos
