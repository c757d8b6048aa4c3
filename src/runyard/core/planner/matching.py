"""Queued jobs to slots, each on the first tier that has room.

There is one matching. Its outcomes are to count on a runner that is there, to release a parked standing
runner, to launch a single-use one, or to make an idle one yield.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from runyard import admission
from runyard.core.actions import Assign, Expect, Retire
from runyard.core.budget import Priority
from runyard.core.calls import Register
from runyard.core.hosts import Phase
from runyard.core.jobs import owner_of
from runyard.core.journal import Stage
from runyard.core.model import Demand, Host, Kind, Runner, Standing
from runyard.core.planner.draft import Draft
from runyard.core.planner.order import Serve, take_turns
from runyard.core.planner.slots import LEAVING_WITHIN_S, caps_for, fits, in_the_way, is_leaving, runner_for
from runyard.core.reasons import Reason
from runyard.core.rules import Terms
from runyard.core.timers import Alarm

LEARN_JOBS_S = 5.0  # after a restart, an idle runner may match a job that we have not listed yet
# One push brings jobs of several kinds within a second or two. A runner that yields to the first at once is
# often removed just as its own arrives, which strands that job.
YIELD_AFTER_S = 3.0
_MATCH = (Alarm.MATCH, "")

Parked = dict[str, list[Standing]]  # by host, the next to release last


def match_jobs(draft: Draft) -> None:
    fleet = draft.fleet
    # GitHub gives an online standing runner a job whatever we plan, so those take their slots first.
    if fleet.ready:
        take_turns(draft, partial(_online_runners, draft))
    spent = _is_spent(draft, reversed(fleet.tiers))
    if fleet.spare or not spent:
        roomy = list(_roomy(draft, reversed(fleet.tiers)))
        take_turns(draft, partial(_slots, draft, roomy, {}), spent, partial(_is_spent, draft, roomy))


def _roomy(draft: Draft, hosts: Iterable[Host]) -> Iterator[Host]:
    return (host for host in hosts if host.closed is None and _may_have_room(draft, host))


def _is_spent(draft: Draft, hosts: Iterable[Host]) -> bool:
    return not any(_roomy(draft, hosts)) or _is_throttled(draft)


def _is_throttled(draft: Draft) -> bool:
    """No runner can be had for any scope, bar a spare one. A large burst spends most of its time so."""
    if draft.fleet.standing:  # a parked runner needs no call
        return False
    opens_at = draft.any_opens_at(Register, Priority.RUNNERS)
    if opens_at > draft.now:
        draft.wake(_MATCH, opens_at)
    return opens_at > draft.now


def _online_runners(draft: Draft, kind: Kind) -> Serve:
    repo, labels = kind
    ready = draft.fleet.ready
    runners = (
        runner
        for scope in (repo, owner_of(repo))
        for runner in ready.get(scope, {}).values()
        if runner.fits(labels) and runner.key not in draft.settled
    )

    def serve(demand: Demand) -> bool:
        runner = next(runners, None)
        if runner is not None:
            _expect(draft, runner, demand)
        return runner is not None

    return serve


def _expect(draft: Draft, runner: Standing, demand: Demand) -> None:
    draft.settled.add(runner.key)
    draft.served.add(demand.job.id)
    if runner.host is not None:
        draft.take_slot(runner.host, runner.lanes)
    draft.add(Expect(runner.key, demand.job.id))


def _slots(draft: Draft, roomy: list[Host], shared: dict[object, list[Host]], kind: Kind) -> Serve:
    """`roomy` has the last tier first. Kinds that ask the same of a host share a list, which only shrinks."""
    repo, labels = kind
    terms = draft.policy.terms(repo, labels)
    launches = draft.fleet.takes_single_use(repo)
    parked = _releasable(draft, kind, launches) if draft.fleet.standing else {}
    key = kind if parked else (labels, terms.hosts, launches)
    if key not in shared:
        shared[key] = [
            host for host in roomy if host.name in parked or (launches and fits(host, labels, terms))
        ]
    return partial(_serve, draft, terms, launches, _spares(draft, kind, terms), parked, shared[key])


def _spares(draft: Draft, kind: Kind, terms: Terms) -> list[Runner]:
    """The next to count on is last: the one that has listened longest."""
    repo, labels = kind
    spares = draft.fleet.spare.get(draft.policy.scope_of(repo))
    if not spares or not labels:
        return []
    fitting = [
        runner
        for runner in reversed(spares.values())
        if labels <= runner.labels and (terms.hosts is None or runner.host.known_as in terms.hosts)
    ]
    return sorted(fitting, key=lambda runner: runner.phase is Phase.LISTENING)


def _releasable(draft: Draft, kind: Kind, launches: bool) -> Parked:
    """A sleeping tier gives up one runner for a job, but only if no other runner could take it soon."""
    fleet, (repo, labels) = draft.fleet, kind
    if not any(runner.owner for runner in fleet.standing_for(repo)):
        return {}
    fitting = [runner for runner in fleet.standing_for(repo) if runner.fits(labels)]
    terms = draft.policy.terms(repo, labels)
    covered = any((runner.is_open or runner.is_parked) and not runner.sleeps for runner in fitting) or (
        launches and any(fits(host, labels, terms) and host.blocker is None for host in fleet.tiers)
    )
    parked: Parked = {}
    # One that has not stopped yet is the quickest to bring back.
    for runner in sorted(fitting, key=lambda runner: (runner.is_running, -runner.instance)):
        free = runner.demand is None and not runner.is_busy and draft.now >= runner.shunned_until
        if free and runner.is_parked and not (covered and runner.sleeps):
            parked.setdefault(runner.host_name, []).append(runner)
    return parked


def _may_have_room(draft: Draft, host: Host) -> bool:
    if draft.used(host)[admission.HOST] < host.caps[admission.HOST]:
        return True
    return not draft.settled.issuperset(host.jobless)


def _serve(
    draft: Draft,
    terms: Terms,
    launches: bool,
    spares: list[Runner],
    parked: Parked,
    hosts: list[Host],
    demand: Demand,
) -> bool:
    job = demand.job
    if _assign_spare(draft, spares, demand):
        return True
    while hosts and not _may_have_room(draft, hosts[-1]):
        hosts.pop()
    if not hosts:
        return False
    launches = launches and _may_register(draft, demand, terms)
    for host in reversed(hosts) if launches or parked else ():
        if host.name in parked and _release(draft, host, parked[host.name], demand):
            return True
        if launches and draft.is_open(host) and fits(host, job.labels, terms):
            labels, lanes = runner_for(host, demand.scope, job.labels, terms)
            if admission.full_lane(caps_for(draft, host, lanes), draft.used(host), lanes) is None:
                draft.launch(host, demand.scope, labels, lanes, job.id)
            elif not _make_room(draft, host, lanes, demand):
                continue
            draft.add_load(job.repo)
            return True
    return False


def _may_register(draft: Draft, demand: Demand, terms: Terms) -> bool:
    if terms.max_per_repo is not None and draft.load(demand.job.repo) >= terms.max_per_repo:
        return False
    opens_at = draft.opens_at(Register, demand.scope, Priority.RUNNERS)
    if opens_at > draft.now:
        draft.wake(_MATCH, opens_at)
    return opens_at <= draft.now


def _assign_spare(draft: Draft, spares: list[Runner], demand: Demand) -> bool:
    while spares:
        if (name := spares.pop().name) not in draft.settled:
            draft.settled.add(name)
            draft.add(Assign(name, demand.job.id))
            return True
    return False


def _release(draft: Draft, host: Host, runners: list[Standing], demand: Demand) -> bool:
    while runners and runners[-1].key in draft.settled:
        runners.pop()
    for runner in reversed(runners):
        if runner.key not in draft.settled:
            if (
                admission.full_lane(caps_for(draft, host, runner.lanes), draft.used(host), runner.lanes)
                is None
            ):
                _expect(draft, runner, demand)
                return True
            if _make_room(draft, host, runner.lanes, demand):
                return True
    return False


def _make_room(draft: Draft, host: Host, lanes: frozenset[str], demand: Demand) -> bool:
    fleet = draft.fleet
    blocking = in_the_way(host, caps_for(draft, host, lanes), draft.used(host), lanes) if host.jobless else []
    others = [runner for runner in blocking if runner.name not in draft.settled]
    for runner in others:
        if is_leaving(runner, draft.now) and not (runner.stage is Stage.CHECKING and fleet.awaited(runner)):
            draft.settled.add(runner.name)
            draft.leaving.add(runner.name)
            draft.wake(_MATCH, runner.retired_at + LEAVING_WITHIN_S)
            return True
    idle = [runner for runner in others if runner.stage is Stage.LAUNCHED and not fleet.awaited(runner)]
    if not idle:
        return False
    learnt_at = fleet.started_at + LEARN_JOBS_S
    if draft.now < learnt_at and any(runner.reason is Reason.ADOPTED for runner in idle):
        draft.wake(_MATCH, learnt_at)
        return False
    oldest = min(idle, key=lambda runner: runner.since)
    draft.settled.add(oldest.name)
    if draft.now < demand.changed_at + YIELD_AFTER_S:
        draft.leaving.add(oldest.name)
        draft.wake(_MATCH, demand.changed_at + YIELD_AFTER_S)
    else:
        draft.add(Retire(oldest.name, Reason.YIELDED))
    return True
