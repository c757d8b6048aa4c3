"""The core's calls, performed. Nothing here waits or tries later: back-off and budget are the core's."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self, TypeVar, assert_never
from urllib.parse import urlencode

from runyard.core.cadence import HOOKED_RUN_S
from runyard.core.calls import (
    NEWEST_RUNS,
    Call,
    Deregister,
    IssueToken,
    ListAnnotations,
    ListJobs,
    ListPackages,
    ListRepos,
    ListRunners,
    ListRuns,
    ReadEnding,
    Register,
    Rerun,
)
from runyard.core.facts import (
    AnnotationsListed,
    Answer,
    CallFailed,
    Deregistered,
    Fact,
    JobsListed,
    PackagesListed,
    Quota,
    QuotaSpent,
    Registered,
    ReposListed,
    RunnersListed,
    RunsListed,
    TokenIssued,
)
from runyard.core.jobs import Run, owner_of
from runyard.core.reasons import Problem, Reason
from runyard.github import endings, payloads
from runyard.github.connection import Connection
from runyard.github.credentials import Credential
from runyard.github.errors import GitHubError, none_if_missing
from runyard.github.exchange import MOST_LISTED, Exchange, scope_path
from runyard.github.installations import AppCredential
from runyard.github.pages import PAGE_OVERHEAD_ITEMS, PageCache
from runyard.github.payloads import Repository, decode
from runyard.github.permissions import READ_ACTIONS, READ_CHECKS, READ_REPOS, for_runners

Answered = TypeVar("Answered")

TIMEOUT_S = 30.0  # GitHub itself gives up on a request after 10
DEFAULT_RUNNER_GROUP = 1


class GitHub:
    def __init__(self, url: str, credential: Credential, *, timeout_s: float = TIMEOUT_S) -> None:
        self.url = url
        self._credential = credential
        self._connection = Connection(url, timeout_s)
        self._cache = PageCache()
        # Repositories are polled in turn, so in a cache that is one page too small, every poll would miss.
        self._newest_runs = PageCache(MOST_LISTED * (NEWEST_RUNS + PAGE_OVERHEAD_ITEMS))
        self._live_runs = PageCache(keep_s=2 * HOOKED_RUN_S)  # a live run is read at least twice as often
        self._quotas: dict[str, tuple[Quota, float]] = {}  # the last seen, and when
        self._users: set[str] = set()  # owners found not to be organisations

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def perform(self, call: Call) -> list[Fact]:
        """`QuotaSpent`, then the call's answer or `CallFailed`. Raises nothing but a cancellation."""
        exchange = self.exchange(call.scope)
        if isinstance(call, ListRuns) and not call.status:
            exchange.cache = self._newest_runs
        elif isinstance(call, ListJobs | ReadEnding | ListAnnotations):
            exchange.cache = self._live_runs
        outcome: Fact
        try:
            outcome = await self._answer(exchange, call)
        except GitHubError as error:
            outcome = CallFailed(call, error.problem, error.retry_after_s)
        except Exception as error:
            # The core would wait for ever on a call without an answer. The error's text may hold a secret.
            outcome = CallFailed(call, Problem(Reason.GITHUB_ERROR, f"unexpected {type(error).__name__}"))
        return [QuotaSpent(call, exchange.requests, exchange.counted, self._quota(exchange)), outcome]

    async def registration_token(self, scope: str) -> str:
        """For `config.sh`; lasts an hour. Raises `GitHubError`, as does `is_public`."""
        return await _registration_token(self.exchange(scope), scope)

    async def is_public(self, repo: str) -> bool:
        [found] = await self.exchange(repo).read(
            scope_path(repo), READ_REPOS, lambda body: [decode(payloads.Visibility, body)]
        )
        return not found.private

    async def recent_repos(self) -> list[Repository]:
        """Of the hundred that a user's token reaches and were last pushed to, those that it could serve."""
        repos = await self.exchange("").read(
            "/user/repos?sort=pushed&per_page=100",
            READ_REPOS,
            lambda body: decode(payloads.OwnReposPage, body).root,
        )
        return [
            repo for repo in repos if not repo.archived and (not repo.permissions or repo.permissions.admin)
        ]

    async def answer(self, call: Call, kind: type[Answered]) -> Answered:
        """`perform` for a caller outside the loop: the answer alone, or else `GitHubError`."""
        answer = (await self.perform(call))[-1]
        if isinstance(answer, CallFailed):
            raise GitHubError(answer.problem.reason, answer.problem.detail, answer.retry_after_s)
        assert isinstance(answer, kind)
        return answer

    @property
    def is_app(self) -> bool:
        return self._credential.is_app

    async def as_app(self, method: str, path: str, body: object = None) -> bytes:
        if not isinstance(self._credential, AppCredential):
            raise GitHubError(Reason.BAD_CREDENTIAL, f"{self._credential.source} is no App; set [github.app]")
        return await self._credential.call(self._connection, method, path, body)

    def exchange(self, scope: str) -> Exchange:
        return Exchange(self._connection, self._credential, self._cache, owner_of(scope))

    def _quota(self, exchange: Exchange) -> Quota | None:
        """A call that learned nothing repeats the last quota, since None would say that there is no limit."""
        payer = exchange.owner if self._credential.is_app else ""
        if exchange.quota:
            self._quotas[payer] = (exchange.quota, time.time())
        elif payer in self._quotas:
            quota, seen_at = self._quotas[payer]
            return replace(quota, resets_in_s=max(0.0, quota.resets_in_s - (time.time() - seen_at)))
        return exchange.quota

    async def _answer(self, exchange: Exchange, call: Call) -> Answer:
        match call:
            case Register():
                return await _register(exchange, call)
            case Deregister():
                return await _deregister(exchange, call)
            case ListRuns():
                return await _list_runs(exchange, call)
            case ListJobs():
                return await _list_jobs(exchange, call)
            case ListRunners():
                return await _list_runners(exchange, call)
            case ListPackages():
                return await _list_packages(exchange, call)
            case ListAnnotations():
                return await _list_annotations(exchange, call)
            case ReadEnding():
                return await endings.read_ending(exchange, call)
            case Rerun():
                return await endings.rerun(exchange, call)
            case IssueToken():
                return TokenIssued(call, self.url, await _registration_token(exchange, call.scope))
            case ListRepos():
                repos = [repo for repo in await self._repos(exchange) if not repo.archived]
                private = frozenset(repo.full_name for repo in repos if repo.private)
                return ReposListed(call, private, frozenset(repo.full_name for repo in repos) - private)
            case _:
                assert_never(call)

    async def _repos(self, exchange: Exchange) -> list[Repository]:
        owner = exchange.owner
        if self._credential.is_app:
            return await exchange.read_all(
                "/installation/repositories",
                READ_REPOS,
                lambda body: decode(payloads.InstallationReposPage, body).repositories,
            )
        if owner not in self._users:
            try:
                # Oldest first, so that a new repository changes only the last page.
                return await _read_repos(exchange, f"{scope_path(owner)}/repos?sort=created&direction=asc")
            except GitHubError as error:
                if error.problem.reason is not Reason.NOT_FOUND:
                    raise
        # `/users/NAME/repos` leaves out private repositories, even for that user's own token.
        reachable = await _read_repos(exchange, "/user/repos?affiliation=owner,collaborator")
        if owned := [repo for repo in reachable if owner_of(repo.full_name) == owner]:
            self._users.add(owner)
            return owned
        self._users.discard(owner)
        raise GitHubError(Reason.NOT_FOUND, f"{self._credential.source} reaches no repository of {owner}")


