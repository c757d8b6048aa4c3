"""How a run ended, and running its failed jobs again."""

from datetime import UTC
from urllib.parse import urlencode

from pydantic import AwareDatetime, BaseModel

from runyard.core.calls import ReadEnding, Rerun
from runyard.core.facts import EndingRead, RerunAccepted
from runyard.core.jobs import JobStatus
from runyard.core.reasons import Reason
from runyard.core.reruns import EndedJob, RunEnding
from runyard.github.errors import GitHubError, none_if_missing
from runyard.github.exchange import Exchange, scope_path
from runyard.github.payloads import Id, Identified, WorkflowJob, WorkflowRun, decode
from runyard.github.permissions import READ_ACTIONS, WRITE_ACTIONS

# Deploys start on these, and an old one that is run again would undo a newer one. Any other event has a
# subject of its own, such as an issue, so a later run does not do the earlier one's work.
SUPERSEDING_EVENTS = (
    "push",
    "pull_request",
    "pull_request_target",
    "repository_dispatch",
    "schedule",
    "workflow_dispatch",
    "workflow_run",
)
ALREADY_RUNNING = "already running"


class SourcedRun(WorkflowRun):
    workflow_id: Id
    event: str
    head_branch: str | None = None
    head_repository: Identified | None = None  # None once a fork is deleted

    def supersedes(self, run: "SourcedRun") -> bool:
        """By repository and branch, since GitHub names no pull request on a run from a fork."""
        same = (self.head_repository, self.head_branch) == (run.head_repository, run.head_branch)
        return same and self.id > run.id and self.conclusion != "skipped"


class SourcedRunsPage(BaseModel):
    workflow_runs: list[SourcedRun]


class Step(BaseModel):
    conclusion: str | None = None
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None


class SteppedJob(WorkflowJob):
    steps: list[Step] | None = None

    def ended(self, repo: str) -> EndedJob | None:
        job = self.job(repo)
        if job.completed_at is None:
            return None
        failures = (
            (step.completed_at.timestamp(), (step.completed_at - step.started_at).total_seconds())
            for step in self.steps or ()
            if step.conclusion == "failure" and step.started_at and step.completed_at
        )
        step_failed_at, failed_step_s = min(failures, default=(None, None))
        return EndedJob(
            id=job.id,
            name=job.name,
            conclusion=job.conclusion,
            runner_name=job.runner_name,
            created_at=job.queued_at,
            started_at=job.started_at,
            completed_at=job.completed_at,
            step_failed_at=step_failed_at,
            failed_step_s=failed_step_s,
        )


class SteppedJobsPage(BaseModel):
    jobs: list[SteppedJob]


async def read_ending(exchange: Exchange, call: ReadEnding) -> EndingRead:
    path = _run_path(call)
    [run] = await exchange.read(
        f"{path}?exclude_pull_requests=true", READ_ACTIONS, lambda body: [decode(SourcedRun, body)]
    )
    state = run.run()
    if state.status is not JobStatus.COMPLETED:
        return EndingRead(call, None, state.attempt)
    # By number, since somebody may begin the next attempt between the two requests.
    listed = await exchange.read_all(
        f"{path}/attempts/{state.attempt}/jobs", READ_ACTIONS, lambda body: decode(SteppedJobsPage, body).jobs
    )
    if any(job.status == "in_progress" for job in listed):  # the list lags behind the run
        return EndingRead(call, None, state.attempt)
    jobs = {job.id: ended for job in listed if (ended := job.ended(call.scope))}
    superseded = await _is_superseded(exchange, call.scope, run)
    ending = RunEnding(state.attempt, run.conclusion or "", tuple(jobs.values()), superseded)
    return EndingRead(call, ending, state.attempt)


async def rerun(exchange: Exchange, call: Rerun) -> RerunAccepted:
    try:
        await exchange.write("POST", f"{_run_path(call)}/rerun-failed-jobs", WRITE_ACTIONS)
    except GitHubError as error:
        if ALREADY_RUNNING in error.problem.detail:  # a 403, like a missing permission, but it passes
            raise GitHubError(Reason.GITHUB_ERROR, "the run is already running") from None
        raise
    return RerunAccepted(call)


async def _is_superseded(exchange: Exchange, repo: str, run: SourcedRun) -> bool:
    if run.event not in SUPERSEDING_EVENTS or not run.head_branch:
        return False
    query = {
        "event": run.event,
        "branch": run.head_branch,
        "created": f">={run.created_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "exclude_pull_requests": "true",
    }
    listing = exchange.read_all(
        f"{scope_path(repo)}/actions/workflows/{run.workflow_id}/runs?{urlencode(query)}",
        READ_ACTIONS,
        lambda body: decode(SourcedRunsPage, body).workflow_runs,
    )
    # A workflow that has been deleted has no listing, and no newer run either.
    return any(other.supersedes(run) for other in await none_if_missing(listing) or ())


def _run_path(call: ReadEnding | Rerun) -> str:
    return f"{scope_path(call.scope)}/actions/runs/{call.run_id}"
