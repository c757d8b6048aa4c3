"""Why many jobs wait and when they may start. This runs on the control loop, so it does the least it can."""

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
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

MOST_HOST_LOOKS = 12_000  # each job that is forecast costs a look at every host
LEAST_FORECAST, MOST_FORECAST = 20, 500

# These may not hold further back in the queue, or do not give the job's place in it.
_NOT_SHARED = (
    Reason.SLOT_FREEING,
    Reason.INSTANCE_BOOTING,
    Reason.REPO_CAPACITY,
    Reason.PUBLIC_REPO,
    Reason.TELEMETRY_UNAVAILABLE,
)


def causes_of(fleet: Fleet, waiting: Collection[Demand]) -> dict[int, Cause]:
    """By job id, what `why` says of each."""
    causes = {}
    alike: defaultdict[object, list[tuple[int, Demand]]] = defaultdict(list)
    for demand in waiting:
        job = demand.job
        if demand.standing or demand.runner or demand.resting_until or job.status is not JobStatus.QUEUED:
            causes[job.id] = why(fleet, demand)
        else:
            ahead = bisect.bisect_left(fleet.queues.get((job.repo, job.labels), ()), (job.queued_at, job.id))
            is_new = fleet.now < demand.changed_at + YIELD_AFTER_S
            alike[job.repo, job.labels, demand.strikes, is_new].append((ahead, demand))
    for jobs in alike.values():
        causes.update(_shared(fleet, sorted(jobs, key=lambda each: each[0])))
    return causes


def _shared(fleet: Fleet, jobs: Sequence[tuple[int, Demand]]) -> Iterator[tuple[int, Cause]]:
    """Of jobs that differ only by their place in the queue, which is given with each."""
    lasting = None
    for ahead, demand in jobs:
        cause = replace(lasting, ahead=ahead) if lasting else why(fleet, demand)
        lasting = None if cause.reason in _NOT_SHARED else cause
        yield demand.job.id, cause


def starts_of(fleet: Fleet, waiting: Collection[Demand]) -> dict[int, float]:
    """By job id, when each that there is a guess for gets its slot and starts."""
    starts = {
        demand.job.id: max(fleet.now, demand.runner.created_at + RUNNER_START_S)
        for demand in waiting
        if demand.runner is not None and demand.runner.took_job_at is None
    }
    wanted = {demand.job.id for demand in waiting} - starts.keys()
    forecast, kinds = Forecast(fleet, pools=True), set(fleet.queues)
    most = min(MOST_FORECAST, max(LEAST_FORECAST, MOST_HOST_LOOKS // max(1, len(fleet.hosts))))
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
