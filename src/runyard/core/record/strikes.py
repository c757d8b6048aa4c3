"""Jobs that GitHub will not hand over, where there are pools.

Such a job starts no instance, even after a restart, but for one more try: GitHub offers a job again some 15
minutes after a dispatch that failed, and by then the pool may have no instance left to take it.
"""

from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.model import STRIKES, Demand
from runyard.core.record import failures, pairing
from runyard.core.timers import Alarm

TRY_AGAIN_AFTER_S = 1200.0
TRY_FOR_S = 600.0  # across a restart


def restore(fleet: Fleet) -> None:
    for key, at in list(fleet.marks.items()):
        if key.startswith(("struck ", "retried ")) and at < fleet.now - failures.QUEUE_LIMIT_S:
            fleet.mark(key, None)


def recall(fleet: Fleet, demand: Demand) -> None:
    job = demand.job
    if f"struck {job.id}" in fleet.marks and job.status is JobStatus.QUEUED:
        demand.strikes = STRIKES - 1
        reconsider(fleet, demand)
        if fleet.now >= fleet.marks.get(f"retried {job.id}", 0) + TRY_FOR_S:
            pairing.strike(fleet, demand)


def reconsider(fleet: Fleet, demand: Demand) -> None:
    job_id = demand.job.id
    struck_at = fleet.marks.get(f"struck {job_id}")
    if struck_at is None or f"retried {job_id}" in fleet.marks:
        return
    if fleet.now < struck_at + TRY_AGAIN_AFTER_S:
        fleet.timers.set((Alarm.JOB, job_id), struck_at + TRY_AGAIN_AFTER_S)
    else:
        demand.strikes, fleet.rematch = STRIKES - 1, True
        fleet.mark(f"retried {job_id}", fleet.now)
        fleet.restock.update(dict.fromkeys(fleet.instances))


def forget(fleet: Fleet, job_id: int) -> None:
    if f"struck {job_id}" in fleet.marks:
        fleet.mark(f"struck {job_id}", None)
        fleet.mark(f"retried {job_id}", None)
