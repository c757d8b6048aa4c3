"""One job as `status` and `why` show it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from runyard.core.cause import Cause, Confidence
from runyard.core.explain import is_waiting
from runyard.core.fleet import Fleet
from runyard.core.history import Decision, JobRecord, RunnerEvent
from runyard.core.jobs import Job, JobStatus
from runyard.core.model import Demand
from runyard.core.planner.forecast import RUNNER_START_S, can_register
from runyard.core.reasons import Reason
from runyard.insight.waits import causes_of, starts_of
from runyard.insight.wording import Explanation, explain

_JOB_URL = re.compile(r"https?://\S+/actions/runs/(?P<run>\d+)(?:/attempts/\d+)?(?:/job/(?P<job>\d+))?\S*")


@dataclass(frozen=True, slots=True)
class JobView:
    id: int
    repo: str
    run_id: int
    workflow: str
    name: str
    labels: list[str]
    status: JobStatus
    conclusion: str
    queued_at: float
    started_at: float | None
    completed_at: float | None
    runner: str  # that has it, or that its wait is about
    host: str = ""
    why: Explanation | None = None  # only while it waits
    confidence: Confidence | None = None
    failure: Explanation | None = None  # if it failed through no fault of its own code
    expected_start_at: float | None = None  # a guess from how long jobs have taken; None if there is none


Found = TypeVar("Found", Job, JobView)


@dataclass(frozen=True, slots=True)
class Happening:
    at: float
    what: str
    runner: str
    why: Explanation


def live_jobs(fleet: Fleet, demands: Sequence[Demand]) -> list[JobView]:
    """Less the waiting jobs that `causes_of` leaves out."""
    waiting = [demand for demand in demands if is_waiting(demand)]
    starts, causes = starts_of(fleet, waiting), causes_of(fleet, waiting)
    shown = (demand for demand in demands if demand.job.id in causes or not is_waiting(demand))
    return [_live_job(fleet, demand, starts, causes.get(demand.job.id)) for demand in shown]


def _live_job(fleet: Fleet, demand: Demand, starts: Mapping[int, float], cause: Cause | None) -> JobView:
    view, runner, standing = _view(demand.job), demand.runner, demand.standing
    if cause is not None:
        wait = explain(cause.reason, _evidence(cause, fleet.now))
        view = replace(view, expected_start_at=_start(fleet, demand, cause, starts.get(view.id)))
        return replace(view, host=cause.host, runner=cause.runner, why=wait, confidence=cause.confidence)
    view = replace(view, status=JobStatus.RUNNING)
    if runner is not None:
        started_at = view.started_at or runner.took_job_at
        return replace(view, started_at=started_at, host=runner.host.name, runner=runner.name)
    return replace(view, host=standing.host_name, runner=standing.name) if standing else view


def past_job(record: JobRecord) -> JobView:
    return replace(
        _view(record.job), host=record.host, failure=explain(record.failure) if record.failure else None
    )


def happening(entry: Decision | RunnerEvent) -> Happening:
    what = entry.action if isinstance(entry, Decision) else entry.kind
    return Happening(entry.at, what, entry.runner, explain(entry.reason, entry.detail))


def job_id_in(text: str) -> int | None:
    """From an id, or from a job's address as the browser shows it."""
    if url := _JOB_URL.fullmatch(text):
        text = url["job"] or ""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def run_id_in(text: str) -> int | None:
    """From an id, or from a run's address. A job's address asks for that job alone."""
    if url := _JOB_URL.fullmatch(text):
        text = "" if url["job"] else url["run"]
    return job_id_in(text)


def matching(jobs: Iterable[Found], text: str) -> list[Found]:
    """By a job's or a run's id or address, or by part of `repo workflow name`."""
    job_id, run_id, among = job_id_in(text), run_id_in(text), list(jobs)
    if job_id is None and run_id is None:
        return [job for job in among if text.lower() in f"{job.repo} {job.workflow} {job.name}".lower()]
    return [job for job in among if job.id == job_id] or [job for job in among if job.run_id == run_id]


def find_live(fleet: Fleet, text: str) -> list[Demand]:
    return [fleet.jobs[job.id] for job in matching((demand.job for demand in fleet.jobs.values()), text)]


def asked_about(fleet: Fleet, text: str, listed: int) -> tuple[list[JobView], int]:
    """The oldest of the live jobs that match, and how many do. With no text, those that wait."""
    found = find_live(fleet, text) if text else [each for each in fleet.jobs.values() if is_waiting(each)]
    found.sort(key=lambda each: (each.job.queued_at, each.job.id))
    return live_jobs(fleet, found[:listed]), len(found)


def _start(fleet: Fleet, demand: Demand, cause: Cause, by_slots: float | None) -> float | None:
    """The forecast knows only of slots, and a job also needs GitHub to register its runner."""
    if by_slots is None or demand.runner is not None:
        return by_slots
    if cause.reason is not Reason.RATE_LIMITED and not can_register(fleet, demand.scope):
        return None
    return by_slots if cause.until is None else max(by_slots, cause.until + RUNNER_START_S)


def _view(job: Job) -> JobView:
    return JobView(
        id=job.id,
        repo=job.repo,
        run_id=job.run_id,
        workflow=job.workflow,
        name=job.name,
        labels=sorted(job.labels),
        status=job.status,
        conclusion=job.conclusion,
        queued_at=job.queued_at,
        started_at=job.started_at,
        completed_at=job.completed_at,
        runner=job.runner_name,
    )


def _evidence(cause: Cause, now: float) -> str:
    parts = []
    if cause.missing_labels:
        parts.append(f"the nearest, {cause.runner or cause.host}, lacks {', '.join(cause.missing_labels)}")
    elif cause.reason is Reason.LABEL_MISMATCH:
        parts.append(cause.detail or "it names none")
    elif said := ": ".join(filter(None, (_place(cause), cause.detail))):
        parts.append(said)
    if cause.ahead:
        parts.append(f"{cause.ahead} like it ahead")
    if cause.until is not None and cause.until > now:
        parts.append(f"next try in {cause.until - now:.0f} s")
    return "; ".join(parts)


def _place(cause: Cause) -> str:
    if cause.runner:
        return f"{cause.runner} on {cause.host}" if cause.host else f"{cause.runner}, which is not ours"
    return f"lane {cause.lane} on {cause.host}" if cause.lane and cause.host else cause.host
