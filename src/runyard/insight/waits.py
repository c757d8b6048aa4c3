"""Why many jobs wait and when they may start. This runs on the control loop, so it does the least it can."""

import bisect
import math
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from runyard.core.cause import Cause
from runyard.core.explain import why
from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.model import Demand
from runyard.core.planner.forecast import RUNNER_START_S, Forecast, queued_in_turn
from runyard.core.planner.matching import YIELD_AFTER_S
from runyard.core.reasons import Reason

# To explain a job, or to forecast its start, costs a look at every host.
LOOKS_TO_EXPLAIN, LOOKS_TO_FORECAST = 50_000, 12_000
LEAST_JOBS, MOST_FORECAST = 8, 500

# These may not hold further back in the queue, or do not give the job's place in it.
_NOT_SHARED = (
    Reason.SLOT_FREEING,
    Reason.INSTANCE_BOOTING,
    Reason.REPO_CAPACITY,
    Reason.PUBLIC_REPO,
    Reason.TELEMETRY_UNAVAILABLE,
)


def causes_of(fleet: Fleet, waiting: Collection[Demand]) -> dict[int, Cause]:
    """By job id, what `why` says of each. In a large fleet with many kinds of job, only of the oldest."""
    causes: dict[int, Cause] = {}
    shared: dict[object, Cause] = {}  # by jobs that differ only in their place in the queue
    affordable = _affordable(fleet, LOOKS_TO_EXPLAIN)
    for demand in sorted(waiting, key=lambda each: (each.job.queued_at, each.job.id)):
        job = demand.job
        kind = job.repo, job.labels, demand.strikes, fleet.now < demand.changed_at + YIELD_AFTER_S
        if demand.standing or demand.runner or demand.resting_until or job.status is not JobStatus.QUEUED:
            causes[job.id] = why(fleet, demand)
        elif kind in shared:
            ahead = bisect.bisect_left(fleet.queues.get((job.repo, job.labels), ()), (job.queued_at, job.id))
            causes[job.id] = replace(shared[kind], ahead=ahead)
        elif affordable:
            affordable -= 1
            cause = causes[job.id] = why(fleet, demand)
            if cause.reason not in _NOT_SHARED:
                shared[kind] = cause
        else:
            break
    return causes


def _affordable(fleet: Fleet, looks: int) -> int:
    return max(LEAST_JOBS, looks // max(1, len(fleet.hosts)))


def starts_of(fleet: Fleet, waiting: Collection[Demand]) -> dict[int, float]:
    """By job id, when each that there is a guess for gets its slot and starts."""
    starts = {
        demand.job.id: max(fleet.now, demand.runner.created_at + RUNNER_START_S)
        for demand in waiting
        if demand.runner is not None and demand.runner.took_job_at is None
    }
    wanted = {demand.job.id for demand in waiting} - starts.keys()
    forecast, kinds = Forecast(fleet, pools=True), set(fleet.queues)
    most = min(MOST_FORECAST, _affordable(fleet, LOOKS_TO_FORECAST))
    for demand in islice(queued_in_turn(fleet, kinds), most if wanted else 0):
        job = demand.job
        if (free_at := forecast.next_at(job)) == math.inf:
            kinds.discard((job.repo, job.labels))
            continue
        forecast.take(job)
        starts[job.id] = free_at + RUNNER_START_S
        wanted.discard(job.id)
        if not wanted:
            break
    return starts
