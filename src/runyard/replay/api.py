"""The core's calls, performed on the model as the real client would: in pages, with ETags, and metered."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, assert_never

from runyard.core import facts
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
from runyard.core.facts import Answer, CallFailed, Fact, QuotaSpent
from runyard.core.jobs import Job, is_repo
from runyard.core.reasons import Problem, Reason
from runyard.core.reruns import RunEnding
from runyard.replay.clock import Clock, Delays
from runyard.replay.views import ended_view, job_view, run_view, runner_view
from runyard.sandbox import model
from runyard.sandbox.model import GitHub, Quota, Refused, Scope, Status
from runyard.sandbox.model.runs import ANY_TIME, FILTERED_CAP

PAGE = 100
_REASONS = {
    403: Reason.RATE_LIMITED,
    404: Reason.NOT_FOUND,
    409: Reason.NAME_TAKEN,
    422: Reason.RUNNER_BUSY,
    429: Reason.RATE_LIMITED,
}


class _Tagged(Protocol):
    etag: int


Record = TypeVar("Record", bound=_Tagged)
View = TypeVar("View")
Reply = Callable[[list[Fact]], None]


@dataclass(frozen=True, slots=True)
class Mishap:
    """What befalls a call between us and GitHub."""

    reason: Reason
    takes_effect: bool = False
    hangs: bool = False  # until the client's timeout


class Api:
    def __init__(self, github: GitHub, clock: Clock, delays: Delays) -> None:
        self.quota = Quota()
        self.mishap: Callable[[Call], Mishap | None] | None = None
        self.jobs_listed_as: dict[int, int] = {}  # by run: its `jobs_etag` at the last listing
        self.reran: list[tuple[model.Run, int]] = []  # by us, and the attempt that had failed
        self._github = github
        self._clock = clock
        self._delays = delays
        self._pages: dict[tuple[Call, int], tuple[Hashable, tuple[Any, ...]]] = {}
        self._job_views: dict[int, tuple[int, Job]] = {}
        self._requests = self._counted = 0  # of the call being performed

    def forget_etags(self) -> None:
        self._pages.clear()

    def send(self, call: Call, reply: Reply) -> None:
        self.quota.in_flight += 1
        delays = self._delays
        took_s = (
            delays.api_s if delays.register_s is None or type(call) is not Register else delays.register_s
        )
        self._clock.after(took_s / 2, self._arrive, call, reply, took_s / 2)

    def _arrive(self, call: Call, reply: Reply, delay_s: float) -> None:
        self.quota.in_flight -= 1
        self._requests = self._counted = 0
        mishap = self.mishap(call) if self.mishap else None
        if mishap is None:
            outcome = self._perform(call)
        else:
            if mishap.takes_effect:
                self._perform(call)
            outcome = CallFailed(call, Problem(mishap.reason))
            if mishap.hangs:
                delay_s = self._delays.api_timeout_s - delay_s
        told: list[Fact] = [QuotaSpent(call, self._requests or 1, self._counted, self._quota_left()), outcome]
        self._clock.after(delay_s, reply, told)

    def _quota_left(self) -> facts.Quota | None:
        limit, now = self._github.meter.limits.primary_per_hour, self._clock.now
        if limit is None:
            return None
        self.quota.refresh(now)
        return facts.Quota(limit, max(0, limit - self.quota.used), math.ceil(self.quota.resets_at) - now)

    def _perform(self, call: Call) -> Answer | CallFailed:
        try:
            return self._answer(call)
        except Refused as error:
            reason, wait_s = _REASONS.get(error.status, Reason.GITHUB_ERROR), error.retry_after_s
            if reason is Reason.RATE_LIMITED and (left := self._quota_left()) and not left.remaining:
                wait_s = left.resets_in_s
            return CallFailed(call, Problem(reason, error.message), wait_s)

    def _answer(self, call: Call) -> Answer | CallFailed:
        match call:
            case ListRuns():
                return self._list_runs(call)
            case Register():
                return self._register(call)
            case ListJobs():
                run = self._run(call.run_id, "GET jobs")
                jobs = self._read(call, "GET jobs", run.jobs, len(run.jobs), self._job_view)
                self.jobs_listed_as[run.id] = run.jobs_etag
                return facts.JobsListed(call, jobs)
            case Deregister():
                self._request(_runners_endpoint("DELETE", call))
                if runner := self._github.registry.by_id.get(call.github_id):
                    self._github.delete(runner, self._clock.now)
                return facts.Deregistered(call)
            case ListRunners():
                endpoint = _runners_endpoint("GET", call)
                scope = self._scope(call, endpoint)
                self._github.registry.look(scope)
                runners = list(scope.runners.values())
                return facts.RunnersListed(
                    call, self._read(call, endpoint, runners, len(runners), runner_view)
                )
            case ListRepos():
                return self._list_repos(call)
            case ListPackages():
                self._page(call, "GET downloads", 0, None, tuple)
                return facts.PackagesListed(call, ())
            case ListAnnotations():
                self._request("GET annotations")
                job = self._github.runs.jobs.get(call.job.id)
                return facts.AnnotationsListed(call, job.annotations if job else ())
            case IssueToken():
                self._request(_runners_endpoint("POST token", call))
                return facts.TokenIssued(call, "", "token")
            case ReadEnding():
                return self._read_ending(call)
            case Rerun():
                return self._rerun(call)
            case _:
                assert_never(call)

    def _register(self, call: Register) -> facts.Registered:
        endpoint, now = _runners_endpoint("POST", call), self._clock.now
        scope = self._scope(call, endpoint)
        self._request(endpoint)
        self._github.meter.admit_registration(self.quota, scope, now)
        runner = self._github.register(scope, call.name, tuple(sorted(call.labels)), now)
        return facts.Registered(call, runner.id, jit_config=call.name)

    def _read_ending(self, call: ReadEnding) -> facts.EndingRead:
        run = self._run(call.run_id, "GET run")
        self._page(call, "GET run", -1, run.etag, tuple)
        if run.status is not Status.COMPLETED:
            return facts.EndingRead(call, None, run.attempt)
        jobs = self._read(call, "GET jobs", run.jobs, run.attempt, ended_view)
        self._request("GET runs")
        ending = RunEnding(run.attempt, str(run.conclusion), jobs, self._github.runs.is_superseded(run))
        return facts.EndingRead(call, ending, run.attempt)

    def _rerun(self, call: Rerun) -> facts.RerunAccepted | CallFailed:
        run = self._run(call.run_id, "POST rerun")
        self._request("POST rerun")
        try:
            self._github.rerun(run, self._clock.now, failed_only=True)
        except Refused as error:
            reason = Reason.MISSING_PERMISSION if run.status is Status.COMPLETED else Reason.GITHUB_ERROR
            return CallFailed(call, Problem(reason, error.message))
        self.reran.append((run, run.attempt - 1))
        return facts.RerunAccepted(call)

    def _run(self, run_id: int, endpoint: str) -> model.Run:
        run = self._github.runs.by_id.get(run_id)
        if run is None:
            self._request(endpoint)
            raise Refused(404, "Not Found")
        return run

    def _list_runs(self, call: ListRuns) -> facts.RunsListed:
        self._scope(call, "GET runs")
        repo = self._github.repos[call.scope]
        if call.status:
            created = ANY_TIME if call.created_until is None else (-math.inf, call.created_until // 1 + 1)
            total, runs = self._github.runs.page(repo, Status(call.status), created, per_page=FILTERED_CAP)
        else:
            total, runs = self._github.runs.page(repo, per_page=NEWEST_RUNS)
        # Each run carries its repository, so a change of visibility changes the page.
        listed = self._read(call, "GET runs", runs, (total, repo.private), run_view)
        return facts.RunsListed(call, listed, not repo.private if runs else None)

    def _list_repos(self, call: ListRepos) -> facts.ReposListed:
        owned = [repo for repo in self._github.repos.values() if repo.owner.lower() == call.scope]
        for start in range(0, len(owned) or 1, PAGE):
            tag = (len(owned), *((repo.private, repo.pushed_at) for repo in owned[start : start + PAGE]))
            self._page(call, "GET repos", start, tag, tuple)
        private = frozenset(repo.name.lower() for repo in owned if repo.private)
        return facts.ReposListed(call, private, frozenset(repo.name.lower() for repo in owned) - private)

    def _job_view(self, job: model.Job) -> Job:
        """Most jobs on a page that has changed are as they were."""
        seen = self._job_views.get(job.id)
        if seen is None or seen[0] != job.etag:
            seen = self._job_views[job.id] = (job.etag, job_view(job))
        return seen[1]

    def _scope(self, call: Call, endpoint: str) -> Scope:
        scope = self._github.scope(call.scope)
        if scope is None:
            self._request(endpoint)
            raise Refused(404, "Not Found")
        return scope

    def _read(
        self,
        call: Call,
        endpoint: str,
        records: Sequence[Record],
        header: Hashable,
        view: Callable[[Record], View],
    ) -> tuple[View, ...]:
        views: tuple[View, ...] = ()
        for start in range(0, len(records) or 1, PAGE):
            page = records[start : start + PAGE]
            tag = (header, *[record.etag for record in page])
            views += self._page(call, endpoint, start, tag, lambda: tuple(map(view, page)))  # noqa: B023
        return views

    def _page(
        self, call: Call, endpoint: str, start: int, tag: Hashable, body: Callable[[], tuple[View, ...]]
    ) -> tuple[View, ...]:
        cached = self._pages.get((call, start))
        if cached is not None and cached[0] == tag:
            self._request(endpoint, free=True)
        else:
            self._request(endpoint)
            cached = self._pages[call, start] = (tag, body())
        return cached[1]

    def _request(self, endpoint: str, free: bool = False) -> None:
        self._requests += 1
        self._github.meter.admit(self.quota, endpoint, self._clock.now)
        self._github.meter.count(self.quota, endpoint, free)
        self._counted += not free


def _runners_endpoint(method: str, call: Call) -> str:
    return f"{method} {'repo' if is_repo(call.scope) else 'org'} runners"
