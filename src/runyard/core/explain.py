"""Why a job waits, worked out on request from the matcher's own predicates."""

import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from runyard import admission
from runyard.core.budget import Priority
from runyard.core.calls import Register
from runyard.core.cause import Cause, Confidence
from runyard.core.diagnosis import diagnose, is_for_github, lane_full
from runyard.core.fleet import Fleet
from runyard.core.hosts import Phase
from runyard.core.jobs import Job, JobStatus
from runyard.core.model import STRIKES, Demand, Host, Standing
from runyard.core.planner.draft import Draft
from runyard.core.planner.forecast import can_register, is_in_service, slots_coming
from runyard.core.planner.launching import hold_on
from runyard.core.planner.matching import YIELD_AFTER_S
from runyard.core.planner.slots import caps_for, fits, in_the_way, is_leaving, runner_for
from runyard.core.pools import Growth
from runyard.core.reasons import Reason
from runyard.core.rental import Pool
from runyard.core.rules import Terms
from runyard.core.standing import Activity

# A host that is merely full will serve the job, so that is the wait, whatever ails the others.
_PASSING = (Reason.SLOT_FREEING, Reason.HOST_SATURATION, Reason.LANE_FULL, Reason.SLOT_RESERVED)


def is_waiting(demand: Demand) -> bool:
    """A job that the hook holds has started as far as GitHub knows, and still waits."""
    standing = demand.standing
    if standing is not None and standing.is_busy:
        return standing.activity is Activity.HELD
    taken = demand.runner is not None and demand.runner.took_job_at is not None
    return demand.job.status is not JobStatus.RUNNING and not taken and not demand.probably_over


def why(fleet: Fleet, demand: Demand) -> Cause:
    cause, repo = _as_last_read(fleet, demand), demand.job.repo
    # Webhooks keep a job's state current. Polling cannot while it fails.
    trouble = None if fleet.repos[repo].hooked else fleet.unreadable(repo)
    if trouble is None or trouble.reason is cause.reason:
        return cause
    return Cause(Reason.TELEMETRY_UNAVAILABLE, trouble.detail or trouble.reason, confidence=Confidence.LOW)


def _as_last_read(fleet: Fleet, demand: Demand) -> Cause:
    job, runner = demand.job, demand.runner
    if demand.standing is not None:
        return _expected(demand.standing)
    if job.status is JobStatus.HELD:
        return Cause(Reason.CONCURRENCY_BLOCK)
    if runner is not None:
        reason = Reason.GITHUB_DELAY if runner.phase is Phase.LISTENING else Reason.RUNNER_STARTING
        return Cause(reason, host=runner.host.name, runner=runner.name)
    if not fleet.serves(job.repo) and not is_for_github(job.labels):
        return Cause(Reason.PUBLIC_REPO)
    if demand.resting_until is not None:
        reason = Reason.NOT_DISPATCHED if demand.strikes >= STRIKES else Reason.GITHUB_DELAY
        return Cause(reason, until=demand.resting_until, confidence=Confidence.MEDIUM)
    ahead = bisect.bisect_left(fleet.queues[job.repo, job.labels], (job.queued_at, job.id))
    return replace(_unmatched(fleet, demand, ahead), ahead=ahead)


def _expected(standing: Standing) -> Cause:
    host = standing.host
    if host is None:
        return Cause(Reason.GITHUB_DELAY, runner=standing.name, confidence=Confidence.MEDIUM)
    if standing.activity is Activity.HELD:
        cause = Cause(Reason.HELD, "its host's slots or its lane are taken", host.name, standing.name)
        disk = host.closed is not None and host.closed.reason is Reason.DISK_LOW
        return replace(cause, detail="its host is short of disk") if disk else cause
    reason = Reason.GITHUB_DELAY if standing.activity is Activity.IDLE else Reason.RUNNER_STARTING
    return Cause(reason, host=host.name, runner=standing.name)


def has_a_place(fleet: Fleet, job: Job) -> bool:
    """Some host or pool could give it a single-use runner, if it had room."""
    terms = fleet.policy.terms(job.repo, job.labels)
    places = chain(_pools_for(fleet, job, terms), _hosts_for(fleet, job, terms))
    return fleet.takes_single_use(job.repo) and any(places)


