"""Each fact, action and timer, handed to the module that records it."""

from collections.abc import Callable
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
from runyard.core.budget import back_off_s
from runyard.core.calls import (
    Deregister,
    IssueToken,
    ListAnnotations,
    ListJobs,
    ListPackages,
    ListRepos,
    ListRunners,
    ReadEnding,
    Register,
    Rerun,
)
from runyard.core.cloud import CloudFact
from runyard.core.fleet import Fleet
from runyard.core.record import (
    calls,
    commands,
    errands,
    failures,
    health,
    jobs,
    pairing,
    pools,
    registrations,
    reports,
    repos,
    reruns,
    runners,
    settings,
    standing,
)
from runyard.core.timers import Alarm, Timer

FIND_REPOS_EVERY_S = 300.0
FIND_PACKAGES_EVERY_S = 6 * 3600.0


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
            pools.cloud_said(fleet, fact)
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
            runners.deregistered(fleet, fact)
            errands.deregistered(fleet, fact.call)
        case facts.RunnersListed():
            registrations.listed(fleet, fact, asked_at)
            standing.listed(fleet, fact, asked_at)
        case facts.ReposListed():
            repos.repos_listed(fleet, fact)
        case facts.PackagesListed():
            _packages_listed(fleet, fact)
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
            runners.deregister_failed(fleet, fact, call)
            errands.deregister_failed(fleet, call, fact.problem)
        case ListJobs() if calls.run_is_gone(fact):
            repos.run_gone(fleet, call)
        case ListPackages():
            fleet.packages_failures += 1
            fleet.timers.set((Alarm.PACKAGES, ""), fleet.now + back_off_s(fleet.packages_failures, 2, 300))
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
            runners.retiring(fleet, action)
        case Verify():
            runners.verifying(fleet, action)
        case Abandon():
            runners.abandoned(fleet, action)
        case Deregister():
            calls.sent(fleet, action)
            runners.deleting(fleet, action)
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


def ring(fleet: Fleet, timer: Timer) -> None:
    match timer:
        case Alarm.RUN, int(run_id):
            fleet.want_read(ListJobs(fleet.watches[run_id].repo.name, run_id))
        case Alarm.JOB, int(job_id):
            jobs.rest_over(fleet, job_id)
        case Alarm.RERUN, int(run_id):
            reruns.due(fleet, run_id)
        case alarm, about:
            _RINGS[alarm](fleet, str(about))


def _review(fleet: Fleet, runner: str) -> None:
    fleet.review[runner] = None


def _reorder(fleet: Fleet, host: str) -> None:
    fleet.reorder[host] = fleet.hosts[host]


def _rematch(fleet: Fleet, _: str) -> None:
    fleet.rematch = True


def _repoll(fleet: Fleet, _: str) -> None:
    fleet.repoll = True


def _reconsider_standing(fleet: Fleet, _: str) -> None:
    fleet.rerole.update(dict.fromkeys(fleet.standing_in))
    fleet.rematch = True


def _find_repos(fleet: Fleet, owner: str) -> None:
    fleet.want_read(ListRepos(owner))
    fleet.timers.set((Alarm.REPOS, owner), fleet.now + FIND_REPOS_EVERY_S)


def _find_packages(fleet: Fleet, _: str) -> None:
    """Any scope can answer. They take turns after a failure, in case one of them is the cause."""
    scopes = sorted({fleet.policy.scope_of(name) for name in fleet.repos} | fleet.policy.orgs)
    if scopes:
        fleet.want_read(ListPackages(scopes[fleet.packages_failures % len(scopes)]))
    fleet.timers.set((Alarm.PACKAGES, ""), fleet.now + (FIND_PACKAGES_EVERY_S if scopes else 2))


def _packages_listed(fleet: Fleet, fact: facts.PackagesListed) -> None:
    fleet.packages = {(package.os, package.arch): package for package in fact.packages}
    fleet.reorder.update(fleet.hosts)
    for scope, kind in list(fleet.troubles):
        if kind is ListPackages:
            calls.clear_trouble(fleet, scope, kind)


_RINGS: dict[Alarm, Callable[[Fleet, str], None]] = {
    Alarm.MATCH: _rematch,
    Alarm.TIERS: _rematch,
    Alarm.POOLS: _rematch,
    Alarm.POLL: _repoll,
    Alarm.SETTLED: _reconsider_standing,
    Alarm.AIRING: _reconsider_standing,
    Alarm.RUNNER: _review,
    Alarm.ORDERS: _reorder,
    Alarm.REPOS: _find_repos,
    Alarm.PACKAGES: _find_packages,
    Alarm.TROUBLE: calls.clear_stale_troubles,
    Alarm.ACCOUNT: failures.unblock,
    Alarm.GLANCE: lambda fleet, repo: repos.glance_due(fleet, fleet.repos[repo]),
    Alarm.SWEEP: lambda fleet, repo: repos.sweep_due(fleet, fleet.repos[repo]),
    Alarm.HOST: lambda fleet, host: health.assess(fleet, fleet.hosts[host]),
    Alarm.RUNNERS: lambda fleet, scope: fleet.want_read(ListRunners(scope)),
    Alarm.STANDING: lambda fleet, key: standing.deadline_passed(fleet, fleet.standing[key]),
    Alarm.ERRAND: lambda fleet, task_id: errands.finish(
        fleet, task_id, "", "The host did not answer in time."
    ),
}