def _runners_path(scope: str) -> str:
    return f"{scope_path(scope)}/actions/runners"


async def _register(exchange: Exchange, call: Register) -> Registered:
    body = await exchange.write(
        "POST",
        f"{_runners_path(call.scope)}/generate-jitconfig",
        for_runners(call.scope, "write"),
        {"name": call.name, "runner_group_id": DEFAULT_RUNNER_GROUP, "labels": sorted(call.labels)},
    )
    created = decode(payloads.JitRunner, body)
    return Registered(call, created.runner.id, created.encoded_jit_config)


async def _registration_token(exchange: Exchange, scope: str) -> str:
    path = f"{_runners_path(scope)}/registration-token"
    return decode(payloads.IssuedToken, await exchange.write("POST", path, for_runners(scope, "write"))).token


async def _deregister(exchange: Exchange, call: Deregister) -> Deregistered:
    path = f"{_runners_path(call.scope)}/{call.github_id}"
    await none_if_missing(exchange.write("DELETE", path, for_runners(call.scope, "write")))
    return Deregistered(call)


async def _list_runs(exchange: Exchange, call: ListRuns) -> RunsListed:
    query = {"exclude_pull_requests": "true"}  # drops a field of each run, not any run
    query |= {"status": call.status} if call.status else {"per_page": str(NEWEST_RUNS)}
    if call.created_until is not None:
        query["created"] = f"<={datetime.fromtimestamp(call.created_until, UTC):%Y-%m-%dT%H:%M:%SZ}"
    read = exchange.read_all if call.status else exchange.read
    listed = await read(
        f"{scope_path(call.scope)}/actions/runs?{urlencode(query)}", READ_ACTIONS, _parse_runs
    )
    # An item that slips from one page to the next between two requests is listed twice.
    runs = {run.id: run for run, _ in listed}
    return RunsListed(call, tuple(runs.values()), any(public for _, public in listed) if listed else None)


