"""Each fact and action, handed to the module that records it."""

from typing import assert_never

from runyard.core import facts
from runyard.core.actions import (
    Abandon,
    Action,
    Assign,
    Expect,
    Grow,
    Look,
    PoolAction,
    Retire,
    Shift,
    Shrink,
    Tend,
    Verify,
)
from runyard.core.calls import (
    Deregister,
    IssueToken,
    ListAnnotations,
    ListJobs,
    ListPackages,
    ListRunners,
    ReadEnding,
    Register,
    Rerun,
)
from runyard.core.cloud import CloudFact
from runyard.core.fleet import Fleet
from runyard.core.record import (
    calls,
    cloud,
    commands,
    errands,
    failures,
    health,
    packages,
    pairing,
    pools,
    registrations,
    removal,
    reports,
    repos,
    reruns,
    runners,
    settings,
    standing,
)


def record_fact(fleet: Fleet, fact: facts.Fact) -> None:
    match fact:
        case facts.HostReported():
            reports.host_reported(fleet, fact.report)
        case facts.JobEvent():
            repos.job_event(fleet, fact)
        case facts.QuotaSpent():
            calls.spent(fleet, fact)
        case facts.RunEvent():
            repos.run_event(fleet, fact)
        case facts.CallFailed():
            _record_failure(fleet, fact)
        case facts.HostLost():
            reports.host_lost(fleet, fact.host)
        case _ if isinstance(fact, facts.Answer):
            _record_answer(fleet, fact, calls.succeeded(fleet, fact.call))
        case _ if isinstance(fact, CloudFact):
            cloud.said(fleet, fact)
        case _:
            _record_word(fleet, fact)


def _record_word(fleet: Fleet, fact: facts.Word) -> None:
    match fact:
        case facts.Commanded():
            commands.commanded(fleet, fact)
        case facts.PolicyChanged():
            settings.follow(fleet, fact.policy)
        case facts.HostEnrolled():
            health.host_named(fleet, fact.host)
        case facts.AdmissionsStored():
            failures.admissions_stored(fleet, fact)
        case facts.Recalled():
            fleet.durations_s = {**fact.durations_s, **fleet.durations_s}
        case facts.ShutdownRequested():
            fleet.stopping_at = fleet.stopping_at or fleet.now
            fleet.review.update(dict.fromkeys(fleet.runners))
        case _:
            assert_never(fact)


def _record_answer(fleet: Fleet, fact: facts.Answer, asked_at: float) -> None:
    match fact:
        case facts.Registered():
            runners.registered(fleet, fact)
        case facts.RunsListed():
            repos.runs_listed(fleet, fact)
        case facts.JobsListed():
            repos.jobs_listed(fleet, fact, asked_at)
        case facts.Deregistered():
            removal.deregistered(fleet, fact)
            errands.deregistered(fleet, fact.call)
        case facts.RunnersListed():
            registrations.listed(fleet, fact, asked_at)
            standing.listed(fleet, fact, asked_at)
        case facts.ReposListed():
            repos.repos_listed(fleet, fact)
        case facts.PackagesListed():
            packages.listed(fleet, fact)
        case facts.AnnotationsListed():
            failures.annotations_listed(fleet, fact)
        case facts.TokenIssued():
            errands.token_issued(fleet, fact)
        case facts.EndingRead():
            reruns.ending_read(fleet, fact)
        case facts.RerunAccepted():
            reruns.accepted(fleet, fact.call)
        case _:
            assert_never(fact)


def _record_failure(fleet: Fleet, fact: facts.CallFailed) -> None:
    calls.failed(fleet, fact)
    match call := fact.call:
        case Register():
            runners.register_failed(fleet, call, fact.problem)
        case Deregister():
            removal.deregister_failed(fleet, fact, call)
            errands.deregister_failed(fleet, call, fact.problem)
        case ListJobs() if calls.run_is_gone(fact):
            repos.run_gone(fleet, call)
        case ListPackages():
            packages.failed(fleet)
        case IssueToken():
            problem = fact.problem
            errands.finish(
                fleet, call.task_id, "", f"GitHub gave no token: {problem.detail} [{problem.reason}]"
            )
        case ListAnnotations():
            pass
        case ReadEnding() | Rerun():
            reruns.call_failed(fleet, call, fact.problem)
        case _ if call.scope in fleet.repos or call.scope in fleet.policy.owners | fleet.policy.orgs:
            fleet.want_read(call)
        case ListRunners() if any(runner.scope == call.scope for runner in fleet.runners.values()):
            fleet.want_read(call)  # its scope has left the config, and a leftover may wait for this list
        case _:
            calls.clear_trouble(fleet, call.scope, type(call))


def record_action(fleet: Fleet, action: Action) -> None:
    match action:
        case Register():
            calls.sent(fleet, action)
            runners.registering(fleet, action)
        case Assign():
            runners.assigned(fleet, action)
        case Retire():
            removal.retiring(fleet, action)
        case Verify():
            removal.verifying(fleet, action)
        case Abandon():
            removal.abandoned(fleet, action)
        case Deregister():
            calls.sent(fleet, action)
            removal.deleting(fleet, action)
            errands.deleting(fleet, action)
        case Expect():
            pairing.expect(fleet, fleet.standing[action.runner], fleet.jobs[action.job_id])
        case Tend():
            standing.tended(fleet, action)
        case Shift():
            standing.shifted(fleet, action)
        case Grow():
            errands.grown(fleet, action)
        case Shrink():
            errands.shrunk(fleet, action)
        case Look():
            errands.looking(fleet, action)
        case _ if isinstance(action, PoolAction):
            pools.acted(fleet, action)
        case _:
            calls.sent(fleet, action)
