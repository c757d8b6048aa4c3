"""Asking GitHub when it will retire the versions of the runner that hosts use."""

import asyncio
from contextlib import suppress

from runyard.config.settings import AlertKind, Settings
from runyard.github.client import GitHub
from runyard.github.credentials import find_credential
from runyard.github.dates import runner_retirement
from runyard.github.errors import GitHubError
from runyard.insight.state import State

ASK_AGAIN_S = 6 * 3600.0
RETRY_S = 3600.0
VERSIONS_AT_ONCE = 5


class RetirementDates:
    def __init__(self) -> None:
        self.known: dict[str, float | None] = {}  # a version that could not be asked about is absent
        self._due_at: dict[str, float] = {}

    async def refresh(self, settings: Settings, state: State) -> None:
        versions = {host.runner_version for host in state.hosts} - {""}
        self._due_at = {version: self._due_at.get(version, state.now) for version in sorted(versions)}
        self.known = {version: at for version, at in self.known.items() if version in versions}
        due = [version for version, at in self._due_at.items() if at <= state.now][:VERSIONS_AT_ONCE]
        scopes = [*sorted(settings.policy.orgs), *(repo.name for repo in state.repos)]
        if not (due and scopes) or AlertKind.RUNNER_RETIRING in settings.alerts.off:
            return
        self._due_at |= dict.fromkeys(due, state.now + RETRY_S)
        with suppress(GitHubError):  # the controller says what keeps it from GitHub
            credential = await asyncio.to_thread(find_credential, settings.github)
            async with GitHub(settings.github.url, credential) as github:
                for version in due:
                    found = await runner_retirement(github, scopes[0], version)
                    dates = (found.registers_until, found.runs_jobs_until) if found else ()
                    self.known[version] = min(filter(None, dates), default=None)
                    self._due_at[version] = state.now + ASK_AGAIN_S
