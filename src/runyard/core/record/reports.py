"""What hosts say of their runners. It outranks whatever GitHub says of them."""

from dataclasses import replace
from operator import attrgetter

from runyard import admission
from runyard.core.fleet import Fleet
from runyard.core.hosts import HostReport, Phase, RunnerReport
from runyard.core.jobs import JobStatus
from runyard.core.journal import Intent, Stage
from runyard.core.model import Host, Runner
from runyard.core.pools import is_instance_id
from runyard.core.reasons import Problem, Reason
from runyard.core.record import (
    errands,
    failures,
    health,
    indexes,
    instances,
    jobs,
    pairing,
    reruns,
    runners,
    standing,
)
from runyard.core.timers import Alarm

SETTLED_AFTER_S = 30.0  # a listener that ends after this long was not a failed launch
FRESH_PACKAGE_AFTER_S = 300.0
UNCONFIRMED_REST_S = 15.0
GLANCE_AFTER_END_S = 1.0
LIST_JOBS_AFTER_END_S = 2.5  # by then the glance may have shown the run completed, which saves this call
_CONCLUSIONS = {"succeeded": "success", "failed": "failure", "canceled": "cancelled"}
_AT_WORK = (Phase.ASSIGNED, Phase.WORKING)
_WITH_JOB = (*_AT_WORK, Phase.STALLED)
_conditions = attrgetter("spec", "other_slots", "vitals", "not_ready", "stale", "off_hours")


def host_reported(fleet: Fleet, report: HostReport) -> None:
    if report.spec.name not in fleet.hosts and is_instance_id(report.spec.name):
        instances.look_again(fleet)  # it has ended, or the cloud's list will bring it
        return
    host = health.host_named(fleet, report.spec.name)
    before, was_up = host.report, host.up
    host.report, host.silent_since = report, None
    if before is None or not was_up or report.version < before.version:
        fleet.reorder[host.name] = host
        for runner in host.runners.values():
            indexes.index_runner(fleet, runner)
        for each in host.standing.values():
            indexes.index_standing(fleet, each)
    if before is None or not was_up or _conditions(report) != _conditions(before):
        _conditions_changed(fleet, host, before, report)

    _runners_reported(fleet, host, report)
    fleet.review.update(host.checking)
    fleet.reshift |= bool(fleet.removing)

    if host.instance is not None:
        instances.reported(fleet, host, report)
    elif before is None or report.standing is not before.standing:
        standing.reported(fleet, host, before, report.standing)
    if report.results:
        errands.answered(fleet, host, report.results)
    if report.admissions or report.outcomes or host.admissions:
        failures.admissions_reported(fleet, host, report)


def _runners_reported(fleet: Fleet, host: Host, report: HostReport) -> None:
    unreported = host.runners.copy()
    for seen in report.runners:
        known = unreported.pop(seen.name, None)
        if known is None:
            _adopt(fleet, host, seen)
        elif seen.phase is not known.phase or seen.job_name != known.job_name:
            _changed(fleet, known, seen)
    for name, runner in unreported.items():
        if name in host.orders and report.version >= runner.ordered:
            _exited(fleet, runner, "", None)


def _conditions_changed(fleet: Fleet, host: Host, before: HostReport | None, report: HostReport) -> None:
    if before is None or (report.spec, report.off_hours) != (before.spec, before.off_hours):
        fleet.rerole.update(dict.fromkeys(fleet.standing_in))
    host.spec, host.caps = report.spec, report.spec.caps
    for lanes in before.other_slots if before else ():
        admission.count(host.used, lanes, -1)
    for lanes in report.other_slots:
        admission.count(host.used, lanes)
    if report.spec.downloads_runner and not fleet.packages:
        fleet.timers.advance((Alarm.PACKAGES, ""), fleet.now if before is None else fleet.now + 60)
    elif (problem := report.not_ready or report.stale) and problem.reason is Reason.RUNNER_INSTALL_FAILED:
        # The token that Enterprise Server gives for a download is short-lived.
        fleet.timers.advance((Alarm.PACKAGES, ""), fleet.now + FRESH_PACKAGE_AFTER_S)
    fleet.rematch = True
    fleet.review.update(dict.fromkeys(host.jobless))
    health.assess(fleet, host)
    if before is None:
        for runner in host.runners.values():
            runners.narrow(fleet, runner)


def host_lost(fleet: Fleet, name: str) -> None:
    host = fleet.hosts.get(name)
    if host is not None and host.up:
        host.silent_since = fleet.now
        runners.release_idle(fleet, host)
        health.assess(fleet, host)
        if host.instance is not None:
            instances.look_again(fleet)


def _adopt(fleet: Fleet, host: Host, seen: RunnerReport) -> None:
    """A runner that the journal lacks. Its labels are unknown, so it is counted on for no job."""
    if seen.phase is Phase.EXITED or _held_elsewhere(fleet, seen.name):
        return
    intent = Intent(
        seen.name, host.name, seen.scope, frozenset(), seen.lanes, Stage.LAUNCHED, fleet.now, seen.github_id
    )
    runner = runners.add(fleet, intent, Reason.ADOPTED)
    runners.event(fleet, runner, "adopted", Reason.ADOPTED)
    runners.order(fleet, runner)
    _changed(fleet, runner, seen)


