"""A history as GitHub's "list jobs for a workflow run" answers."""

import json
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from runyard.replay.trace.model import Cause, Tally, Trace, TraceError, TraceJob, quoted

_FIX = "Save the output of: gh api --paginate repos/OWNER/REPO/actions/runs/RUN_ID/jobs"
_REPO_IN_URL = re.compile(r"/([^/]+/[^/]+)/(?:actions/)?(?:runs|jobs)/\d")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_BEFORE_START = frozenset({"queued", "waiting", "requested", "pending"})


class _Job(BaseModel):
    id: int
    run_id: int
    run_attempt: int | None = None
    name: str
    workflow_name: str | None = None
    labels: list[str] = []
    status: str = ""
    conclusion: str | None
    created_at: AwareDatetime
    started_at: AwareDatetime | None
    completed_at: AwareDatetime | None
    runner_id: int | None = None
    runner_name: str | None = None
    has_steps: bool = False
    run_url: str | None = None
    html_url: str | None = None
    url: str | None = None
    check_run_url: str | None = None

    def started(self) -> datetime | None:
        """GitHub fills in `started_at` while a job is still queued, and leaves it if the job ends there."""
        runner_stated = not self.model_fields_set.isdisjoint({"runner_id", "runner_name"})
        ran = self.runner_id or self.runner_name or self.has_steps or self.conclusion == "success"
        return None if self.status in _BEFORE_START or (runner_stated and not ran) else self.started_at

    def is_copy(self) -> bool:
        """A re-run lists the jobs that it did not run again under new ids, with their old start."""
        if self.run_attempt == 1 or self.conclusion == "skipped" or self.started_at is None:
            return False
        return self.started_at < self.created_at

    def repo(self) -> str:
        """A job names its repository only in its links."""
        match = _REPO_IN_URL.search(self.run_url or self.html_url or self.url or self.check_run_url or "")
        return match[1] if match else ""


def read_json(text: str) -> Trace:
    tally = Tally()
    for number, entry in enumerate(_entries(text), 1):
        job = _validated(entry, number)
        if job.is_copy():
            tally.leave_out(Cause.COPIED_BY_RERUN, number)
        else:
            tally.add(_trace_job(job), number)
    return tally.trace()


def _entries(text: str) -> Iterator[object]:
    decoder = json.JSONDecoder(object_hook=_without_steps)
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
            yield from _flattened(document)
        except json.JSONDecodeError as error:
            found = (
                quoted(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end of the file"
            )
            raise TraceError(
                f"line {error.lineno}, column {error.colno}: not valid JSON at {found}. {_FIX}"
            ) from None
        except (RecursionError, ValueError):
            raise TraceError(f"the JSON is nested too deeply or holds too long a number. {_FIX}") from None


def _without_steps(fields: dict[str, Any]) -> dict[str, Any]:
    """Steps are most of an answer, so they are let go while it is being parsed."""
    if fields.pop("steps", None):
        fields["has_steps"] = True
    return fields


def _flattened(value: object) -> Iterator[object]:
    if isinstance(value, dict) and "jobs" in value:
        yield from _flattened(value["jobs"])
    elif isinstance(value, list):
        for item in value:
            yield from _flattened(item)
    else:
        yield value


def _validated(entry: object, number: int) -> _Job:
    if not isinstance(entry, dict) or "id" not in entry:
        raise TraceError(f"job {number}: {quoted(entry)} is not a job. {_FIX}")
    try:
        return _Job.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]
        missing = first["type"] == "missing" or first["input"] is None
        problem = "is missing" if missing else f"is {quoted(first['input'])} ({first['msg']})"
        raise TraceError(f"job {number}: {'.'.join(map(str, first['loc']))} {problem}. {_FIX}") from None


def _trace_job(job: _Job) -> TraceJob:
    started = job.started()
    return TraceJob(
        job_id=job.id,
        run_id=job.run_id,
        repo=sys.intern(job.repo()),
        workflow=sys.intern(job.workflow_name or ""),
        name=sys.intern(job.name),
        labels=tuple(sys.intern(label.strip().lower()) for label in job.labels if label.strip()),
        queued_at=job.created_at.timestamp(),
        started_at=started.timestamp() if started else None,
        completed_at=job.completed_at.timestamp() if job.completed_at else None,
        conclusion=sys.intern(job.conclusion or ""),
    )
