"""Repos and their runs: what webhooks and listings say, and when to look again."""

import heapq

from runyard.core import cadence
from runyard.core.budget import Budget
from runyard.core.calls import NEWEST_RUNS, ListJobs
from runyard.core.facts import JobEvent, JobsListed, ReposListed, RunEvent, RunsListed
from runyard.core.fleet import Fleet
from runyard.core.heat import Heat
from runyard.core.jobs import Job, JobStatus, Run, owner_of
from runyard.core.model import Repo, Watch
from runyard.core.reasons import Problem, Reason
from runyard.core.record import jobs, losses, reruns
from runyard.core.timers import Alarm

REPO_HALF_LIFE_S = 86_400.0
RUN_LIFETIME_S = 65 * 86_400.0  # it can be re-run for 30 days, and an attempt can last 35
WEBHOOK_LATE_S = 20.0
DISTRUST_S = 600.0


def open_budget(fleet: Fleet, owner: str) -> None:
    if fleet.policy.quota_per_owner and owner not in fleet.budgets:
        fleet.budgets[owner] = Budget(fleet.policy.content_limits)


def add_repo(fleet: Fleet, name: str) -> Repo:
    repo = fleet.repos[name] = Repo(name, len(fleet.repos), Heat(REPO_HALF_LIFE_S))
    open_budget(fleet, owner_of(name))
    if len(fleet.hot) < cadence.HOT_REPOS:
        fleet.hot[name] = repo
    fleet.timers.set((Alarm.GLANCE, name), fleet.now)
    scope = fleet.policy.scope_of(name)
    wait_s = cadence.first_runners_in_s(repo) if scope == name else 0
    fleet.timers.advance((Alarm.RUNNERS, scope), fleet.now + wait_s)
    return repo


def drop_repo(fleet: Fleet, repo: Repo) -> None:
    for watch in list(repo.watches.values()):
        jobs.drop_watch(fleet, watch)
    del fleet.repos[repo.name]
    fleet.timers.cancel((Alarm.GLANCE, repo.name))
    fleet.timers.cancel((Alarm.SWEEP, repo.name))
    fleet.notice(repo.name, None)
    _rank(fleet)


def repos_listed(fleet: Fleet, fact: ReposListed) -> None:
    found = fact.private | (fact.public & fleet.policy.allow_public)
    for name in sorted(found - fleet.repos.keys()):
        add_repo(fleet, name)
    for repo in [repo for repo in fleet.repos.values() if owner_of(repo.name) == fact.call.scope]:
        if repo.name in fact.private or repo.name in fact.public:
            _visibility_seen(fleet, repo, repo.name in fact.public)
        if repo.name not in found and repo.name not in fleet.policy.repos and not repo.watches:
            drop_repo(fleet, repo)


def _visibility_seen(fleet: Fleet, repo: Repo, public: bool) -> None:
    if public is not repo.public:
        repo.public = public
        assess(fleet, repo)
        fleet.rematch = True
        if public:
            fleet.review.update(dict.fromkeys(fleet.runners))


def assess(fleet: Fleet, repo: Repo) -> None:
    refused = repo.public and not fleet.serves(repo.name)
    fleet.notice(repo.name, Problem(Reason.PUBLIC_REPO) if refused else None)


def job_event(fleet: Fleet, fact: JobEvent) -> None:
    job = fact.job
    repo = fleet.repos.get(job.repo)
    if repo is None:
        if not fleet.policy.covers(job.repo) or (fact.public and job.repo not in fleet.policy.allow_public):
            return
        repo = add_repo(fleet, job.repo)
    _visibility_seen(fleet, repo, fact.public)
    if not repo.hooked and fleet.now >= repo.distrust_until:
        repo.hooked, repo.hooked_at = True, fleet.now
        # Runs from before the first webhook are found only by a glance at the newest.
        if repo.newest_run_id is not None:
            _plan_glance(fleet, repo)
            fleet.timers.set((Alarm.SWEEP, repo.name), fleet.now + cadence.HOOKED_GLANCE_S)
    known = job.run_id in fleet.watches
    jobs.job_seen(fleet, repo, job, None)
    if watch := fleet.watches.get(job.run_id):
        if not known:
            _note_run(fleet, repo, fleet.now)
        jobs.after_change(fleet, watch)


def run_event(fleet: Fleet, fact: RunEvent) -> None:
    """Only the end of a run is of use: it spares the last look for jobs whose events were lost."""
    if fact.run.id in fleet.losses and fact.run.status is JobStatus.COMPLETED:
        reruns.run_ended(fleet, fact.run.id)
    watch = fleet.watches.get(fact.run.id)
    if watch is not None and fact.run.status is JobStatus.COMPLETED:
        attempt = max((demand.job.run_attempt for demand in watch.live.values()), default=watch.attempt)
        if fact.run.attempt >= attempt:
            watch.status = JobStatus.COMPLETED
            fleet.timers.advance((Alarm.RUN, watch.run_id), fleet.now + cadence.HOOKED_LAST_LOOK_S)
            jobs.after_change(fleet, watch)


def glance_due(fleet: Fleet, repo: Repo) -> None:
    for read in cadence.glance(fleet, repo):
        fleet.want_read(read)
    _plan_glance(fleet, repo)
    if repo.hooked and not repo.watches:
        fleet.timers.set((Alarm.SWEEP, repo.name), fleet.now + cadence.sweep_every_s(fleet, repo))


def sweep_due(fleet: Fleet, repo: Repo) -> None:
    reads = cadence.sweep(repo)
    for read in reads:
        fleet.want_read(read)
    if reads:
        every_s = cadence.sweep_every_s(fleet, repo)
        fleet.timers.set((Alarm.SWEEP, repo.name), cadence.next_turn(repo, every_s, fleet.now))


