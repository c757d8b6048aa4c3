import json
from urllib.parse import urlencode

import pytest

from runyard.core.calls import ListJobs, ListRuns
from runyard.core.facts import JobEvent, RunEvent
from runyard.core.jobs import JobStatus
from runyard.github.credentials import CredentialError
from runyard.github.signature import signed
from runyard.github.webhooks import BadWebhook, parse, read_secret
from tests.github.calls import REPO, answer
from tests.github.scripted import reply, scripted_server
from tests.support.waiting import eventually

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
# The worked example in GitHub's documentation.
SECRET, BODY = b"It's a Secret to Everybody", b"Hello, World!"
SIGNATURE = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
EARLIER, CREATED, LATER = "2026-01-01T09:00:00Z", "2026-01-01T10:00:00Z", "2026-01-01T10:05:00Z"


def delivery(**fields):
    job = {"id": 1, "run_id": 2, "status": "queued", "created_at": CREATED, "started_at": CREATED} | fields
    repository = {"full_name": "Acme/App", "private": False}
    return json.dumps({"action": "queued", "workflow_job": job, "repository": repository}).encode()


def job_with(**fields):
    return parse("workflow_job", delivery(**fields), JSON).job


def test_only_the_right_secret_and_body_match_a_signature():
    assert signed(SECRET, BODY, SIGNATURE)
    assert not signed(SECRET + b"!", BODY, SIGNATURE)
    assert not signed(SECRET, BODY + b"\n", SIGNATURE)


@pytest.mark.parametrize("header", [None, "", "é", "sha256=", SIGNATURE[:-1], SIGNATURE[7:], "sha256=\udcff"])
def test_a_junk_signature_is_just_wrong(header):
    assert signed(SECRET, BODY, header) is False


def test_a_secret_is_read_as_editors_save_it_and_is_never_empty(tmp_path):
    path = tmp_path / "secret"
    path.write_bytes(b"\xef\xbb\xbf" + SECRET + b"\r\n")
    assert read_secret(path) == SECRET
    path.write_bytes(b"\xef\xbb\xbf\n")
    with pytest.raises(CredentialError, match="webhook_secret_file"):
        read_secret(path)


@pytest.mark.anyio
async def test_deliveries_say_what_polling_says(sandbox, github):
    async with scripted_server(reply(204)) as hook:
        sandbox.set_webhook(hook.url, "secret")
        run_id = sandbox.queue_job(REPO, labels=["Self-Hosted"]).run_id
        await eventually(lambda: len(hook.requests) >= 3, "the ping, the run and the job")
    facts = set()
    for request in hook.requests:
        assert signed(b"secret", request.body, request.headers["x-hub-signature-256"])
        facts.add(parse(request.headers["x-github-event"], request.body, request.headers["content-type"]))
    [job] = (await answer(github, ListJobs(REPO, run_id))).jobs
    [run] = (await answer(github, ListRuns(REPO))).runs
    assert facts == {None, JobEvent(job, public=False), RunEvent(REPO, run)}


def test_a_form_encoded_delivery_means_the_same():
    body = delivery(name="NAME").replace(b"NAME", "Tést a+b & 100%".encode())
    event = parse("workflow_job", urlencode({"payload": body}).encode(), f"{FORM}; charset=utf-8")
    assert event == parse("workflow_job", body, JSON)
    assert (event.job.name, event.job.repo, event.public) == ("Tést a+b & 100%", REPO, True)


@pytest.mark.parametrize("status", ["waiting", "pending", "requested", "newly-invented", None])
def test_the_status_of_a_held_job_wins_over_the_action(status):
    assert job_with(status=status).status is JobStatus.HELD


def test_nulls_are_tolerated():
    nulls = dict.fromkeys(["run_attempt", "name", "workflow_name", "labels", "runner_name", "started_at"])
    job = job_with(**nulls)
    assert (job.run_attempt, job.name, job.workflow, job.labels) == (1, "", "", frozenset())


def test_a_job_copied_into_a_rerun_did_not_run_again():
    ended = {"status": "completed", "conclusion": "success", "run_attempt": 2, "runner_name": "Runner-1"}
    copied = job_with(**ended, started_at=EARLIER, completed_at=EARLIER)
    assert (copied.started_at, copied.runner_name, copied.completed_at) == (None, "", copied.queued_at)
    rerun = job_with(**ended, completed_at=LATER)
    assert (rerun.runner_name, rerun.completed_at - rerun.started_at) == ("Runner-1", 300)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"", JSON),
        (b"[]", JSON),
        (b"\xff", JSON),
        (b"[" * 5000, JSON),
        (b'{"workflow_job": null}', JSON),
        (delivery(id=2**70), JSON),
        (delivery(created_at="yesterday"), JSON),
        (delivery(), FORM),
        (b"payload=%FF", FORM),
        (b"payload=\xff", FORM),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("event", ["workflow_job", "workflow_run"])
def test_a_malformed_delivery_is_refused(event, body, content_type):
    with pytest.raises(BadWebhook):
        parse(event, body, content_type)
