"""When a controller that is paid by the second may stop."""

from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.journal import Stage
from runyard.core.model import STRIKES
from runyard.core.rental import Pool
from runyard.core.timers import Alarm

SOON_S = 10.0
# GitHub ends a run a little after its last job, and takes about ten minutes to fail a job whose runner died.
RUN_ENDS_WITHIN_S = 15.0


def has_work(fleet: Fleet) -> bool:
    return (
        bool(fleet.instances)
        or any(pool.launch or _is_wanted(fleet, pool) for pool in fleet.pools.values())
        or any(runner.retry_at < fleet.now + SOON_S for runner in fleet.runners.values())
        or any(_has_just_ended(fleet, run_id) for run_id in fleet.losses)
    )


def is_asking(fleet: Fleet) -> bool:
    """For an answer that may show work."""
    inventory = fleet.inventory
    return bool(fleet.reads_due or fleet.reads_out or fleet.writes_out) or not (
        inventory.is_read or inventory.failures or not fleet.pools
    )


def has_loose_ends(fleet: Fleet) -> bool:
    """They can wait for the next minute, but not for the next sweep."""
    return bool(fleet.losses or fleet.runners)


def is_between_launches(fleet: Fleet) -> bool:
    """A runner's keys are in memory alone until its instance has them, so a new stint would start it anew."""
    return not any(
        runner.stage is Stage.REGISTERING or (runner.stage is Stage.LAUNCHED and runner.phase is None)
        for runner in fleet.runners.values()
    )


def _is_wanted(fleet: Fleet, pool: Pool) -> bool:
    """A job can wait a day for a pool that may not launch, and the sweeps will see when it may."""
    now = fleet.now
    if not pool.spec.max or now < pool.paused_until or pool.is_over_budget(now):
        return False
    return pool.least(now) > 0 or any(
        job.status is JobStatus.QUEUED
        and fleet.serves(job.repo)
        and pool.fits(job.labels, fleet.policy.terms(job.repo, job.labels))
        for job in (
            each.job for each in fleet.jobs.values() if each.resting_until is None and each.strikes < STRIKES
        )
    )


def _has_just_ended(fleet: Fleet, run_id: int) -> bool:
    ends = (job.completed_at or 0 for job in fleet.losses[run_id].jobs.values())
    return fleet.now < max(ends, default=0) + RUN_ENDS_WITHIN_S and (Alarm.RERUN, run_id) in fleet.timers