def _plan_glance(fleet: Fleet, repo: Repo) -> None:
    at = cadence.next_turn(repo, cadence.glance_every_s(fleet, repo), fleet.now)
    fleet.timers.set((Alarm.GLANCE, repo.name), at)


def runs_listed(fleet: Fleet, fact: RunsListed) -> None:
    repo = fleet.repos.get(fact.call.scope)
    if repo is None:
        return
    if fact.public is not None:
        _visibility_seen(fleet, repo, fact.public)
    newest_page = not fact.call.status
    seen_up_to = repo.newest_run_id
    for run in fact.runs:
        new = newest_page and (seen_up_to is None or run.id > seen_up_to)
        watch = fleet.watches.get(run.id)
        if watch is not None:
            _run_seen_again(fleet, watch, run)
            continue
        if new:
            _note_run(fleet, repo, min(run.created_at, fleet.now))
        # A warm runner can finish a run between two glances, and its jobs belong in the history.
        if run.status is not JobStatus.COMPLETED or (new and seen_up_to is not None and not repo.hooked):
            watch = jobs.watch_run(fleet, repo, run.id)
            watch.status, watch.attempt = run.status, run.attempt
            fleet.want_read(ListJobs(repo.name, run.id))
    if newest_page:
        repo.newest_run_id = max([seen_up_to or 0, *(run.id for run in fact.runs)])
        _cover_older_runs(fleet, repo, fact.runs, seen_up_to)
        losses.newest_listed(fleet, repo.name, fact.runs)


def _run_seen_again(fleet: Fleet, watch: Watch, run: Run) -> None:
    before = (watch.status, watch.attempt)
    if (run.status, run.attempt) == before or run.attempt < watch.attempt:
        return
    watch.status, watch.attempt = run.status, run.attempt
    if run.status is JobStatus.COMPLETED and not watch.live:
        jobs.drop_watch(fleet, watch)
        return
    # That a run has started is no news when one of our runners is on it.
    started = before == (JobStatus.QUEUED, run.attempt) and run.status is JobStatus.RUNNING
    expected = started and any(demand.runner for demand in watch.live.values())
    if not expected and not watch.repo.hooked:
        fleet.want_read(ListJobs(watch.repo.name, watch.run_id))


def _cover_older_runs(fleet: Fleet, repo: Repo, page: tuple[Run, ...], seen_up_to: int | None) -> None:
    if len(page) < NEWEST_RUNS or page[-1].created_at < fleet.now - RUN_LIFETIME_S:
        repo.sweep_until = None
    elif repo.sweep_until is None or repo.sweep_until < page[-1].created_at:
        # The bound moves once a page, not once a run: each new one makes a new URL, which costs a call.
        repo.sweep_until = page[0].created_at
        gap = seen_up_to is None or page[-1].id > seen_up_to
        wait_s = 0 if gap else cadence.sweep_every_s(fleet, repo)
        fleet.timers.advance((Alarm.SWEEP, repo.name), fleet.now + wait_s)


def _note_run(fleet: Fleet, repo: Repo, at: float) -> None:
    repo.heat.add(at)
    if repo.name not in fleet.hot:
        coldest = min(fleet.hot.values(), key=lambda other: other.heat.rank)
        if repo.heat.rank > coldest.heat.rank:
            del fleet.hot[coldest.name]
            fleet.hot[repo.name] = repo
            _plan_glance(fleet, repo)


def _rank(fleet: Fleet) -> None:
    hottest = heapq.nlargest(cadence.HOT_REPOS, fleet.repos.values(), key=lambda repo: repo.heat.rank)
    fleet.hot = {repo.name: repo for repo in hottest}


def jobs_listed(fleet: Fleet, fact: JobsListed, listed_at: float) -> None:
    watch = fleet.watches.get(fact.call.run_id)
    if watch is None:
        return
    repo = watch.repo
    for job in fact.jobs:
        if fleet.finished.get(job.id):  # as most of a long run's are
            continue
        if repo.hooked and _webhook_missed(fleet, repo, job):
            _distrust(fleet, repo)
        jobs.job_seen(fleet, repo, job, listed_at)
    listed = {job.id for job in fact.jobs}
    for demand in list(watch.live.values()):
        # It belongs to an earlier attempt, whose end we missed.
        if demand.job.id not in listed and listed_at > demand.changed_at + cadence.LINGER_S:
            jobs.drop_job(fleet, watch, demand)

    watch.listings += 1
    over = watch.status is JobStatus.COMPLETED or listed_at >= watch.active_at + cadence.LINGER_S
    if over and not watch.live:
        jobs.drop_watch(fleet, watch)
    else:
        fleet.timers.set((Alarm.RUN, watch.run_id), fleet.now + cadence.list_jobs_in_s(fleet, watch))


def _webhook_missed(fleet: Fleet, repo: Repo, job: Job) -> bool:
    if job.id in fleet.jobs:
        happened_at = job.completed_at
    else:
        happened_at = (
            job.queued_at if job.status is JobStatus.QUEUED and job.id not in fleet.finished else None
        )
    return happened_at is not None and repo.hooked_at < happened_at < fleet.now - WEBHOOK_LATE_S


def _distrust(fleet: Fleet, repo: Repo) -> None:
    repo.hooked, repo.distrust_until, repo.newest_run_id = False, fleet.now + DISTRUST_S, None
    repo.sweep_until = None
    fleet.timers.set((Alarm.GLANCE, repo.name), fleet.now)
    for watch in repo.watches.values():
        fleet.timers.advance((Alarm.RUN, watch.run_id), fleet.now)


def run_gone(fleet: Fleet, call: ListJobs) -> None:
    if watch := fleet.watches.get(call.run_id):
        jobs.drop_watch(fleet, watch)