def _held_elsewhere(fleet: Fleet, name: str) -> bool:
    """One host's word must not move another's runner. A host that was renamed keeps its old runners."""
    known = fleet.runners.get(name)
    if known is None or not known.holds_slot:
        return False
    if known.host.report is not None:
        return True
    runners.forget(fleet, known)
    health.unlist_if_unknown(fleet, known.host)
    return False


def _changed(fleet: Fleet, runner: Runner, seen: RunnerReport) -> None:
    if runner.is_busy and seen.phase in _AT_WORK and seen.job_name and seen.job_name == runner.job_name:
        runner.phase = seen.phase
        return
    first_report, named = runner.phase is None, seen.job_name and not runner.job_name
    if seen.phase is Phase.LISTENING and runner.phase is not Phase.LISTENING:
        runner.listening_at = fleet.now
        if runner.stage is Stage.LAUNCHED:
            runner.since = fleet.now
        runners.event(fleet, runner, "listening", Reason.LISTENING)
    runner.phase, runner.job_name = seen.phase, seen.job_name
    if first_report and runner.name in runner.host.orders:
        runner.host.orders[runner.name] = runner.order()

    if seen.phase in _WITH_JOB or seen.job_name:
        first_sign = runner.took_job_at is None
        runners.took_job(fleet, runner)
        # One that we find at work took its job while we were away, and not one that is queued now.
        runner.job_known |= first_report and runner.reason is Reason.ADOPTED and bool(seen.job_name)
        if first_sign or named:
            pairing.guess_job(fleet, runner)
        if named:
            runners.event(fleet, runner, "job-taken", Reason.JOB_TAKEN, seen.job_name)
            _seek_job(fleet, runner)
    if seen.phase is Phase.EXITED:
        _exited(fleet, runner, seen.result, seen.problem)
    else:
        indexes.index_runner(fleet, runner)


def _seek_job(fleet: Fleet, runner: Runner) -> None:
    repo = fleet.repos.get(runner.scope)
    if runner.unexplained_as is not None and repo is not None and not repo.hooked:
        fleet.timers.advance((Alarm.GLANCE, repo.name), fleet.now)


def _exited(fleet: Fleet, runner: Runner, result: str, problem: Problem | None) -> None:
    if result:
        runners.event(fleet, runner, "exited", Reason.JOB_ENDED, result)
    elif runner.took_job_at is not None:
        runners.event(fleet, runner, "exited", Reason.RUNNER_LOST, problem.detail if problem else "")
        if runner.stage is Stage.LAUNCHED:
            failures.note_loss(fleet, runner.host, runner.demand)
            reruns.runner_lost(fleet, runner)
    elif problem is None or runner.stage is Stage.STOPPING or runner.stage is Stage.DELETING:
        runners.event(fleet, runner, "exited", Reason.STOPPED)
    else:
        runners.event(fleet, runner, "exited", problem.reason, problem.detail)
        _judge_launch(fleet, runner, problem)
    if runner.took_job_at is not None:
        _job_over(fleet, runner, result)
    runners.processes_ended(fleet, runner, deregistered=result in _CONCLUSIONS)


def _judge_launch(fleet: Fleet, runner: Runner, problem: Problem) -> None:
    if problem.reason is Reason.RUNNER_OUTDATED and runner.host.spec.downloads_runner:
        fleet.timers.advance((Alarm.PACKAGES, ""), fleet.now)
    settled = runner.listening_at is not None and fleet.now > runner.listening_at + SETTLED_AFTER_S
    if problem.reason is Reason.RUNNER_OUTDATED or not settled:
        health.launch_failed(fleet, runner, problem)


def _job_over(fleet: Fleet, runner: Runner, result: str) -> None:
    demand = runner.demand
    if demand is None:
        return
    job = demand.job
    watch = fleet.watches[job.run_id]
    ended = job.status is JobStatus.RUNNING and result in _CONCLUSIONS
    if ended:
        conclusion = _CONCLUSIONS[result]
        done = replace(job, status=JobStatus.COMPLETED, completed_at=fleet.now, conclusion=conclusion)
        jobs.end_job(fleet, done, confirmed=False)
    elif job.status is JobStatus.QUEUED:
        # It has probably run. Let a listing say so before a second runner is started for it.
        demand.probably_over = bool(result)
        pairing.release_job(fleet, runner, UNCONFIRMED_REST_S)

    if not watch.repo.hooked:
        fleet.timers.advance((Alarm.GLANCE, job.repo), fleet.now + GLANCE_AFTER_END_S)
    if ended and watch.repo.hooked:
        jobs.after_change(fleet, watch)
    else:
        fleet.timers.advance((Alarm.RUN, job.run_id), fleet.now + LIST_JOBS_AFTER_END_S)
