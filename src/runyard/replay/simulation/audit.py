"""The fleet's own books: each index against what it indexes, and what is left once all work has ended."""

from runyard import admission
from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.journal import MemoryJournal, Stage
from runyard.core.timers import Alarm
from runyard.replay.simulation.broken import require
from runyard.replay.world import World

_ENDLESS_ALARMS = (
    Alarm.GLANCE,
    Alarm.SWEEP,
    Alarm.REPOS,
    Alarm.PACKAGES,
    Alarm.RUNNERS,
    Alarm.AIRING,
    Alarm.TIERS,
    Alarm.ACCOUNT,
    Alarm.POOLS,
)


def check_books(fleet: Fleet, journal: MemoryJournal) -> None:
    _check_jobs(fleet)
    _check_runners(fleet)
    _check_standing(fleet)
    require(fleet.marks == journal.timers, "the journal's timers differ from the fleet's")
    intents = {name: runner.intent for name, runner in fleet.runners.items()}
    require(intents == journal.intents, "the journal differs from the fleet")


def _check_jobs(fleet: Fleet) -> None:
    waiting, open_to_runners = [], set()
    for job_id, demand in fleet.jobs.items():
        job, runner = demand.job, demand.runner
        require(fleet.watches[job.run_id].live[job_id] is demand, "a job is not watched", job_id)
        require(runner is None or (runner.demand is demand and runner.holds_slot), "half a pair", job_id)
        timed = (Alarm.JOB, job_id) in fleet.timers
        require(timed == (demand.resting_until is not None) or (timed and demand.strikes), "rest", job_id)
        if job.status is JobStatus.QUEUED and (runner is None or runner.took_job_at is None):
            open_to_runners.add(job_id)
            if runner is None and demand.standing is None and demand.resting_until is None:
                waiting.append(job_id)
    queues = fleet.queues.values()
    require(sorted(waiting) == sorted(job_id for queue in queues for _, job_id in queue), "queues")
    require(all(queue and queue == sorted(queue) for queue in queues), "order of queues")
    queued = {job_id for kinds in fleet.queued.values() for jobs in kinds.values() for job_id in jobs}
    require(queued == open_to_runners, "queued", queued, open_to_runners)
    require(sum(len(watch.live) for watch in fleet.watches.values()) == len(fleet.jobs), "watches")
    listing = {getattr(read, "run_id", None) for read in (*fleet.reads_due, *fleet.reads_out)}
    for run_id in fleet.watches:
        require(run_id in listing or (Alarm.RUN, run_id) in fleet.timers, "a run is never listed", run_id)


def _check_runners(fleet: Fleet) -> None:
    for host in fleet.hosts.values():
        used: dict[str, int] = {}
        others = host.report.other_slots if host.report else ()
        expected = (each.lanes for each in host.standing.values() if each.demand and not each.is_busy)
        for lanes in (*others, *expected, *(runner.lanes for runner in host.runners.values())):
            admission.count(used, lanes)
        require(used == {lane: jobs for lane, jobs in host.used.items() if jobs}, "slots used", host.name)
        jobless = {
            name for name, runner in host.runners.items() if not runner.demand and runner.took_job_at is None
        }
        require(jobless == host.jobless.keys(), "jobless", host.name)
        require(host.orders.keys() | host.checking.keys() <= host.runners.keys(), "orders", host.name)
        require(host.runners.keys() <= fleet.runners.keys(), "runners", host.name)
        require(host.trial is None or host.trial.holds_slot, "trial", host.name)
        if (instance := host.instance) and host.name not in fleet.restock:
            steady = (
                host.up and host.work > 0 and instance.ready_at is not None and instance.unfit_since is None
            )
            require((instance.work, instance.is_steady) == (host.work, steady), "stock", host.name)
    for name, runner in fleet.runners.items():
        require(not runner.demand or fleet.jobs[runner.demand.job.id].runner is runner, "half a pair", name)
        require(runner.stage is not Stage.LEFTOVER or not runner.holds_slot, "a leftover holds a slot", name)
    for spares in fleet.spare.values():
        require(spares and all(name in each.host.jobless for name, each in spares.items()), "spare")
    for runners in fleet.unexplained.values():
        require(runners and all(runner.holds_slot for runner in runners.values()), "unexplained")


def _check_standing(fleet: Fleet) -> None:
    for key, runner in fleet.standing.items():
        require(not runner.demand or fleet.jobs[runner.demand.job.id].standing is runner, "half a pair", key)
        require(not runner.awaits_job or (Alarm.STANDING, key) in fleet.timers, "no deadline", key)
        require(runner.host is not None or not runner.owner, "4: not our runner", key)
        free = runner.demand is None and runner.is_open and not runner.is_busy
        require(free or key not in fleet.ready.get(runner.scope, ()), "ready", key)
    for job_id, demand in fleet.jobs.items():
        require(not demand.standing or demand.standing.demand is demand, "half a pair", job_id)
        require(not (demand.standing and demand.runner), "two runners for one job", job_id)


def leaks(world: World) -> list[str]:
    """Empty when the world is at rest."""
    fleet = world.controller.fleet
    if fleet is None:
        return ["the controller is down"]
    tables: dict[str, object] = {
        "unfinished jobs": [job.id for job in world.github.runs.jobs.values() if job.ended_at is None],
        "registrations": [
            runner.name
            for runner in world.github.registry.by_id.values()
            if runner.ephemeral and runner.name not in world.strangers
        ],
        "host records": [name for host in world.hosts.values() for name in host.observed],
        "admissions": [each for host in world.hosts.values() for each in host.hook.spool],
        "errands": [*fleet.errands, *fleet.removing],
        "removals": [key for key in fleet.marks if key.startswith("remove ")],
        "slots": [name for name, host in fleet.hosts.items() if any(host.used.values())],
        "intents": list(world.controller.journal.intents.values()),
        "timers": [timer for timer in fleet.timers if timer[0] not in _ENDLESS_ALARMS],
        "watches": list(fleet.watches),
        "queues": [*fleet.jobs, *fleet.queues, *fleet.queued, *fleet.spare, *fleet.unexplained],
        "losses": list(fleet.losses),
        "writes": fleet.writes_out,
        "troubles": list(fleet.troubles),
    }
    return [f"{name}: {left}" for name, left in tables.items() if left]
