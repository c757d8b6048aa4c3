"""The steps by which a single-use runner is removed, as `planner.retiring` orders them."""

from runyard.core.actions import Abandon, Retire, Verify
from runyard.core.budget import back_off_s
from runyard.core.calls import Deregister, ListJobs, ListRunners
from runyard.core.facts import CallFailed, Deregistered
from runyard.core.fleet import Fleet
from runyard.core.hosts import Phase
from runyard.core.journal import Stage
from runyard.core.model import Demand
from runyard.core.reasons import Problem, Reason
from runyard.core.record import health, pairing, runners

DISPATCH_WITHIN_S = 10.0


def _blame_removal(fleet: Fleet, demand: Demand) -> None:
    """A DELETE that overtakes a dispatch shows on no host. Its only trace is a job that nobody is given."""
    job = demand.job
    for at, runner in fleet.removals:
        matched = runner.scope == demand.scope and job.labels <= runner.labels
        if matched and not demand.strikes and job.queued_at <= at < job.queued_at + DISPATCH_WITHIN_S:
            runners.race_lost(fleet, runner)
            return


def retiring(fleet: Fleet, action: Retire) -> None:
    runner = fleet.runners[action.runner]
    runner.slow_looks = runner.slow_looks + 1 if runner.stage is Stage.CHECKING else 0
    if runner.stage is not Stage.CHECKING:
        runners.decided(fleet, runner, "retire", action.reason)
        runner.reason, runner.retired_at = action.reason, fleet.now
        if action.reason is Reason.NEVER_STARTED:
            health.launch_failed(fleet, runner, Problem(Reason.LAUNCH_FAILED, "a runner never came online"))
        elif action.reason is Reason.UNTAKEN and runner.demand is not None:
            _blame_removal(fleet, runner.demand)
            pairing.strike(fleet, runner.demand)
    runners.move(fleet, runner, Stage.CHECKING)
    pairing.release_job(fleet, runner)
    runners.order(fleet, runner)


def verifying(fleet: Fleet, action: Verify) -> None:
    runner = fleet.runners[action.runner]
    runner.verified = True
    fleet.review[runner.name] = None
    fleet.want_read(ListRunners(runner.scope))
    if runner.demand is not None:
        fleet.want_read(ListJobs(runner.demand.job.repo, runner.demand.job.run_id))


def abandoned(fleet: Fleet, action: Abandon) -> None:
    runner = fleet.runners[action.runner]
    runners.decided(fleet, runner, "abandon", action.reason)
    if runner.stage is Stage.REGISTERING:
        runners.leave_over(fleet, runner)
    else:
        runners.forget(fleet, runner)


def deleting(fleet: Fleet, call: Deregister) -> None:
    if runner := fleet.runners.get(call.name):
        runners.move(fleet, runner, Stage.DELETING)
        runners.decided(fleet, runner, "deregister", call.reason)


def deregistered(fleet: Fleet, fact: Deregistered) -> None:
    runner = fleet.runners.get(fact.call.name)
    if runner is None or runner.stage is not Stage.DELETING:
        return
    if runner.reason is not Reason.LEFTOVER:
        fleet.removals.append((fleet.now, runner))
        if runner.took_job_at is not None:
            runners.race_lost(fleet, runner)
    if runner.holds_slot:
        runners.move(fleet, runner, Stage.STOPPING)
        runners.order(fleet, runner)
    else:
        runners.forget(fleet, runner)


def deregister_failed(fleet: Fleet, fact: CallFailed, call: Deregister) -> None:
    runner = fleet.runners.get(call.name)
    if runner is None or runner.stage is not Stage.DELETING:
        return
    runner.failures += 1
    runner.retry_at = fleet.now + back_off_s(runner.failures, 5, 300)
    runners.event(fleet, runner, "deregister-failed", fact.problem.reason, fact.problem.detail)
    if not runner.holds_slot:
        runners.move(fleet, runner, Stage.LEFTOVER)
    elif runner.phase is Phase.ASSIGNED or runner.phase is Phase.WORKING:
        runners.move(fleet, runner, Stage.LAUNCHED)
    else:
        runners.move(fleet, runner, Stage.CHECKING)
