"""The lint, on the default branches of the fleet's repositories."""

import asyncio
from dataclasses import dataclass

from runyard.config.settings import Settings
from runyard.github.client import GitHub
from runyard.github.credentials import find_credential
from runyard.github.errors import GitHubError
from runyard.github.served import configured_repos
from runyard.github.workflow_files import read_workflows
from runyard.insight.state import State
from runyard.workflows.capacity import Capacity
from runyard.workflows.findings import Finding


@dataclass(frozen=True, slots=True)
class RepoLint:
    repo: str
    files: int
    findings: list[Finding]
    problem: str = ""  # why its workflows could not be read


async def connect(settings: Settings) -> GitHub:
    """Raises `GitHubError`."""
    return GitHub(settings.github.url, await asyncio.to_thread(find_credential, settings.github))


def served_repos(state: State) -> set[str]:
    return {repo.name for repo in state.repos}


async def lint_repo(github: GitHub, repo: str, capacity: Capacity) -> RepoLint:
    try:
        files = await read_workflows(github, repo)
    except GitHubError as error:
        return RepoLint(repo, 0, [], str(error))

    def lint() -> list[Finding]:
        from runyard.workflows.lint import lint_files  # most controllers never need its memory

        return lint_files(files, capacity, repo)

    return RepoLint(repo, len(files), await asyncio.to_thread(lint))


async def lint_fleet(settings: Settings, state: State | None, capacity: Capacity) -> list[RepoLint]:
    """Raises `GitHubError` if it cannot tell which repositories there are."""
    async with await connect(settings) as github:
        repos = await configured_repos(github, settings.policy) | (served_repos(state) if state else set())
        return [await lint_repo(github, repo, capacity) for repo in sorted(repos)]
