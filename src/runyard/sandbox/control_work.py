"""The operations that play a repository's developers."""

import time
from collections.abc import Sequence
from typing import Literal

from runyard.sandbox.model import Head, JobSpec, Refused
from runyard.sandbox.operations import Controls, operation
from runyard.sandbox.views import JobView, RunView


class WorkControls(Controls):
    @operation
    def put_files(self, repo: str, files: dict[str, str | None]) -> None:
        """On the default branch, by path, as UTF-8. None deletes one."""
        held = self._site.files[self._repo(repo)]
        for path, text in files.items():
            if text is None:
                held.pop(path, None)
            else:
                held[path] = text.encode()

    @operation
    def queue_job(
        self,
        repo: str,
        script: str = "true",
        labels: Sequence[str] = ("self-hosted",),
        key: str = "test",
        hold: Literal["waiting", "pending"] | None = None,
    ) -> JobView:
        """A run of one job with one step."""
        return self.queue_run(repo, [JobSpec(key, tuple(labels), (script,), hold=hold)]).jobs[0]

    @operation
    def queue_run(
        self,
        repo: str,
        jobs: Sequence[JobSpec],
        workflow: str = "ci",
        event: str = "push",
        later: int = 0,
        age_s: float = 0,
        branch: str = "main",
        fork: str = "",
        cancel_in_progress: bool = False,
    ) -> RunView:
        """`later` keeps the run open for that many calls of `add_job`; `age_s` dates it back."""
        run = self._github.queue_run(
            self._repo(repo),
            jobs,
            time.time() - age_s,
            workflow=workflow,
            event=event,
            later=later,
            head=Head(branch, fork),
            cancel_in_progress=cancel_in_progress,
        )
        return RunView.of(run)

    @operation
    def add_job(self, run_id: int, job: JobSpec) -> JobView:
        return JobView.of(self._github.add_job(self._run(run_id), job, time.time()))

    @operation
    def approve(self, job_id: int) -> None:
        self._github.approve(self._job(job_id), time.time())

    @operation
    def cancel(self, run_id: int) -> None:
        self._github.cancel(self._run(run_id), time.time())

    @operation
    def cancel_job(self, job_id: int) -> None:
        self._github.cancel_job(self._job(job_id), time.time())

    @operation
    def refuse_job(self, job_id: int, annotation: str) -> None:
        """Fail a queued job without starting it, as GitHub does for an account that has not paid."""
        job = self._job(job_id)
        if job.started_at is not None or job.ended_at is not None:
            raise Refused(409, f"Job {job_id} has already started or ended.")
        self._github.refuse(job, annotation, time.time())

    @operation
    def rerun(self, run_id: int, failed_only: bool = False) -> RunView:
        self._github.rerun(self._run(run_id), time.time(), failed_only=failed_only)
        return RunView.of(self._run(run_id))
