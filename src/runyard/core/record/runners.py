"""A single-use runner's life on our side.

    REGISTERING -> LAUNCHED -> (its job ends, and GitHub drops the registration)
                   LAUNCHED <-> CHECKING <-> DELETING -> STOPPING -> (its processes end)
    any of them -> LEFTOVER <-> DELETING                 when it ends in some other way

Every stage but LEFTOVER, and the DELETING that follows it, holds a slot.
"""

from dataclasses import replace

from runyard import admission
from runyard.core.actions import Assign
from runyard.core.calls import Register
from runyard.core.facts import Registered
from runyard.core.fleet import Fleet
from runyard.core.history import Decision, RunnerEvent
from runyard.core.hosts import Phase
from runyard.core.journal import Intent, Stage
from runyard.core.model import Demand, Host, Runner
from runyard.core.pools import is_instance_id
from runyard.core.reasons import Problem, Reason
from runyard.core.record import health, indexes, pairing, postings
from runyard.core.timers import Alarm

FORGET_WITHIN_S = 2.0  # that a host may drop its record can wait for the next order
# After these, GitHub has certainly made nothing.
_REFUSALS = (Reason.RATE_LIMITED, Reason.BAD_CREDENTIAL, Reason.MISSING_PERMISSION, Reason.NOT_FOUND)


def host_of(fleet: Fleet, runner_name: str) -> str:
    """Read from the name, because a job's record can arrive after its runner has gone."""
    if not runner_name.startswith(fleet.prefix):
        return ""
    return runner_name.removeprefix(fleet.prefix).rsplit("-", 2)[0]


def add(fleet: Fleet, intent: Intent, reason: Reason) -> Runner:
    # An instance that has ended must not come back as a host for the sake of its registrations.
    gone = intent.host not in fleet.hosts and is_instance_id(intent.host)
    host = (health.unheard_host if gone else health.host_named)(fleet, intent.host)
    runner = fleet.runners[intent.name] = Runner(
        intent.name,
        host,
        intent.scope,
        intent.labels,
        intent.lanes,
        intent.stage,
        reason,
        intent.created_at,
        since=fleet.now,
        repo=intent.scope,
        github_id=intent.github_id,
        vouched=bool(intent.labels),  # we know the labels of each one that we registered
    )
    if intent.stage is not Stage.LEFTOVER:
        host.runners[runner.name] = runner
        admission.count(host.used, runner.lanes)
        _count_load(fleet, runner.repo, 1)
    fleet.outcome.changes.intents[runner.name] = intent
    return runner


def restore(fleet: Fleet, intent: Intent) -> None:
    """Calls that were out when we stopped have unknown results. No host heard of a REGISTERING runner."""
    stage = {Stage.REGISTERING: Stage.LEFTOVER, Stage.DELETING: Stage.CHECKING}.get(
        intent.stage, intent.stage
    )
    if intent.host not in fleet.hosts and is_instance_id(intent.host):
        stage = Stage.LEFTOVER
    reason = Reason.LEFTOVER if stage is Stage.LEFTOVER else Reason.ADOPTED
    runner = add(fleet, replace(intent, stage=stage), reason)
    if runner.holds_slot:
        order(fleet, runner)
    else:
        postings.drop(fleet, runner)
    indexes.index_runner(fleet, runner)


def move(fleet: Fleet, runner: Runner, stage: Stage) -> None:
    runner.since, runner.verified = fleet.now, False
    if stage is not runner.stage:
        runner.stage = stage
        fleet.outcome.changes.intents[runner.name] = runner.intent
    indexes.index_runner(fleet, runner)


def order(fleet: Fleet, runner: Runner, jit_config: str = "") -> None:
    host = runner.host
    host.orders[runner.name] = runner.order(jit_config)
    runner.ordered = (fleet.epoch, host.serial + 1)
    fleet.reorder[host.name] = host


def free_slot(fleet: Fleet, runner: Runner) -> None:
    host = runner.host
    del host.runners[runner.name]
    admission.count(host.used, runner.lanes, -1)
    _count_load(fleet, runner.repo, -1)
    if host.orders.pop(runner.name, None):
        fleet.timers.advance((Alarm.ORDERS, host.name), fleet.now + FORGET_WITHIN_S)
    pairing.release_job(fleet, runner)
    postings.drop(fleet, runner)
    health.trial_over(fleet, runner)
    fleet.rematch = True


def _count_load(fleet: Fleet, repo: str, slots: int) -> None:
    if load := fleet.load.pop(repo, 0) + slots:
        fleet.load[repo] = load


def _pair(fleet: Fleet, runner: Runner, demand: Demand) -> None:
    pairing.pair(fleet, runner, demand)
    postings.post(fleet, runner, demand.job)
    if runner.repo != demand.job.repo:
        _count_load(fleet, runner.repo, -1)
        runner.repo = demand.job.repo
        _count_load(fleet, runner.repo, 1)


def forget(fleet: Fleet, runner: Runner) -> None:
    if runner.holds_slot:
        free_slot(fleet, runner)
    del fleet.runners[runner.name]
    fleet.review.pop(runner.name, None)
    fleet.timers.cancel((Alarm.RUNNER, runner.name))
    fleet.outcome.changes.intents[runner.name] = None


def leave_over(fleet: Fleet, runner: Runner) -> None:
    if runner.holds_slot:
        free_slot(fleet, runner)
    runner.reason = Reason.LEFTOVER
    move(fleet, runner, Stage.LEFTOVER)


