"""The facts in GitHub's deliveries."""

from pathlib import Path
from urllib.parse import parse_qs

from pydantic import BaseModel, ValidationError

from runyard.core.facts import Fact, JobEvent, RunEvent
from runyard.github.credentials import read_secret_file
from runyard.github.payloads import Repository, WorkflowJob, WorkflowRun, flaw

FORM = "application/x-www-form-urlencoded"


class BadWebhook(Exception):
    pass


class _JobDelivery(BaseModel):
    workflow_job: WorkflowJob
    repository: Repository

    def fact(self) -> Fact:
        # The action is not read: `queued` can carry a job that is still waiting for approval.
        return JobEvent(self.workflow_job.job(self.repository.full_name), not self.repository.private)


class _RunDelivery(BaseModel):
    workflow_run: WorkflowRun
    repository: Repository

    def fact(self) -> Fact:
        return RunEvent(self.repository.full_name, self.workflow_run.run())


_DELIVERIES: dict[str, type[_JobDelivery | _RunDelivery]] = {
    "workflow_job": _JobDelivery,
    "workflow_run": _RunDelivery,
}


def read_secret(path: Path) -> bytes:
    """Raises `CredentialError`, also for an empty secret, with which anyone could sign."""
    return read_secret_file(path, "[github] webhook_secret_file").encode()


def parse(event: str, body: bytes, content_type: str) -> Fact | None:
    """None for an event that is not about work, such as `ping`."""
    if (delivery := _DELIVERIES.get(event)) is None:
        return None
    try:
        return delivery.model_validate_json(_payload(body, content_type)).fact()
    except ValidationError as error:
        raise BadWebhook(f"a malformed {event} delivery: {flaw(error)}") from None


def _payload(body: bytes, content_type: str) -> bytes | str:
    if content_type.partition(";")[0].strip().lower() != FORM:
        return body
    try:
        return parse_qs(body.decode(), errors="strict", max_num_fields=10)["payload"][0]
    except (KeyError, ValueError):
        raise BadWebhook("a form-encoded delivery without a readable payload field") from None
