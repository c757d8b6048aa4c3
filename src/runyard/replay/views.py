"""The model's records as the client would hand them to the core: lower case, and in whole seconds."""

from runyard.core.facts import Fact, JobEvent, Registration, RunEvent
from runyard.core.jobs import Job, JobStatus, Run
from runyard.core.reruns import EndedJob
from runyard.sandbox import model

_STATUSES = {
    model.Status.QUEUED: JobStatus.QUEUED,
    model.Status.WAITING: JobStatus.HELD,
    model.Status.PENDING: JobStatus.HELD,
    model.Status.IN_PROGRESS: JobStatus.RUNNING,
    model.Status.COMPLETED: JobStatus.COMPLETED,
}
_RUNNING, _COMPLETED = JobStatus.RUNNING, JobStatus.COMPLETED


def job_view(job: model.Job, status_then: model.Status | None = None) -> Job:
    run, status = job.run, _STATUSES[status_then or job.status]
    ended = status is _COMPLETED
    # A re-run's copy of a job that had passed has the times of the original.
    ran = (ended or status is _RUNNING) and job.started_at is not None and job.started_at >= job.created_at
    return Job(
        job.id,
        run.repo.name.lower(),
        run.id,
        job.attempt,
        job.spec.name or job.spec.key,
        run.workflow,
        job.wants,
        status,
        job.created_at // 1,
        (job.started_at or 0) // 1 if ran else None,
        max(job.created_at, job.ended_at or 0) // 1 if ended else None,
        str(job.conclusion) if ended else "",
        job.runner.name if ran and job.runner else "",
    )


def ended_view(job: model.Job) -> EndedJob:
    seen = job_view(job)
    assert seen.completed_at is not None
    failures = (
        ((step.ended_at or 0) // 1, (step.ended_at or 0) // 1 - step.started_at // 1)
        for step in job.steps.values()
        if step.conclusion is model.Conclusion.FAILURE
    )
    failed_at, failed_step_s = min(failures, default=(None, None))
    times = (seen.queued_at, seen.started_at, seen.completed_at, failed_at, failed_step_s)
    return EndedJob(seen.id, seen.name, seen.conclusion, seen.runner_name, *times)


def run_view(run: model.Run) -> Run:
    failed_at = None if run.conclusion in (None, model.Conclusion.SUCCESS) else run.updated_at // 1
    return Run(run.id, run.attempt, _STATUSES[run.status], run.created_at // 1, failed_at)


def runner_view(runner: model.Runner) -> Registration:
    return Registration(runner.id, runner.name, runner.offers, runner.listed_online, runner.busy)


def event_view(event: model.Event) -> Fact:
    run = event.run
    if event.job is not None:
        return JobEvent(job_view(event.job, event.status), not run.repo.private)
    return RunEvent(
        run.repo.name.lower(), Run(run.id, event.attempt, _STATUSES[event.status], run.created_at // 1)
    )
