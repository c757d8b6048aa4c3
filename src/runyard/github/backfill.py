"""Past runs and their jobs, read a page at a time so that each request waits its turn."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from urllib.parse import urlencode

from runyard.core.calls import Call, ListJobs, ListRepos, ListRuns
from runyard.core.facts import CallFailed, QuotaSpent, ReposListed
from runyard.core.jobs import Job, Run
from runyard.github.backfill_pace import Charge, Pace
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError
from runyard.github.exchange import PER_PAGE, scope_path
from runyard.github.pages import PageCache
from runyard.github.payloads import CountedJobsPage, CountedRunsPage, Model, decode
from runyard.github.permissions import READ_ACTIONS

FILTERED_CAP = 1000  # GitHub lists no more runs than this for one filter


class Past:
    """Each method raises `GitHubError`."""

    def __init__(self, github: GitHub, pace: Pace) -> None:
        self._github = github
        self._pace = pace

    async def repos(self, owner: str) -> ReposListed:
        async def ask(charge: Charge) -> ReposListed:
            spent, answer = await self._github.perform(ListRepos(owner))
            assert isinstance(spent, QuotaSpent)
            charge(spent.requests, spent.counted, spent.quota)
            if isinstance(answer, CallFailed):
                raise GitHubError(answer.problem.reason, answer.problem.detail, answer.retry_after_s)
            assert isinstance(answer, ReposListed)
            return answer

        return await self._pace.read(ListRepos, owner, ask)

    async def runs(self, repo: str, first_s: int, last_s: int) -> tuple[list[Run], int]:
        """Those created in these seconds, both included, and how many more GitHub has but will not list."""
        query = {"created": f"{_moment(first_s)}..{_moment(last_s)}", "exclude_pull_requests": "true"}
        path = f"actions/runs?{urlencode(query)}"
        runs: dict[int, Run] = {}
        for number in count(1):
            page = await self._page(ListRuns, repo, path, number, CountedRunsPage)
            if page.total_count >= FILTERED_CAP and first_s < last_s:
                return await self._runs_by_halves(repo, first_s, last_s)
            runs |= {run.id: run.run() for run in page.workflow_runs}
            if not page.workflow_runs or number * PER_PAGE >= min(page.total_count, FILTERED_CAP):
                break
        return list(runs.values()), max(0, page.total_count - FILTERED_CAP)

    async def jobs(self, repo: str, run_id: int) -> list[Job]:
        """Of every attempt."""
        path = f"actions/runs/{run_id}/jobs?filter=all"
        jobs: dict[int, Job] = {}
        for number in count(1):
            page = await self._page(ListJobs, repo, path, number, CountedJobsPage)
            jobs |= {job.id: job.job(repo) for job in page.jobs}
            if not page.jobs or number * PER_PAGE >= page.total_count:
                break
        return list(jobs.values())

    async def _runs_by_halves(self, repo: str, first_s: int, last_s: int) -> tuple[list[Run], int]:
        middle_s = (first_s + last_s) // 2
        later, later_unlisted = await self.runs(repo, middle_s + 1, last_s)
        earlier, earlier_unlisted = await self.runs(repo, first_s, middle_s)
        return later + earlier, later_unlisted + earlier_unlisted

    async def _page(self, kind: type[Call], repo: str, path: str, number: int, model: type[Model]) -> Model:
        async def ask(charge: Charge) -> Model:
            # No page is read twice, so none is kept.
            exchange = replace(self._github.exchange(repo), cache=PageCache(0))
            try:
                [page] = await exchange.read(
                    f"{scope_path(repo)}/{path}&per_page={PER_PAGE}&page={number}",
                    READ_ACTIONS,
                    lambda body: [decode(model, body)],
                )
            finally:
                charge(exchange.requests, exchange.counted, exchange.quota)
            return page

        return await self._pace.read(kind, repo, ask)


def _moment(at_s: int) -> str:
    return f"{datetime.fromtimestamp(at_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
