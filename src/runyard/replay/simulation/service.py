"""Promise 3: a queued job that a free slot can serve gets a runner in bounded time."""

from collections.abc import Iterator

from runyard.admission import HOST
from runyard.core.hosts import gate
from runyard.core.jobs import owner_of
from runyard.core.pools import is_instance_id
from runyard.core.standing import OURS
from runyard.replay.host import Host
from runyard.replay.simulation.broken import require
from runyard.replay.world import World
from runyard.sandbox.model import Job

SERVED_WITHIN_S = 1000.0  # a job that GitHub would not hand out is tried again every 900 s

Place = tuple[Host, frozenset[str], int]  # the lanes that the job needs there, and the slots kept from it


class Service:
    def __init__(self, world: World) -> None:
        self.longest_neglect_s = 0.0
        self._world = world
        self._neglected: dict[Job, float] = {}

    def check(self, calm_at: float) -> None:
        world, now = self._world, self._world.now
        if now < calm_at:
            return
        self._neglected = {
            job: self._neglected.get(job, now)
            for repo in world.github.repos.values()
            for jobs in repo.scope.unassigned.values()
            if any(map(_has_room, _places(world, jobs[0], at_once=True)))
            for job in jobs
        }
        for job, since in self._neglected.items():
            neglect_s = now - max(since, calm_at)
            self.longest_neglect_s = max(self.longest_neglect_s, neglect_s)
            require(neglect_s <= SERVED_WITHIN_S, "3: a job waits beside a free slot", job.id)


def could_ever_run(world: World, job: Job) -> bool:
    policy, fleet, repo = world.controller.policy, world.controller.fleet, job.run.repo.name.lower()
    own = (place for place in _places(world, job, at_once=False) if not is_instance_id(place[0].spec.name))
    if any(kept < host.spec.slots for host, _, kept in own):
        return True
    allowed, kept = policy.terms(repo, job.wants).hosts, sum(rule.reserved_slots for rule in policy.rules)
    return (
        _is_served(world, job)
        and _takes_single_use(world, repo)
        and any(
            job.wants <= pool.labels and kept < pool.slots and pool.name in (allowed or (pool.name,))
            for pool in policy.pools
            if fleet is None or not fleet.pools[pool.name].is_over_budget(world.now)
        )
    )


def _is_served(world: World, job: Job) -> bool:
    return job.run.repo.private or job.run.repo.name.lower() in world.controller.policy.allow_public


def _takes_single_use(world: World, repo: str) -> bool:
    return all(
        f"migrated {each.scope}" in world.controller.journal.timers
        for host in world.hosts.values()
        for each in host.standing.runners.values()
        if each.adopted and each.scope in (repo, owner_of(repo))
    )


def _goes_by(world: World, name: str) -> str | None:
    """In rules. None if it is closed to jobs, or is an instance that the controller has yet to find."""
    marks, fleet = world.controller.journal.timers, world.controller.fleet
    if f"drain {name}" in marks:
        return None
    if (instance := world.cloud.instances.get(name)) is None:
        return name
    leaving = any(key.startswith(f"leaving {name} ") for key in marks)
    return None if leaving or fleet is None or name not in fleet.instances else instance.spec.name


def _has_room(place: Place) -> bool:
    host, lanes, kept = place
    used, caps = host.ledger.used, host.ledger.caps
    if gate(host.spec, host.vitals) or used.get(HOST, 0) + kept >= caps[HOST]:
        return False
    return all(used.get(lane, 0) < caps[lane] for lane in lanes)


def _places(world: World, job: Job, at_once: bool) -> Iterator[Place]:
    """Where the operators' wishes let it run. Which slots a rule keeps is the planner's choice, so any."""
    policy, marks, repo = world.controller.policy, world.controller.journal.timers, job.run.repo.name.lower()
    if not _is_served(world, job):
        return
    scopes, terms = (repo, owner_of(repo)), policy.terms(repo, job.wants)
    kept, scope = sum(rule.reserved_slots for rule in policy.rules), policy.scope_of(repo)
    hosts = world.hosts.values()
    installed = [
        (host, each) for host in hosts for each in host.standing.runners.values() if each.scope in scopes
    ]
    launches = _takes_single_use(world, repo)
    if at_once and terms.max_per_repo is not None:
        load = sum(seen.scope in scopes for host in hosts for seen in host.observed.values())
        launches = launches and load < terms.max_per_repo
    for host in hosts if launches else ():
        alias, spec = _goes_by(world, host.spec.name), host.spec
        if alias and job.wants <= spec.labels and alias in (terms.hosts or (alias,)):
            # A runner for an organisation reserves the lanes of all its repos.
            yield host, spec.lanes_for(scope, job.wants), kept
    for host, runner in installed:
        name, registration = host.spec.name, runner.registration
        barred = (f"drain {name}", f"remove {name} {runner.key}", f"migrated {runner.scope}")
        ours = (runner.marker is None or runner.marker.owner in OURS) and marks.keys().isdisjoint(barred)
        taken = at_once and registration.job is not None
        if ours and not (registration.gone or taken) and job.wants <= registration.offers:
            yield host, runner.lanes, kept
