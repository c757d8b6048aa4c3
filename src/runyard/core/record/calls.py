"""Calls in flight, what they cost, and backing off when they fail."""

from runyard.core.budget import LIMIT_BACK_OFF_S, Trouble, back_off_s
from runyard.core.calls import (
    Call,
    Deregister,
    ListJobs,
    ListPackages,
    ListRepos,
    ListRunners,
    ListRuns,
    Register,
)
from runyard.core.facts import CallFailed, QuotaSpent
from runyard.core.fleet import Fleet
from runyard.core.jobs import is_repo, owner_of
from runyard.core.reasons import Reason
from runyard.core.timers import Alarm

STALE_TROUBLE_S = 900.0

# The first and the longest wait, for failures that say something of every call with this credential.
_SHARED_BACK_OFF_S = {
    Reason.RATE_LIMITED: LIMIT_BACK_OFF_S,
    Reason.BAD_CREDENTIAL: (5.0, 120.0),
    Reason.GITHUB_UNREACHABLE: (1.0, 30.0),
}
_SCOPE_BACK_OFF_S = (1.0, 60.0)
# `owner/*` finds repos that the credential may not manage, and each refusal costs quota.
_DENIED_BACK_OFF_S = (1.0, 900.0)
_NOT_GITHUBS_FAULT = (Reason.RUNNER_BUSY, Reason.STORE_UNWRITABLE)
# Calls that are tried again when they fail.
_DOING: dict[type[Call], str] = {
    Register: "registering runners",
    Deregister: "removing runners",
    ListRuns: "listing runs",
    ListJobs: "listing jobs",
    ListRunners: "listing runners",
    ListRepos: "listing repos",
    ListPackages: "finding the runner's release",
}


def sent(fleet: Fleet, call: Call) -> None:
    fleet.outcome.calls.append(call)
    fleet.budget(call.scope).sent(type(call), fleet.now)
    if isinstance(call, Register | Deregister):
        fleet.writes_out += 1
    else:
        del fleet.reads_due[call]
        fleet.reads_out[call] = fleet.now


def spent(fleet: Fleet, fact: QuotaSpent) -> None:
    call = fact.call
    fleet.budget(call.scope).spent(type(call), fact.requests, fact.counted, fact.quota, fleet.now)


def _returned(fleet: Fleet, call: Call) -> float:
    if isinstance(call, Register | Deregister):
        fleet.writes_out -= 1
        return fleet.now
    fleet.repoll |= bool(fleet.reads_due)
    return fleet.reads_out.pop(call)


def succeeded(fleet: Fleet, call: Call) -> float:
    """Returns when the call was made."""
    budget = fleet.budget(call.scope)
    trouble = budget.trouble
    # An answer that was already on its way says nothing of a limit that has been hit since.
    if trouble and (trouble.problem.reason is not Reason.RATE_LIMITED or fleet.now >= trouble.retry_at):
        budget.trouble = None
        fleet.notice(_credential_subject(fleet, call), None)
        fleet.rematch = fleet.repoll = True
    if fleet.troubles:
        clear_trouble(fleet, call.scope, type(call))
    asked_at = _returned(fleet, call)
    if isinstance(call, ListRuns | ListJobs):
        budget.strain.answered(fleet.now - asked_at, fleet.now)
    return asked_at


def failed(fleet: Fleet, fact: CallFailed) -> None:
    call, reason = fact.call, fact.problem.reason
    _returned(fleet, call)
    if reason in _SHARED_BACK_OFF_S:
        budget = fleet.budget(call.scope)
        budget.trouble = _worsen(fleet, budget.trouble, fact, *_SHARED_BACK_OFF_S[reason])
        fleet.notice(_credential_subject(fleet, call), budget.trouble.problem)
        has_quota = budget.remaining > 0 or fleet.now >= budget.resets_at
        if reason is Reason.RATE_LIMITED and has_quota and isinstance(call, ListRuns | ListJobs):
            budget.strain.refused(fleet.now)
    elif type(call) in _DOING and reason not in _NOT_GITHUBS_FAULT and not run_is_gone(fact):
        key = (call.scope, type(call))
        waits_s = _DENIED_BACK_OFF_S if _is_denied_in_passing(fleet, fact) else _SCOPE_BACK_OFF_S
        fleet.troubles[key] = _worsen(fleet, fleet.troubles.get(key), fact, *waits_s)
        fleet.notice(_scope_subject(*key), fact.problem)
        fleet.timers.set((Alarm.TROUBLE, call.scope), fleet.troubles[key].retry_at + STALE_TROUBLE_S)


def _is_denied_in_passing(fleet: Fleet, fact: CallFailed) -> bool:
    """Refused the runners of a repo that was only discovered."""
    scope = fact.call.scope
    denied = fact.problem.reason in (Reason.MISSING_PERMISSION, Reason.NOT_FOUND)
    return (
        denied and isinstance(fact.call, ListRunners) and is_repo(scope) and scope not in fleet.policy.repos
    )


def run_is_gone(fact: CallFailed) -> bool:
    return isinstance(fact.call, ListJobs) and fact.problem.reason is Reason.NOT_FOUND


def _worsen(fleet: Fleet, before: Trouble | None, fact: CallFailed, first_s: float, most_s: float) -> Trouble:
    # Calls that were made together fail together, and count once.
    failures = 1 if before is None else before.failures + (fleet.now >= before.retry_at)
    if before is not None and before.problem.reason is not fact.problem.reason:
        failures = 1
    wait_s = (
        back_off_s(failures, first_s, most_s) if fact.retry_after_s is None else max(1, fact.retry_after_s)
    )
    if before is not None and before.retry_at > fleet.now + wait_s:
        return before
    return Trouble(fact.problem, failures, fleet.now + wait_s)


def clear_trouble(fleet: Fleet, scope: str, kind: type[Call]) -> None:
    if fleet.troubles.pop((scope, kind), None):
        fleet.notice(_scope_subject(scope, kind), None)
        fleet.rematch = fleet.repoll = True
        if all(troubled != scope for troubled, _ in fleet.troubles):
            fleet.timers.cancel((Alarm.TROUBLE, scope))


def clear_stale_troubles(fleet: Fleet, scope: str) -> None:
    """Nothing has needed these calls again, so no success will come to say that the trouble is over."""
    for kind in _DOING:
        clear_trouble(fleet, scope, kind)


def _credential_subject(fleet: Fleet, call: Call) -> str:
    return f"GitHub ({owner_of(call.scope)})" if fleet.policy.quota_per_owner else "GitHub"


def _scope_subject(scope: str, kind: type[Call]) -> str:
    return f"{scope} ({_DOING[kind]})"
