"""The fleet's indexes of jobs and runners. Whatever changes one of those must index it again."""

import bisect

from runyard import admission
from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.journal import Stage
from runyard.core.model import Demand, Runner, Standing
from runyard.core.reasons import Reason
from runyard.core.standing import Activity
from runyard.core.timers import Alarm

_CHANGE_OF_MIND = (Reason.IDLE, Reason.YIELDED)
_DEAD = Activity.DEAD  # a look-up on the enum for each standing runner is slow enough to show


def index_job(fleet: Fleet, demand: Demand) -> None:
    job, runner = demand.job, demand.runner
    open_to_runners = job.status is JobStatus.QUEUED and (runner is None or runner.took_job_at is None)
    by_labels = fleet.queued.get(demand.scope)
    if open_to_runners:
        fleet.queued.setdefault(demand.scope, {}).setdefault(job.labels, {})[job.id] = demand
    elif by_labels and job.labels in by_labels:
        by_labels[job.labels].pop(job.id, None)
        if not by_labels[job.labels]:
            del by_labels[job.labels]
            # A spare runner may have been kept from yielding by this job alone.
            fleet.rematch |= demand.scope in fleet.spare
            for scope in (job.repo, demand.scope) if fleet.standing else ():
                fleet.retend[scope] = None
            if not by_labels:
                del fleet.queued[demand.scope]

    unpaired = runner is None and demand.standing is None
    needs_runner = open_to_runners and unpaired and demand.resting_until is None
    if needs_runner == demand.in_queue:
        return
    demand.in_queue = needs_runner
    kind, place = (job.repo, job.labels), (job.queued_at, job.id)
    if needs_runner:
        bisect.insort(fleet.queues.setdefault(kind, []), place)
        fleet.rematch = True
    else:
        queue = fleet.queues[kind]
        del queue[bisect.bisect_left(queue, place)]
        if not queue:
            del fleet.queues[kind]


def index_runner(fleet: Fleet, runner: Runner) -> None:
    name, host = runner.name, runner.host
    fleet.recount(host)
    unpaired = runner.demand is None and runner.holds_slot
    jobless = unpaired and runner.took_job_at is None
    if jobless:
        host.jobless[name] = runner
    else:
        host.jobless.pop(name, None)
    if unpaired and runner.stage is Stage.CHECKING:
        host.checking[name] = None
    else:
        host.checking.pop(name, None)

    if jobless and host.up and _can_still_serve(runner):
        spares = fleet.spare.setdefault(runner.scope, {})
        fleet.rematch |= name not in spares or bool(fleet.queues)
        spares[name] = runner
    elif name in fleet.spare.get(runner.scope, ()):
        del fleet.spare[runner.scope][name]
        fleet.rematch = True
        if not fleet.spare[runner.scope]:
            del fleet.spare[runner.scope]

    _index_unexplained(fleet, runner, unpaired and not jobless and not runner.job_known)
    if runner.is_busy:
        fleet.timers.cancel((Alarm.RUNNER, name))
    else:
        fleet.review[name] = None


def _index_unexplained(fleet: Fleet, runner: Runner, unexplained: bool) -> None:
    before, place = runner.unexplained_as, (runner.scope, runner.job_name) if unexplained else None
    if place == before:
        return
    if before is not None:
        del fleet.unexplained[before][runner.name]
        if not fleet.unexplained[before]:
            del fleet.unexplained[before]
    if place is not None:
        fleet.unexplained.setdefault(place, {})[runner.name] = runner
    runner.unexplained_as = place


def _can_still_serve(runner: Runner) -> bool:
    if runner.stage is Stage.CHECKING:
        # No DELETE has gone out, and one sent now would race with GitHub's dispatch of the new job.
        return runner.failures == 0 and runner.reason in _CHANGE_OF_MIND
    return runner.stage is Stage.LAUNCHED or runner.stage is Stage.REGISTERING


def index_standing(fleet: Fleet, runner: Standing) -> None:
    key, host = runner.key, runner.host
    free = runner.demand is None and runner.is_open and not runner.is_busy
    if free and fleet.now < runner.shunned_until:
        fleet.timers.set((Alarm.STANDING, key), runner.shunned_until)
        free = False
    if free:
        fleet.ready.setdefault(runner.scope, {})[key] = runner
    elif (ready := fleet.ready.get(runner.scope)) and ready.pop(key, None) and not ready:
        del fleet.ready[runner.scope]
    fleet.rematch = True
    fleet.retend[runner.scope] = None
    if host is None:
        return

    # The job that it is about to get takes a slot, which the host counts only once it sees that job.
    counted = runner.lanes if runner.demand is not None and not runner.is_busy else None
    if runner.counted is not None:
        admission.count(host.used, runner.counted, -1)
    if counted is not None:
        admission.count(host.used, counted)
    runner.counted = counted
    if runner.is_running:
        if not host.online:
            fleet.review.update(dict.fromkeys(host.jobless))
        host.online[key] = None
    else:
        host.online.pop(key, None)
    if runner.activity is _DEAD:
        host.dead[key] = None
    else:
        host.dead.pop(key, None)