def _hosts_for(fleet: Fleet, job: Job, terms: Terms) -> Iterator[Host]:
    return (host for host in fleet.tiers if fits(host, job.labels, terms) and is_in_service(host))


def _pools_for(fleet: Fleet, job: Job, terms: Terms) -> Iterator[Pool]:
    return (pool for pool in fleet.pools.values() if pool.fits(job.labels, terms))


def _unmatched(fleet: Fleet, demand: Demand, ahead: int) -> Cause:
    job = demand.job
    if not has_a_place(fleet, job):
        return diagnose(fleet, demand)
    terms = fleet.policy.terms(job.repo, job.labels)
    hosts, pools = list(_hosts_for(fleet, job, terms)), list(_pools_for(fleet, job, terms))
    if fleet.stopping_at is not None:
        return Cause(Reason.SHUTTING_DOWN)
    if terms.max_per_repo is not None and fleet.load.get(job.repo, 0) >= terms.max_per_repo:
        return Cause(Reason.REPO_LIMIT, f"{terms.max_per_repo} at once")
    draft = Draft(fleet, fleet.policy, fleet.now)
    causes = []
    for host in hosts:
        cause = _obstacle(draft, host, demand, terms, ahead)
        if cause is None:
            return _no_call(fleet, demand.scope)
        causes.append(cause)
    if pools and not (causes and causes[0].reason is Reason.SLOT_FREEING):
        return _no_instance(fleet, demand, pools, ahead, any(host.instance is None for host in hosts))
    return next((cause for cause in causes if cause.reason in _PASSING), causes[0])


def _no_instance(fleet: Fleet, demand: Demand, pools: list[Pool], ahead: int, has_own_host: bool) -> Cause:
    for pool in pools:
        if ahead < (coming := slots_coming(fleet, pool)):
            return Cause(Reason.INSTANCE_BOOTING, host=pool.name)
        ahead -= coming
    if demand.strikes >= STRIKES:
        return Cause(Reason.NOT_DISPATCHED, "it starts no instance", confidence=Confidence.MEDIUM)
    if not can_register(fleet, demand.scope):
        return _no_call(fleet, demand.scope)
    holds = [hold_on(fleet, pool) for pool in pools]
    if None not in holds:
        return next(hold for hold in holds if hold)
    pool = pools[holds.index(None)]
    if pool.spec.growth is Growth.CLASSIC and slots_coming(fleet, pool):
        return Cause(Reason.INSTANCE_BOOTING, "classic growth adds one instance at a time", pool.name)
    reason = Reason.SLOT_SOONER if has_own_host else Reason.SLOT_FREEING
    return Cause(reason, confidence=Confidence.MEDIUM)


def _obstacle(draft: Draft, host: Host, demand: Demand, terms: Terms, ahead: int) -> Cause | None:
    if host.blocker is not None:
        return Cause(host.blocker.reason, host.blocker.detail, host.name)
    _, lanes = runner_for(host, demand.scope, demand.job.labels, terms)
    caps = caps_for(draft, host, lanes)
    if admission.full_lane(caps, host.used, lanes) is None:
        return None
    others = in_the_way(host, caps, host.used, lanes)
    about_to_yield = draft.now < demand.changed_at + YIELD_AFTER_S
    if ahead < sum(about_to_yield or is_leaving(runner, draft.now) for runner in others):
        return Cause(Reason.SLOT_FREEING, host=host.name)
    if others and draft.opens_at(Register, demand.scope, Priority.RUNNERS) > draft.now:
        return None
    lane = admission.full_lane(host.caps, host.used, lanes)
    if lane is None:
        return Cause(Reason.SLOT_RESERVED, host=host.name)
    return lane_full(host.name, lane, host.used, host.caps)


def _no_call(fleet: Fleet, scope: str) -> Cause:
    """There is a slot, so it is the registration that cannot be made yet."""
    until = Draft(fleet, fleet.policy, fleet.now).opens_at(Register, scope, Priority.RUNNERS)
    if problem := fleet.unregistrable(scope):
        return Cause(problem.reason, problem.detail, until=until)
    return Cause(Reason.RATE_LIMITED, until=until)
