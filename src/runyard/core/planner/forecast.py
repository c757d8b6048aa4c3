"""When slots will free up, and so when queued jobs will start, going by how long such jobs have taken."""

import heapq
import math
from collections.abc import Collection, Iterator
from itertools import islice

from runyard import admission
from runyard.core.fleet import Fleet
from runyard.core.jobs import Job
from runyard.core.model import Demand, Host, Kind
from runyard.core.planner.slots import fits, runner_for
from runyard.core.reasons import Reason
from runyard.core.rental import Instance, Pool

RUNNER_START_S = 8.0  # from a free slot to a job's first step
OVERDUE_BY = 1.25  # a job that has run this much longer than usual gives no hint of its end

Slots = list[float]  # a heap of the times at which each is free; infinity where that is unknown


def is_in_service(host: Host) -> bool:
    """False for an instance that is booting or leaving."""
    instance = host.instance
    return instance is None or (instance.leaving is None and host.report is not None)


def can_register(fleet: Fleet, scope: str) -> bool:
    """A slot is of no use while GitHub refuses us runners for it."""
    problem = fleet.unregistrable(scope)
    return problem is None or problem.reason is Reason.GITHUB_ERROR


def is_coming(host: Host, instance: Instance) -> bool:
    return instance.leaving is None and (host.report is None or instance.ready_at is None)


def slots_coming(fleet: Fleet, pool: Pool) -> int:
    """Those of instances that have been asked for, are booting, or have not reported since our restart."""
    hosts = [fleet.hosts[name] for name, each in pool.instances.items() if is_coming(fleet.hosts[name], each)]
    asked = pool.launch.count if pool.launch and not pool.failures else 0
    return (asked + len(hosts)) * pool.spec.slots - sum(host.jobs for host in hosts)


class Forecast:
    """Hands out slots in the order that they come free. It leaves reserved slots out."""

    def __init__(self, fleet: Fleet, pools: bool) -> None:
        self._fleet = fleet
        self._hosts = [host for host in fleet.tiers if host.blocker is None and (pools or not host.instance)]
        self._pools = list(fleet.pools.values()) if pools else []
        self._slots: dict[tuple[str, str], Slots] = {}
        self._open_to: dict[Kind, list[list[Slots]]] = {}

    def next_at(self, job: Job) -> float:
        """When the first slot that could run it is free."""
        return min(map(_free_at, self._choices(job)), default=math.inf)

    def take(self, job: Job) -> None:
        choice = min(self._choices(job), key=_free_at)
        until = _free_at(choice) + RUNNER_START_S + self._fleet.durations_s.get(job.key, math.inf)
        for slots in choice:
            heapq.heapreplace(slots, until)

    def _choices(self, job: Job) -> list[list[Slots]]:
        """Each is a host's slots, and those of the lanes that the job would need there."""
        fleet, kind = self._fleet, (job.repo, job.labels)
        if kind not in self._open_to:
            terms, scope = fleet.policy.terms(*kind), fleet.policy.scope_of(job.repo)
            self._open_to[kind] = [
                [self._lane(host, lane) for lane in (admission.HOST, *sorted(lanes)) if lane in host.caps]
                for host in self._hosts
                if fits(host, job.labels, terms)
                for lanes in runner_for(host, scope, job.labels, terms)[1:]
            ] + [[self._coming(pool)] for pool in self._pools if pool.fits(job.labels, terms)]
        return self._open_to[kind]

    def _lane(self, host: Host, lane: str) -> Slots:
        if (slots := self._slots.get((host.name, lane))) is None:
            now, cap = self._fleet.now, host.caps[lane]
            runners = [each for each in host.runners.values() if lane == admission.HOST or lane in each.lanes]
            ends = [
                now if each.name in host.jobless else self._end_of(each.demand, each.took_job_at)
                for each in runners
            ]
            used = host.used.get(lane, 0)
            ends += [math.inf] * (used - len(ends)) + [now] * (cap - used - self._kept(host, lane))
            slots = self._slots[host.name, lane] = sorted(ends)[-cap:]
        return slots

    def _kept(self, host: Host, lane: str) -> int:
        """Free slots that the matching has passed over may be reserved, so a pool must not count on them."""
        return sum(rule.reserved_slots for rule in self._fleet.policy.rules) if lane == admission.HOST else 0

    def _end_of(self, demand: Demand | None, began_at: float | None) -> float:
        now = self._fleet.now
        usual_s = self._fleet.durations_s.get(demand.job.key) if demand else None
        if usual_s is None:
            return math.inf
        began_at = now + RUNNER_START_S if began_at is None else began_at
        overdue = now >= began_at + usual_s * OVERDUE_BY + RUNNER_START_S
        return math.inf if overdue else max(now, began_at + usual_s)

    def _coming(self, pool: Pool) -> Slots:
        if (slots := self._slots.get((pool.subject, ""))) is None:
            fleet, slots = self._fleet, []
            for name, instance in pool.instances.items():
                if is_coming(host := fleet.hosts[name], instance):
                    ready_at = max(fleet.now, instance.rented.launched_at + pool.boot_s)
                    slots += [ready_at] * (pool.spec.slots - host.jobs)
            if pool.launch and not pool.failures:
                slots += [pool.launched_at + pool.boot_s] * (pool.launch.count * pool.spec.slots)
            slots = self._slots[pool.subject, ""] = sorted(slots)
        return slots


def _free_at(choice: list[Slots]) -> float:
    return max(slots[0] if slots else math.inf for slots in choice)


def servable(fleet: Fleet, kind: Kind) -> int:
    """How many of its queued jobs need only a slot to get a single-use runner."""
    repo, queued = kind[0], len(fleet.queues[kind])
    if not (fleet.serves(repo) and fleet.takes_single_use(repo)):
        return 0
    most = fleet.policy.terms(*kind).max_per_repo
    return queued if most is None else max(0, min(queued, most - fleet.load.get(repo, 0)))


def queued_in_turn(fleet: Fleet, kinds: Collection[Kind]) -> Iterator[Demand]:
    """Those jobs, about in the order of their serving. A kind that leaves `kinds` has no more turns."""

    def turns(kind: Kind) -> Iterator[tuple[int, float, int]]:
        rank = -fleet.policy.terms(*kind).priority
        for queued_at, job_id in islice(fleet.queues[kind], servable(fleet, kind)):
            if kind not in kinds:
                return
            yield rank, queued_at, job_id

    return (fleet.jobs[job_id] for _, _, job_id in heapq.merge(*map(turns, kinds)))
