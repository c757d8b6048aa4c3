"""REST: runs and jobs."""

from collections.abc import Callable
from datetime import UTC, datetime
from math import inf

from runyard.sandbox.face.access import Level
from runyard.sandbox.face.bodies import Json, workflow_id
from runyard.sandbox.face.gateway import Call, found, handlers
from runyard.sandbox.model import Conclusion, Job, Refused, Run, Status
from runyard.sandbox.model.quirks import DAY_S
from runyard.sandbox.model.runs import ANY_TIME, FILTERED_CAP

STATES: dict[str, Status | Conclusion] = {state.value: state for state in (*Status, *Conclusion)}


def list_runs(call: Call) -> Json:
    repo, query, pager = call.repo("actions"), call.request.query_params, call.pager
    status, created = query.get("status"), _span(query.get("created", ""))
    if status and status not in STATES:  # `requested`, say: no run here is ever in it
        total, runs = 0, list[Run]()
    else:
        state = STATES[status] if status else None
        total, runs = call.site.github.runs.page(repo, state, created, pager.number, pager.size)
    # From versions, because a page of runs is too slow to render for each poll.
    call.tag(repr((total, [run.etag for run in runs])).encode())
    pager.link(min(total, FILTERED_CAP) if status or created != ANY_TIME else total)
    return {"total_count": total, "workflow_runs": [call.site.bodies.run(run) for run in runs]}


def list_workflow_runs(call: Call) -> Json:
    repo, query = call.repo("actions"), call.request.query_params
    since, until = _span(query.get("created", ""))
    wanted = call.request.path_params["workflow_id"]
    runs = [
        run
        for run in found([run for run in reversed(repo.runs.values()) if workflow_id(run) == wanted] or None)
        if query.get("event") in (None, run.event)
        and query.get("branch") in (None, run.head.branch)  # a fork's branch of that name too
        and query.get("status") in (None, run.status, run.conclusion)
        and since <= run.created_at < until
    ]
    page = call.pager.cut(runs[:FILTERED_CAP])
    return {"total_count": len(runs), "workflow_runs": [call.site.bodies.run(run) for run in page]}


def rerun_failed_jobs(call: Call) -> Json:
    call.site.github.rerun(_run(call, "write"), call.now, failed_only=True)
    return {}


def cancel_run(call: Call) -> Json:
    call.site.github.cancel(_run(call, "write"), call.now)
    return {}


def get_run(call: Call) -> Json:
    return call.site.bodies.run(_run(call))


def list_jobs(call: Call) -> Json:
    run = _run(call)
    jobs = [*run.earlier_jobs, *run.jobs] if call.request.query_params.get("filter") == "all" else run.jobs
    return _jobs_page(call, jobs)


def list_attempt_jobs(call: Call) -> Json:
    run, attempt = _run(call), call.request.path_params["attempt_number"]
    jobs = [job for job in (*run.earlier_jobs, *run.jobs) if str(job.attempt) == attempt]
    return _jobs_page(call, found(jobs or None))


def _jobs_page(call: Call, jobs: list[Job]) -> Json:
    page = call.pager.cut(jobs)
    return {"total_count": len(jobs), "jobs": [call.site.bodies.job(job, job.status) for job in page]}


def get_job(call: Call) -> Json:
    job = _job(call, "actions", "job_id")
    return call.site.bodies.job(job, job.status)


def list_annotations(call: Call) -> list[Json]:
    job = _job(call, "checks", "check_run_id")
    return [call.site.bodies.annotation(job, message) for message in call.pager.cut(job.annotations)]


def _job(call: Call, permission: str, parameter: str) -> Job:
    repo, job = call.repo(permission), call.site.github.runs.jobs.get(call.request.path_params[parameter])
    return found(job if job and job.run.repo is repo else None)


def _run(call: Call, level: Level = "read") -> Run:
    return found(call.repo("actions", level).runs.get(call.request.path_params["run_id"]))


def _span(text: str) -> tuple[float, float]:
    """GitHub's search syntax for dates, as from (inclusive) and to (exclusive)."""
    if not text:
        return ANY_TIME
    if ".." in text:
        first, _, last = text.partition("..")
        return _period(first)[0], _period(last)[1]
    moment = text.lstrip("<>=")
    start, end = _period(moment)
    spans = {">=": (start, inf), ">": (end, inf), "<=": (-inf, end), "<": (-inf, start)}
    return spans.get(text.removesuffix(moment), (start, end))


def _period(text: str) -> tuple[float, float]:
    """The day or the second that the text names."""
    if text == "*":
        return ANY_TIME
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise Refused(422, f"{text!r} is not an ISO 8601 date or time.") from error
    start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return start, start + (1 if "T" in text else DAY_S)


_ACTS: list[tuple[str, Callable[[Call], object], int]] = [
    ("GET {}/actions/runs", list_runs, 200),
    ("GET {}/actions/workflows/{workflow_id}/runs", list_workflow_runs, 200),
    ("GET {}/actions/runs/{run_id}", get_run, 200),
    ("GET {}/actions/runs/{run_id}/jobs", list_jobs, 200),
    ("GET {}/actions/runs/{run_id}/attempts/{attempt_number}/jobs", list_attempt_jobs, 200),
    ("POST {}/actions/runs/{run_id}/rerun-failed-jobs", rerun_failed_jobs, 201),
    ("POST {}/actions/runs/{run_id}/cancel", cancel_run, 202),
    ("GET {}/actions/jobs/{job_id}", get_job, 200),
    ("GET {}/check-runs/{check_run_id}/annotations", list_annotations, 200),
]

HANDLERS = handlers(_ACTS, "/repos/{owner}/{repo}")
