"""Which runner we count on for which job.

A runner cannot be bound to a job, so a pairing is only our expectation. The host tells us the name of the job
that a runner took, which makes it a good guess, and GitHub later tells us the id, which settles it. A job
that loses its runner on the way goes back to its old place in the queue.
"""

import math
from dataclasses import replace

from runyard.core.budget import back_off_s
from runyard.core.fleet import Fleet
from runyard.core.jobs import JobStatus
from runyard.core.model import STRIKES, Demand, Runner, Standing
from runyard.core.record.indexes import index_job, index_runner, index_standing
from runyard.core.timers import Alarm

LONGEST_REST_S = 900.0  # GitHub can offer the job again at any moment, and gives no sign of it
# How long we count on a standing runner for a job. One of ours may first have to be started.
EXPECT_OURS_S = 30.0
EXPECT_OTHERS_S = 10.0
GUESS_WITHIN_S = 30.0  # a job that is first heard of later than this is not the one that a runner took


def pair(fleet: Fleet, runner: Runner, demand: Demand) -> None:
    if runner.demand is not demand:
        displaced = demand.runner
        if runner.demand is not None:
            _part(fleet, runner)
        if displaced is not None:
            _part(fleet, displaced)
        if demand.standing is not None:
            part_standing(fleet, demand.standing)
        runner.demand, demand.runner = demand, runner
        index_job(fleet, demand)
        # One exchange is enough: two runners that swapped jobs of one name are both right after it.
        if displaced is not None and displaced.took_job_at is not None:
            guess_job(fleet, displaced)
    else:
        index_job(fleet, demand)
    index_runner(fleet, runner)


def release_runner(fleet: Fleet, demand: Demand) -> None:
    """The job needs no runner any more, or not this one."""
    runner = demand.runner
    if runner is not None:
        _part(fleet, runner)
        if runner.took_job_at is not None:
            guess_job(fleet, runner)


def release_job(fleet: Fleet, runner: Runner, rest_s: float = 0) -> None:
    """The runner will not run the job that we expected it to."""
    if runner.demand is not None and rest_s:
        _rest(fleet, runner.demand, rest_s)
    _part(fleet, runner)


def strike(fleet: Fleet, demand: Demand) -> None:
    """An idle matching runner has left the job untaken."""
    demand.strikes += 1
    if demand.strikes >= STRIKES:
        _rest(fleet, demand, back_off_s(demand.strikes - STRIKES + 1, 300, LONGEST_REST_S))
        if fleet.pools and f"struck {demand.job.id}" not in fleet.marks:
            fleet.mark(f"struck {demand.job.id}", fleet.now)


def _rest(fleet: Fleet, demand: Demand, rest_s: float) -> None:
    demand.resting_until = fleet.now + rest_s
    fleet.timers.set((Alarm.JOB, demand.job.id), demand.resting_until)


def rescope(fleet: Fleet, demand: Demand, scope: str) -> None:
    job = demand.job
    demand.job = replace(job, status=JobStatus.HELD)
    if demand.runner is not None and demand.runner.took_job_at is None:
        _part(fleet, demand.runner)
    index_job(fleet, demand)
    demand.job, demand.scope = job, scope
    index_job(fleet, demand)


def _part(fleet: Fleet, runner: Runner) -> None:
    demand = runner.demand
    if demand is not None:
        runner.demand = demand.runner = None
        index_job(fleet, demand)
    index_runner(fleet, runner)


def could_have_taken(runner: Runner, demand: Demand) -> bool:
    job = demand.job
    return (
        job.status is JobStatus.QUEUED
        and demand.scope == runner.scope
        and job.labels <= runner.labels
        and runner.job_name in ("", job.name)
    )


def guess_job(fleet: Fleet, runner: Runner) -> None:
    """Pair a runner that took a job with the likeliest one, so that no second runner is started for it."""
    if runner.job_known:
        return
    if runner.demand is not None and could_have_taken(runner, runner.demand):
        pair(fleet, runner, runner.demand)
        return
    candidates = (demand for demand in fleet.open_to(runner) if demand.job.name == runner.job_name)
    likeliest = min(candidates, key=lambda demand: demand.job.queued_at, default=None)
    if likeliest is None:
        _part(fleet, runner)
    else:
        pair(fleet, runner, likeliest)


def guess_runner(fleet: Fleet, demand: Demand) -> None:
    """A warm runner can take a job before GitHub's word of that job reaches us."""
    for job_name in (demand.job.name, ""):
        for runner in fleet.unexplained.get((demand.scope, job_name), {}).values():
            recent = runner.took_job_at is not None and fleet.now < runner.took_job_at + GUESS_WITHIN_S
            if recent and could_have_taken(runner, demand):
                pair(fleet, runner, demand)
                return


def expect(fleet: Fleet, runner: Standing, demand: Demand) -> None:
    if runner.demand is not demand:
        for other in (runner, demand.standing):
            if other is not None and other.demand is not None:
                part_standing(fleet, other)
        release_runner(fleet, demand)
        runner.demand, demand.standing = demand, runner
        index_job(fleet, demand)
    settled = runner.is_busy and demand.job.status is JobStatus.RUNNING
    within_s = math.inf if settled else EXPECT_OURS_S if runner.host else EXPECT_OTHERS_S
    fleet.timers.set((Alarm.STANDING, runner.key), fleet.now + within_s)
    index_standing(fleet, runner)


def part_standing(fleet: Fleet, runner: Standing) -> None:
    demand = runner.demand
    if demand is not None:
        runner.demand = demand.standing = None
        fleet.timers.cancel((Alarm.STANDING, runner.key))
        index_job(fleet, demand)
    index_standing(fleet, runner)