def _parse_runs(body: bytes) -> Iterable[tuple[Run, bool]]:
    return ((run.run(), not run.repository.private) for run in decode(payloads.RunsPage, body).workflow_runs)


async def _list_jobs(exchange: Exchange, call: ListJobs) -> JobsListed:
    jobs = await exchange.read_all(
        f"{scope_path(call.scope)}/actions/runs/{call.run_id}/jobs?filter=latest",
        READ_ACTIONS,
        lambda body: (job.job(call.scope) for job in decode(payloads.JobsPage, body).jobs),
    )
    return JobsListed(call, tuple({job.id: job for job in jobs}.values()))


async def _list_runners(exchange: Exchange, call: ListRunners) -> RunnersListed:
    runners = await exchange.read_all(
        _runners_path(call.scope),
        for_runners(call.scope, "read"),
        lambda body: (runner.registration() for runner in decode(payloads.RunnersPage, body).runners),
    )
    return RunnersListed(call, tuple({runner.id: runner for runner in runners}.values()))


async def _list_packages(exchange: Exchange, call: ListPackages) -> PackagesListed:
    downloads = await exchange.read(
        f"{_runners_path(call.scope)}/downloads",
        for_runners(call.scope, "read"),
        lambda body: decode(payloads.Downloads, body).root,
    )
    return PackagesListed(call, tuple(each.package() for each in downloads if each.os in payloads.OS_LABELS))


async def _list_annotations(exchange: Exchange, call: ListAnnotations) -> AnnotationsListed:
    repo = scope_path(call.scope)
    [job] = await exchange.read(
        f"{repo}/actions/jobs/{call.job.id}", READ_ACTIONS, lambda body: [decode(payloads.CheckedJob, body)]
    )
    notes = await exchange.read(
        f"{repo}/check-runs/{job.check_run_id}/annotations?per_page=100",
        READ_CHECKS,
        lambda body: decode(payloads.Annotations, body).root,
    )
    return AnnotationsListed(call, tuple(note.message for note in notes if note.message))


async def _read_repos(exchange: Exchange, path: str) -> list[Repository]:
    return await exchange.read_all(path, READ_REPOS, lambda body: decode(payloads.ReposPage, body).root)
