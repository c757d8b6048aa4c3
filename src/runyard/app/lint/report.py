"""The findings in the fleet's repositories, as last read."""

import asyncio
import time
from dataclasses import dataclass

import structlog

from runyard.app.access import FleetAccess
from runyard.app.lint.capacity import capacity_of
from runyard.app.lint.repos import RepoLint, connect, lint_repo, served_repos
from runyard.core.jobs import owner_of
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError

log = structlog.get_logger()

STALE_AFTER_S = 900.0
REFRESH_AT_MOST_EVERY_S = 10.0
QUOTA_LEFT_FOR_JOBS = 0.3


@dataclass(frozen=True, slots=True)
class FleetLint:
    repos: list[RepoLint]  # by name
    checked_at: float | None  # None until the first reading has ended
    refreshing: bool
    problem: str  # why the last reading stopped short


class LintReport:
    """Nothing is read until somebody asks."""

    def __init__(self, access: FleetAccess) -> None:
        self._access = access
        self._github: GitHub | None = None
        self._task: asyncio.Task[None] | None = None
        self._repos: dict[str, RepoLint] = {}
        self._checked_at: float | None = None
        self._problem = ""

    def look(self, refresh: bool = False) -> FleetLint:
        """Answers at once. A reading that this starts goes on in the background, on the running loop."""
        good_for_s = REFRESH_AT_MOST_EVERY_S if refresh else STALE_AFTER_S
        if self._task is None and (self._checked_at is None or time.time() >= self._checked_at + good_for_s):
            self._task = asyncio.create_task(self._refresh())
        repos = [self._repos[name] for name in sorted(self._repos)]
        return FleetLint(repos, self._checked_at, self._task is not None, self._problem)

    async def _refresh(self) -> None:
        try:
            self._problem = await self._read()
        except GitHubError as error:
            self._problem = str(error)
        except Exception as error:
            log.exception("the lint failed")
            self._problem = f"unexpected {type(error).__name__}; see the log"
        finally:
            self._checked_at, self._task = time.time(), None

    async def _read(self) -> str:
        settings, state = self._access.settings, await self._access.look(0)
        # It is kept, since what it has read before costs no quota to read again.
        self._github = self._github or await connect(settings)
        names = served_repos(state)
        self._repos = {name: self._repos[name] for name in names if name in self._repos}
        capacity = capacity_of(settings, state)
        for name in sorted(names, key=self._repos.__contains__):
            quotas = [
                each for each in (await self._access.look(0)).quotas if each.owner in ("", owner_of(name))
            ]
            if any(each.remaining < each.limit * QUOTA_LEFT_FOR_JOBS for each in quotas):
                return "GitHub's hourly quota is low, and jobs come first. Refresh once it is renewed."
            self._repos[name] = await lint_repo(self._github, name, capacity)
        return ""