def processes_ended(fleet: Fleet, runner: Runner, deregistered: bool = False) -> None:
    """`deregistered`: GitHub has dropped it, as it does a runner whose job has ended."""
    if runner.stage is Stage.DELETING:
        free_slot(fleet, runner)
    elif deregistered or runner.stage is Stage.STOPPING:
        forget(fleet, runner)
    else:
        leave_over(fleet, runner)


def event(fleet: Fleet, runner: Runner, kind: str, reason: Reason, detail: str = "") -> None:
    job_id = runner.demand.job.id if runner.demand else None
    fleet.outcome.history.append(
        RunnerEvent(fleet.now, kind, reason, runner.name, runner.host.name, runner.scope, job_id, detail)
    )


def decided(fleet: Fleet, runner: Runner, action: str, reason: Reason) -> None:
    job_id = runner.demand.job.id if runner.demand else None
    fleet.outcome.history.append(
        Decision(fleet.now, action, reason, runner.name, runner.host.name, runner.scope, job_id)
    )


def registering(fleet: Fleet, call: Register) -> None:
    fleet.registered += 1
    intent = Intent(call.name, call.host, call.scope, call.labels, call.lanes, Stage.REGISTERING, fleet.now)
    runner = add(fleet, intent, call.reason)
    if call.job_id is None:
        indexes.index_runner(fleet, runner)
    else:
        _pair(fleet, runner, fleet.jobs[call.job_id])
        # It may have filled a reservation, which frees another slot.
        fleet.rematch |= bool(fleet.policy.rules)
    health.launching(fleet, runner)
    decided(fleet, runner, "register", call.reason)


def registered(fleet: Fleet, fact: Registered) -> None:
    runner = fleet.runners.get(fact.call.name)
    if runner is None:
        add_leftover(fleet, fact.call.name, fact.call.scope, fact.github_id)
    elif runner.github_id is None:
        identify(fleet, runner, fact.github_id)
        if runner.stage is Stage.REGISTERING and runner.host.up:
            move(fleet, runner, Stage.LAUNCHED)
            order(fleet, runner, fact.jit_config)
        else:
            leave_over(fleet, runner)


def identify(fleet: Fleet, runner: Runner, github_id: int) -> None:
    runner.github_id = github_id
    fleet.outcome.changes.intents[runner.name] = runner.intent


def register_failed(fleet: Fleet, call: Register, problem: Problem) -> None:
    runner = fleet.runners.get(call.name)
    if runner is None or runner.stage is not Stage.REGISTERING:
        return
    event(fleet, runner, "register-failed", problem.reason, problem.detail)
    if problem.reason in _REFUSALS:
        forget(fleet, runner)
    else:
        leave_over(fleet, runner)


def assigned(fleet: Fleet, action: Assign) -> None:
    runner = fleet.runners[action.runner]
    _pair(fleet, runner, fleet.jobs[action.job_id])
    if runner.stage is Stage.CHECKING or runner.phase is Phase.LISTENING:
        move(fleet, runner, Stage.LAUNCHED)
    runner.reason = action.reason
    decided(fleet, runner, "assign", action.reason)


def took_job(fleet: Fleet, runner: Runner) -> None:
    if runner.took_job_at is None:
        runner.took_job_at = runner.since = fleet.now
        health.proved(fleet, runner)
    if runner.stage is Stage.CHECKING and runner.phase is not Phase.STALLED:
        move(fleet, runner, Stage.LAUNCHED)
    elif runner.stage is Stage.STOPPING:
        race_lost(fleet, runner)


def job_confirmed(fleet: Fleet, runner: Runner, demand: Demand) -> None:
    took_job(fleet, runner)
    if runner.reason is Reason.ADOPTED and demand.job.started_at is not None:
        runner.took_job_at = min(demand.job.started_at, fleet.now)  # not when we found it at work
    runner.job_known = True
    _pair(fleet, runner, demand)
    narrow(fleet, runner)


def narrow(fleet: Fleet, runner: Runner) -> None:
    """Keep only the lanes of the job that it took. Until a host has reported, its lanes are unknown."""
    demand = runner.demand
    if not (runner.lanes and runner.job_known and demand and runner.host.report):
        return
    kind = (demand.job.repo, demand.job.labels)
    lanes = runner.lanes & (runner.host.spec.lanes_for(*kind) | fleet.policy.terms(*kind).lanes)
    if lanes != runner.lanes and runner.github_id is not None:
        admission.count(runner.host.used, runner.lanes, -1)
        admission.count(runner.host.used, lanes)
        runner.lanes = lanes
        fleet.outcome.changes.intents[runner.name] = runner.intent
        order(fleet, runner)
        fleet.rematch = True


def race_lost(fleet: Fleet, runner: Runner) -> None:
    if not runner.raced and runner.reason is not Reason.STALLED:
        runner.raced = True
        fleet.races_lost += 1
        event(fleet, runner, "race-lost", Reason.RACE_LOST)


def add_leftover(fleet: Fleet, name: str, scope: str, github_id: int) -> None:
    nothing: frozenset[str] = frozenset()
    intent = Intent(name, host_of(fleet, name), scope, nothing, nothing, Stage.LEFTOVER, fleet.now, github_id)
    runner = add(fleet, intent, Reason.LEFTOVER)
    runner.vouched = True
    indexes.index_runner(fleet, runner)


def release_idle(fleet: Fleet, host: Host) -> None:
    """A silent host's runners may never come online, so their jobs look elsewhere. The slots stay taken."""
    for runner in host.runners.values():
        if runner.took_job_at is None:
            pairing.release_job(fleet, runner)
        fleet.review[runner.name] = None
    for each in host.standing.values():
        if each.awaits_job:
            pairing.part_standing(fleet, each)
        indexes.index_standing(fleet, each)
