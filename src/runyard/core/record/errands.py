"""Adding and removing standing runners, and the other tasks that a host does once and answers."""

from dataclasses import replace

from runyard.core.actions import Grow, Look, Shrink
from runyard.core.budget import back_off_s
from runyard.core.calls import Deregister, IssueToken
from runyard.core.commands import Reply
from runyard.core.facts import TokenIssued
from runyard.core.fleet import Fleet
from runyard.core.history import Decision
from runyard.core.model import Host, Pending, Removal, Standing
from runyard.core.reasons import Problem, Reason
from runyard.core.record import standing
from runyard.core.rules import Mode
from runyard.core.standing import Errand, Task, TaskResult, standing_key
from runyard.core.timers import Alarm

DONE_WITHIN_S = 600.0
GROW_AGAIN_S = 15.0  # time for the new runner to come online and take a job
AFTER_FAILURE_S = 300.0
_DONE = {Errand.ADD: "Added", Errand.REMOVE: "Removed", Errand.DRAIN: "Draining", Errand.RESUME: "Resumed"}


def begin(fleet: Fleet, host: Host, task: Task, command_id: int | None) -> None:
    fleet.tasks_made += 1
    task = replace(task, id=f"{fleet.prefix}{fleet.epoch}-{fleet.tasks_made}")
    pending = fleet.errands[task.id] = Pending(task, host, command_id)
    fleet.timers.set((Alarm.ERRAND, task.id), fleet.now + DONE_WITHIN_S)
    if task.errand is Errand.ADD:
        fleet.want_read(IssueToken(task.scope, task.id))
    else:
        _send(fleet, pending)


def _send(fleet: Fleet, pending: Pending) -> None:
    host = pending.host
    host.tasks[pending.task.id] = pending.task
    fleet.reorder_standing(host)


def token_issued(fleet: Fleet, fact: TokenIssued) -> None:
    if pending := fleet.errands.get(fact.call.task_id):
        pending.task = replace(pending.task, github_url=fact.github_url, registration_token=fact.token)
        _send(fleet, pending)


def answered(fleet: Fleet, host: Host, results: tuple[TaskResult, ...]) -> None:
    for result in results:
        if result.id in host.tasks:
            finish(fleet, result.id, result.key, result.error, result.warning)


def finish(fleet: Fleet, task_id: str, key: str, error: str, warning: str = "") -> None:
    pending = fleet.errands.pop(task_id, None)
    if pending is None:
        return
    task, host = pending.task, pending.host
    fleet.timers.cancel((Alarm.ERRAND, task_id))
    if host.tasks.pop(task_id, None):
        fleet.reorder_standing(host)
    action, reason = (
        (f"{task.errand}-failed", Reason.TASK_FAILED) if error else (task.errand, Reason.TASK_DONE)
    )
    fleet.outcome.history.append(
        Decision(fleet.now, action, reason, key.partition(":")[2], host.name, task.scope, detail=error)
    )
    if task.errand is Errand.ADD and task.scope in fleet.standing_in:
        fleet.grow_after[task.scope] = fleet.now + (AFTER_FAILURE_S if error else GROW_AGAIN_S)
    if task.errand is Errand.REMOVE and error and (runner := fleet.removing.get(task.key)):
        runner.removal, runner.retry_at = Removal.DRAINING, fleet.now + AFTER_FAILURE_S
    if pending.command_id is not None:
        said = error or f"{_DONE[task.errand]} {key} on {host.name}."
        lines = (said, f"Warning: {warning}") if warning else (said,)
        fleet.outcome.replies[pending.command_id] = Reply(not error, lines)
    fleet.rematch = True


def grown(fleet: Fleet, action: Grow) -> None:
    like = fleet.standing[action.like]
    assert like.host is not None
    enforcing = fleet.policy.autoscale.mode is Mode.ENFORCE
    what = "add-refused" if action.gate else "add" if enforcing else "would-add"
    reason = action.gate or Reason.REPO_CAPACITY
    if fleet.told_to_grow.get(like.scope) != (what, reason, action.job_id):
        fleet.told_to_grow[like.scope] = (what, reason, action.job_id)
        fleet.outcome.history.append(
            Decision(
                fleet.now, f"autoscale-{what}", reason, like.name, like.host_name, like.scope, action.job_id
            )
        )
    fleet.grow_after[like.scope] = fleet.now + GROW_AGAIN_S
    fleet.timers.advance((Alarm.TIERS, ""), fleet.grow_after[like.scope])
    if enforcing and action.gate is None:
        labels = (like.labels or frozenset()) - like.host.spec.base_labels
        begin(fleet, like.host, Task("", Errand.ADD, like.key, like.scope, labels=labels), None)


def shrunk(fleet: Fleet, action: Shrink) -> None:
    runner = fleet.standing[action.runner]
    enforcing = fleet.policy.autoscale.mode is Mode.ENFORCE
    what = "autoscale-remove" if enforcing else "autoscale-would-remove"
    fleet.outcome.history.append(
        Decision(fleet.now, what, action.reason, runner.name, runner.host_name, runner.scope)
    )
    runner.idle_since = fleet.now
    fleet.rematch = True
    if enforcing:
        remove(fleet, runner, None)


def remove(fleet: Fleet, runner: Standing, command_id: int | None) -> None:
    """Drain it, delete its registration, then have its host clear it away. A restart goes on with that."""
    runner.removal, runner.command_id = Removal.DRAINING, command_id
    fleet.removing[runner.key] = runner
    fleet.mark(standing.removal_mark(runner), fleet.now)
    fleet.rerole[runner.scope] = None
    fleet.rematch = True


def looking(fleet: Fleet, action: Look) -> None:
    runner = fleet.standing[action.runner]
    assert runner.host is not None
    runner.asked, runner.asked_at = (fleet.epoch, runner.host.serial + 1), fleet.now
    fleet.reorder[runner.host.name] = runner.host


def being_removed(fleet: Fleet, call: Deregister) -> Standing | None:
    return fleet.removing.get(standing_key(call.scope, call.name))


def deleting(fleet: Fleet, call: Deregister) -> None:
    if runner := being_removed(fleet, call):
        runner.removal = Removal.DELETING
        standing.event(fleet, runner, "deregister", call.reason)


def deregistered(fleet: Fleet, call: Deregister) -> None:
    runner = being_removed(fleet, call)
    if runner is not None and runner.host is not None:
        runner.removal = Removal.CLEARING
        begin(fleet, runner.host, Task("", Errand.REMOVE, runner.key, runner.scope), runner.command_id)
        runner.command_id = None


def deregister_failed(fleet: Fleet, call: Deregister, problem: Problem) -> None:
    if runner := being_removed(fleet, call):
        runner.failures += 1
        runner.removal, runner.retry_at = Removal.DRAINING, fleet.now + back_off_s(runner.failures, 5, 300)
        standing.event(fleet, runner, "deregister-failed", problem.reason, problem.detail)
        why = f"{problem.detail} [{problem.reason}]".lstrip()
        standing.tell_remover(
            fleet, runner, f"GitHub did not delete {runner.key}: {why}. runyard keeps trying."
        )
        fleet.rematch = True
