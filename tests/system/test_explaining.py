"""`status`, `why` and the log."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import asdict

import psutil
import pytest

from runyard.cli.status import problem_lines
from runyard.core.reasons import Reason
from runyard.insight.glance import NAME_CHARS
from runyard.insight.wording import WORDING, explain
from tests.support.waiting import until
from tests.system.jobs import HeldJob

HOSTILE = "evil\x1b[2J\x1b]0;title\x07\x9b31m\u202e\rforged"


def why(yard, text):
    return yard.api("/api/why", params={"job": text})


def address(yard, job):
    return f"{yard.sandbox.url}/{job.repo}/actions/runs/{job.run_id}/job/{job.id}"


def test_a_problem_that_many_hosts_share_is_told_once():
    def problem(subject, reason):
        return {"subject": subject, "why": asdict(explain(reason))}

    down = [problem(f"host{number}", Reason.HOST_DOWN) for number in range(300)]
    lines = list(problem_lines([*down, problem("full", Reason.DISK_LOW)]))
    [first, second] = [line for line in lines if line.startswith("!")]
    assert all(text in first for text in ("host0", "295", Reason.HOST_DOWN))
    assert Reason.DISK_LOW in second


def test_why_follows_a_job_from_the_queue_to_its_end(yard):
    first = HeldJob(yard, "first").running()
    second = HeldJob(yard, "second")
    job = second.job
    until(lambda: yard.state()["waiting_total"] == 1, "the second job to be noticed")

    (queued,) = yard.report("why", job.id)["jobs"]
    assert (queued["status"], queued["why"]["reason"]) == ("queued", Reason.HOST_SATURATION)
    assert WORDING[Reason.HOST_SATURATION].fix in yard.run("why").stdout
    assert f"[{Reason.HOST_SATURATION}]" in yard.run("status").stdout
    run_address = address(yard, job).partition("/job/")[0]
    for text in (
        address(yard, job),
        f"{address(yard, job)}?pr=1#step:2:1",
        run_address,
        job.run_id,
        "SECOND",
    ):
        assert [found["id"] for found in why(yard, text).json()["jobs"]] == [job.id], text

    assert first.release() == "success"
    second.running()
    until(lambda: why(yard, job.id).json()["jobs"][0]["status"] == "running", "the job to be seen running")
    assert "Running on yard" in yard.run("why", address(yard, job)).stdout

    assert second.release() == "success"
    until(lambda: why(yard, job.id).json()["jobs"][0]["conclusion"] == "success", "the job to be seen ended")
    ended = yard.run("why", job.id).stdout
    assert "Ended (success) on yard" in ended
    assert f"[{Reason.JOB_QUEUED}]" in ended
    assert f"[{Reason.JOB_TAKEN}]" in ended
    for text in (address(yard, job), run_address, f"{run_address}/attempts/1", job.run_id):
        assert [found["id"] for found in why(yard, text).json()["jobs"]] == [job.id], text


def test_a_glance_shows_the_queue_and_a_failure_that_only_githubs_annotation_explains(new_yard, github):
    yard = new_yard(webhooks=True).start()
    waiting = github.queue_job("acme/app", labels=["self-hosted", "gpu"], key="x" * 200)
    refused = github.queue_job("acme/app", labels=["ubuntu-latest"])
    github.refuse_job(refused.id, "The job was not started because recent account payments have failed.")

    until(lambda: yard.api("/api/glance").json()["failures"], "the failure to be explained")

    glance = yard.api("/api/glance").json()
    assert [(job["id"], job["reason"]) for job in glance["failures"]] == [
        (refused.id, Reason.ACCOUNT_BLOCKED)
    ]
    assert [(job["id"], job["reason"]) for job in glance["waiting"]] == [(waiting.id, Reason.LABEL_MISMATCH)]
    assert len(glance["waiting"][0]["name"]) == NAME_CHARS
    assert (glance["slots"], glance["used"], glance["hosts"][0]["name"]) == (2, 0, "yard")
    assert yard.request("GET", "/api/glance").status_code == 401
    assert f"[{Reason.ACCOUNT_BLOCKED}]" in yard.run("why", refused.id).stdout


def test_why_names_the_label_that_no_host_has(yard):
    job = yard.sandbox.queue_job("acme/app", labels=["self-hosted", "gpu"])
    (found,) = until(lambda: yard.state()["waiting"], "the job to be noticed")
    yard.sandbox.cancel_job(job.id)
    until(lambda: not yard.state()["waiting"], "the job to leave the queue")

    assert found["why"]["reason"] == Reason.LABEL_MISMATCH
    assert "gpu" in found["why"]["evidence"]


@pytest.mark.parametrize("text", ["12345", "x" * 600], ids=["unknown", "too long"])
def test_why_fails_in_one_short_line(yard, text):
    done = yard.run("why", text)

    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert len(done.stderr) < 200


@pytest.mark.parametrize("form", [(), ("--json",)], ids=["text", "json"])
def test_a_reader_that_has_gone_is_no_error(yard, form):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(yard.command("status", *form), stdout=pipe, stderr=subprocess.PIPE)

    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("text", ["9" * 19, "9" * 400, "-1", "²", "%", "' OR 1=1 --", "\0"], ids=range(7))
def test_odd_text_matches_no_job(yard, text):
    assert why(yard, text).status_code == 404


def test_control_characters_in_a_name_stay_text(yard):
    running = HeldJob(yard, HOSTILE).running()
    waiting = yard.sandbox.queue_job("acme/app", key=f"{HOSTILE}\nforged", labels=["self-hosted", HOSTILE])
    until(lambda: yard.state()["waiting"], "the second job to be noticed")

    shown = [yard.run(*line).stdout for line in (["status"], ["why", "evil"], ["why", running.job.id])]
    yard.sandbox.cancel_job(waiting.id)
    assert running.release() == "success"

    for text in (*shown, yard.log):
        assert "evil" in text
        assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n"))


def test_no_secret_reaches_a_job_the_log_or_the_store(new_yard, github):
    yard = new_yard(webhooks=True).start("--json")
    held = HeldJob(yard).running()
    (key_file,) = yard.state_dir.rglob(".credentials_rsaparams")
    runner_key = max(json.loads(key_file.read_text(encoding="utf-8-sig")).values(), key=len)
    seen = []
    for process in yard.processes():
        with suppress(psutil.NoSuchProcess):  # the job's `sleep`s come and go
            seen.append(str(process.as_dict(["cmdline", "environ"])))
    assert any("RUNNER_NAME" in text for text in seen)
    seen += [json.dumps(yard.state()), why(yard, held.job.id).text]
    assert held.release() == "success"
    assert yard.stop() == 0

    assert all(json.loads(line)["event"] for line in yard.log.splitlines())
    files = [file for file in yard.state_dir.rglob("*") if file.is_file() and file.name != "token"]
    seen += [yard.log, *(file.read_text(encoding="latin-1") for file in files)]
    every_jit_config_begins = github.jit_config("acme/app", "sample")[1][:20]
    for secret in (github.token, yard.token, yard.webhook_secret, runner_key, every_jit_config_begins):
        assert not any(secret in text for text in seen)
