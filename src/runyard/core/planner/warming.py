"""Warm runners: free slots of the first tier wait for the likeliest work, while there has been some."""

import math

from runyard import admission
from runyard.core.budget import Priority
from runyard.core.calls import Register
from runyard.core.hosts import Pressure
from runyard.core.jobs import is_repo
from runyard.core.model import Host, Kind, Runner
from runyard.core.planner.draft import Draft
from runyard.core.planner.slots import caps_for, fits, runner_for

# The nth warm runner of a kind needs this many recent jobs, times n squared. One that is never used costs two
# calls, so a lone job earns none.
JOBS_PER_WARM_RUNNER = 1.2
MOST_WARM_RUNNERS = 8  # each idle listener holds about 80 MB


def warm_host(draft: Draft) -> Host | None:
    for host in draft.fleet.tiers:
        if host.closed is None and host.spec.slots:
            calm = host.report is not None and host.report.vitals.pressure is Pressure.NORMAL
            # An online standing runner's job would have to wait in the hook for the slot.
            able = host.blocker is None and not host.failures and not host.online
            return host if calm and able and host.spec.warm else None
    return None


def warm_until(draft: Draft, runner: Runner) -> float:
    """How long a runner with no job is worth keeping."""
    host, fleet = runner.host, draft.fleet
    # A lane is scarce by definition, so it is never held on a guess.
    if host is not warm_host(draft) or runner.lanes or host.used[admission.HOST] > host.spec.slots:
        return -math.inf
    if not _may_wait(draft, host, runner.scope, runner.labels):
        return -math.inf
    last_wanted_at = max(
        (
            heat.last_at
            for (scope, labels), heat in fleet.likely.items()
            if scope == runner.scope and labels <= runner.labels
        ),
        default=-math.inf,
    )
    return last_wanted_at + draft.policy.warm_for_s


def _may_wait(draft: Draft, host: Host, scope: str, labels: frozenset[str]) -> bool:
    """A warm runner takes a job without asking, so there is none where a rule might say no."""
    fleet, terms = draft.fleet, draft.policy.terms(scope, labels)
    served = fleet.takes_single_use(scope) and (fleet.serves(scope) or not is_repo(scope))
    return served and terms.max_per_repo is None and fits(host, labels, terms)


def _earned(recent_jobs: float) -> int:
    return int(math.sqrt(recent_jobs / JOBS_PER_WARM_RUNNER))


def _recent_jobs(draft: Draft, host: Host) -> dict[Kind, float]:
    """By kind of runner. Jobs that differ only in the labels that every runner carries share theirs."""
    recent: dict[Kind, float] = {}
    now, policy = draft.now, draft.policy
    for (scope, labels), heat in draft.fleet.likely.items():
        if now < heat.last_at + policy.warm_for_s and _may_wait(draft, host, scope, labels):
            carried, lanes = runner_for(host, scope, labels, policy.terms(scope, labels))
            if not lanes:
                recent[scope, carried] = recent.get((scope, carried), 0) + heat.count(now)
    return recent


def start_warm_runners(draft: Draft) -> None:
    host, now = warm_host(draft), draft.now
    if host is None or draft.used(host)[admission.HOST] >= host.spec.slots:
        return
    idle = [runner for runner in host.jobless.values() if runner.name not in draft.settled]
    slots = caps_for(draft, host, frozenset())[admission.HOST]
    room = min(slots - draft.used(host)[admission.HOST], MOST_WARM_RUNNERS - len(idle))
    if room <= 0 or draft.any_opens_at(Register, Priority.SPARE) > now:
        return

    recent = _recent_jobs(draft, host)
    have = dict.fromkeys(recent, 0)
    for runner in idle:
        if (runner.scope, runner.labels) in have:
            have[runner.scope, runner.labels] += 1

    claims = [
        (jobs / number**2, kind)
        for kind, jobs in recent.items()
        if jobs >= JOBS_PER_WARM_RUNNER
        for number in range(have[kind] + 1, min(have[kind] + room, _earned(jobs)) + 1)
    ]
    for _, (scope, labels) in sorted(claims, key=lambda claim: -claim[0]):
        if room > 0 and draft.opens_at(Register, scope, Priority.SPARE) <= now:
            draft.launch(host, scope, labels, frozenset(), None)
            room -= 1
