"""How often to poll, and what.

GitHub lists runs for each repo and jobs for each run; nothing lists queued jobs. An answer of "not modified"
costs none of the hourly quota, only a share of the limit per minute. So we ask often, but only questions
whose answers change when there is something to do.

Without webhooks, a *glance* reads a repo's newest runs. A re-run keeps its old place in that list, so a
slower *sweep* reads the active runs beyond it. With webhooks, both only look for what was lost.
"""

import math

from runyard.admission import HOST
from runyard.core.calls import ListRuns
from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.model import Demand, Repo, Watch

HOT_REPOS = 20
HOOKED_GLANCE_S = 60
HOOKED_SWEEP_S = 3600  # only for a run that lost every event and never showed as queued, in a busy repo
HOOKED_RUN_S = 600.0
HOOKED_AFTER_CHANGE_S = 120.0  # the event for a sibling or a dependent job may have been lost
HOOKED_LAST_LOOK_S = 30.0
OWN_RUN_S = 60.0
DEPENDENTS_WITHIN_S = 20.0
FOLLOW_UP_S = 4.0
LINGER_S = 60.0  # a run with no live job is watched this long for the next ones to appear
RUNNERS_AT_ONCE = 200
RUNNERS_APART_S = 5.0
ACTIVE_STATUSES = ("queued", "in_progress", "waiting")  # a run in any of them can have a queued job


def glance_every_s(fleet: Fleet, repo: Repo) -> int:
    """Hot repos share 300 glances a minute and the others 210, which leaves room for sweeps."""
    if repo.name in fleet.hot:
        every_s = max(2, math.ceil(len(fleet.hot) / 5))
    else:
        every_s = max(12, math.ceil((len(fleet.repos) - len(fleet.hot)) / 3.5))
    every_s *= fleet.budget(repo.name).strain.stretch
    # A glance at a hooked repo is two calls.
    return max(HOOKED_GLANCE_S, 2 * every_s) if repo.hooked else every_s


def sweep_every_s(fleet: Fleet, repo: Repo) -> int:
    return max(HOOKED_SWEEP_S if repo.hooked else 30, 5 * glance_every_s(fleet, repo))


def first_runners_in_s(repo: Repo) -> float:
    """That listing finds only leftovers and other people's runners, so in a large fleet it can wait."""
    return max(0, repo.place - RUNNERS_AT_ONCE) * RUNNERS_APART_S


def next_turn(repo: Repo, every_s: int, now: float) -> float:
    """Turns fall on whole seconds, so that the process wakes once for several repos."""
    second = math.floor(now)
    return second + every_s - (second + repo.place) % every_s


def glance(fleet: Fleet, repo: Repo) -> list[ListRuns]:
    if not repo.hooked or repo.newest_run_id is None:
        return [ListRuns(repo.name)]
    # These lists are empty, and so free to ask for, unless there is a run that we have not heard of.
    if not repo.watches:
        return [ListRuns(repo.name, "queued"), ListRuns(repo.name, "in_progress")]
    live = (demand for watch in repo.watches.values() for demand in watch.live.values())
    # With a slot free, a backlog is one for some labels or lane, and a job that we missed need not join it.
    full = all(host.closed or host.used[HOST] >= host.caps[HOST] for host in fleet.tiers)
    queued = (demand for demand in live if demand.job.status is JobStatus.QUEUED)
    if any(_ours(fleet, demand) and (full or not demand.in_queue) for demand in queued):
        return []
    return [ListRuns(repo.name, "queued")]


def sweep(repo: Repo) -> list[ListRuns]:
    if repo.hooked:
        return [ListRuns(repo.name, status) for status in ACTIVE_STATUSES]
    if repo.sweep_until is None:
        return []
    return [ListRuns(repo.name, status, repo.sweep_until) for status in ACTIVE_STATUSES]


def list_jobs_in_s(fleet: Fleet, watch: Watch) -> float:
    if watch.repo.hooked:
        return HOOKED_RUN_S if watch.live else HOOKED_LAST_LOOK_S
    every_s = glance_every_s(fleet, watch.repo)
    # A run's jobs are not all created at once, so its first listing and each job's end are followed up.
    if watch.listings > 1 and watch.live and all(_ours(fleet, demand) for demand in watch.live.values()):
        if fleet.now < watch.job_ended_at + DEPENDENTS_WITHIN_S:
            return max(every_s, FOLLOW_UP_S)
        return min(HOOKED_RUN_S, max(OWN_RUN_S, fleet.now - watch.active_at))
    if watch.live and all(demand.job.status is JobStatus.HELD for demand in watch.live.values()):
        # An approval can take days, and the glance sees the run move on.
        return min(OWN_RUN_S, max(every_s, fleet.now - watch.active_at))
    return every_s


def _ours(fleet: Fleet, demand: Demand) -> bool:
    """Whether our hosts will tell us when the job ends. Its listing changes at each step, so costs a call."""
    if demand.runner is not None:
        return True
    if demand.standing is not None:
        return demand.standing.host is not None
    job = demand.job
    return demand.in_queue and (
        any(job.labels <= host.spec.labels for host in fleet.tiers)
        or any(job.labels <= pool.spec.labels for pool in fleet.pools.values())
        or any(runner.host and runner.fits(job.labels) for runner in fleet.standing_for(job.repo))
    )
