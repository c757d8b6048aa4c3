"""What falls to each pool: the jobs on its instances, and queued ones that no own slot will take."""

from dataclasses import dataclass
from itertools import islice

from runyard.admission import HOST
from runyard.core.fleet import Fleet
from runyard.core.model import STRIKES, Kind
from runyard.core.planner.draft import Draft
from runyard.core.planner.forecast import Forecast, can_register, is_coming, queued_in_turn, servable
from runyard.core.planner.launching import hold_on, room_in
from runyard.core.planner.slots import caps_for
from runyard.core.pools import Growth
from runyard.core.rental import Pool

STRUCK_SOUGHT = 50  # jobs that GitHub will not dispatch gather at the head of their queue


@dataclass(slots=True)
class Load:
    running: int = 0  # with those on an instance that is being reclaimed, whose work must go somewhere
    queued: int = 0
    instances: int = 0  # that stay, or have been asked for
    unusable: int = 0  # free slots of those, where no runner can start now or that a rule keeps
    booting: bool = False


def loads_of(draft: Draft) -> tuple[dict[str, Load], bool]:
    """By pool; and whether a job was left to wait for a busy slot of an own host."""
    fleet = draft.fleet
    loads = {name: _on_instances(draft, pool) for name, pool in fleet.pools.items()}
    pools_for, waiting = {}, {}
    for kind, queue in fleet.queues.items():
        terms = fleet.policy.terms(*kind)
        pools = [pool for pool in fleet.pools.values() if pool.fits(kind[1], terms)]
        if pools and can_register(fleet, fleet.policy.scope_of(kind[0])):
            struck = sum(fleet.jobs[job_id].strikes >= STRIKES for _, job_id in islice(queue, STRUCK_SOUGHT))
            pools_for[kind], waiting[kind] = pools, min(servable(fleet, kind), len(queue) - struck)
    has_own_hosts = len(fleet.hosts) > len(fleet.instances)
    deferred = bool(waiting) and has_own_hosts and _leave_to_own_hosts(fleet, waiting, pools_for)
    for kind, jobs in waiting.items():
        for pool in pools_for[kind]:
            load, more = loads[pool.name], 0 if hold_on(fleet, pool) else room_in(pool)
            free = (load.instances + more) * pool.spec.slots - load.running - load.queued - load.unusable
            taken = min(jobs, max(0, free))
            load.queued, jobs = load.queued + taken, jobs - taken
        loads[pools_for[kind][0].name].queued += jobs
    return loads, deferred


def _on_instances(draft: Draft, pool: Pool) -> Load:
    load = Load(instances=pool.launch.count if pool.launch else 0, booting=pool.launch is not None)
    for name, instance in pool.instances.items():
        host = draft.fleet.hosts[name]
        if instance.leaving is None:
            load.instances += 1
            load.running += instance.work
            if is_coming(host, instance):
                load.booting = True
            elif host.blocker is not None:
                load.unusable += pool.spec.slots - host.jobs
            elif draft.policy.rules:
                reserved = host.caps[HOST] - caps_for(draft, host, frozenset())[HOST]
                load.unusable += min(reserved, pool.spec.slots - host.jobs)
        elif instance.warned_at is not None:
            load.running += instance.work
    return load


def _leave_to_own_hosts(fleet: Fleet, waiting: dict[Kind, int], pools_for: dict[Kind, list[Pool]]) -> bool:
    """Take out of `waiting` the jobs for which an own slot should be free before an instance could be."""
    forecast, deferred = Forecast(fleet, pools=False), False
    hopeful = {kind for kind, jobs in waiting.items() if jobs > 0}
    for demand in queued_in_turn(fleet, hopeful):
        job = demand.job
        kind = (job.repo, job.labels)
        pool = pools_for[kind][0]
        patience_s = 0 if pool.spec.growth is Growth.CLASSIC else pool.boot_s
        if waiting[kind] and forecast.next_at(job) <= fleet.now + patience_s:
            forecast.take(job)
            waiting[kind], deferred = waiting[kind] - 1, True
        else:
            hopeful.discard(kind)
    return deferred
