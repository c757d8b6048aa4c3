"""An existing fleet's way through the commands: adopt, watch, enforce, migrate and back."""

import re
from contextlib import ExitStack

import pytest

from tests.support.waiting import until
from tests.system.jobs import HeldJob, succeeds
from tests.system.standing import Installed, standing_state


@pytest.fixture
def installed(tmp_path, github):
    with ExitStack() as stack:
        yield lambda name, **more: stack.enter_context(Installed(tmp_path / "old" / name, github, **more))


def idle(yard, *names):
    until(lambda: all(standing_state(yard).get(name) == "idle" for name in names), f"{names} to be idle", 60)


def test_adopting_changes_nothing_until_the_repo_is_migrated_and_undo_brings_it_back(
    new_yard, github, installed
):
    yard = new_yard(github={"repos": None}, webhooks=True)
    runner = installed("mac-app").start()
    yard.report("adopt", runner.folder.parent)
    yard.start()
    idle(yard, "mac-app")

    first = HeldJob(yard, "first").running()
    until(lambda: standing_state(yard)["mac-app"] == "busy", "the host to report the job")
    second = HeldJob(yard, "second")
    until(lambda: yard.state()["waiting"], "the second job to be seen")
    [job] = yard.report("why", second.job.id)["jobs"]
    assert (job["why"]["reason"], job["runner"]) == ("repo-capacity", "mac-app")
    assert [each.name for each in github.runners()] == ["mac-app"]
    assert runner.process.poll() is None

    assert yard.report("runner", "migrate", "Acme/App")["ok"]
    second.running()
    assert github.job(second.job.id).runner_name.startswith("ry-")
    until(lambda: standing_state(yard)["mac-app"] == "draining", "the busy runner to be marked")
    assert (first.release(), second.release()) == ("success", "success")
    until(lambda: standing_state(yard)["mac-app"] == "drained", "the runner to stop after its job")

    yard.restart()
    assert github.finished(github.queue_job("acme/app")).runner_name.startswith("ry-")
    assert standing_state(yard)["mac-app"] == "drained"
    yard.report("runner", "migrate", "acme/app", "--undo")
    idle(yard, "mac-app")
    assert github.finished(github.queue_job("acme/app")).runner_name == "mac-app"


def test_an_operator_drains_resumes_and_removes_a_runner(new_yard, github, installed):
    yard = new_yard()
    runner = installed("mac-app").start()
    yard.report("adopt", runner.folder)
    yard.start()
    idle(yard, "mac-app")

    yard.report("runner", "drain", runner.folder)
    until(lambda: standing_state(yard)["mac-app"] == "drained", "the runner to stop")
    job = github.queue_job("acme/app")
    until(lambda: [each["why"]["reason"] for each in yard.state()["waiting"]] == ["runner-down"], "a cause")
    assert "drained by operator" in yard.run("runner", "list").stdout
    assert yard.api("/api/glance").json()["verdict"]["health"] == "waiting"
    yard.report("runner", "resume", "mac-app")
    assert github.finished(job).conclusion == "success"

    refused = yard.run("runner", "drain", "nobody")
    assert (refused.returncode, "nobody" in refused.stderr) == (1, True)
    idle(yard, "mac-app")
    yard.report("runner", "remove", "acme/app:mac-app")
    assert "mac-app" not in [each.name for each in github.runners()]
    until(lambda: not standing_state(yard), "the runner to be forgotten")
    assert succeeds(github)


def test_a_runner_is_drained_and_resumed_with_no_controller(new_yard, github, installed):
    yard = new_yard()
    runner = installed("mac-app").start()
    yard.report("adopt", runner.folder)
    yard.report("runner", "drain", "mac-app")
    assert (runner.folder / ".drain").read_text().splitlines()[0] == "drained"
    until(lambda: not github.runners()[0].online, "the runner to go offline")
    yard.report("runner", "resume", "mac-app")
    assert succeeds(github)


def test_the_hook_is_watched_then_enforced_without_a_restart_and_each_decision_is_stored_once(
    new_yard, github, installed
):
    yard = new_yard(webhooks=True, host={"slots": 1}, admission={"mode": "observe"})
    runners = [installed(name) for name in ("mac-app", "mac-app-2")]
    yard.report("adopt", runners[0].folder.parent)
    yard.report("hooks", "install", "--apply")
    for runner in runners:
        runner.start()

    def verdicts():
        return [each["admission"]["verdict"] for each in reversed(yard.api("/api/admissions").json())]

    jobs = [HeldJob(yard, name).running() for name in ("first", "second")]  # with no daemon at all
    assert [job.release() for job in jobs] == ["success", "success"]
    yard.start()
    until(lambda: verdicts() == ["admitted", "would-hold"], "the decisions to reach the store")

    yard.configure(admission={"mode": "enforce"})
    until(lambda: yard.state()["hosts"][0]["admission_mode"] == "enforce", "the new mode")
    idle(yard, "mac-app", "mac-app-2")
    third = HeldJob(yard, "third").running()
    fourth = HeldJob(yard, "fourth")
    until(lambda: [each["why"]["reason"] for each in yard.state()["waiting"]] == ["held"], "the hold to show")
    assert (third.release(), fourth.release()) == ("success", "success")

    yard.restart()
    until(lambda: len(verdicts()) == 4, "all four decisions")
    assert verdicts() == ["admitted", "would-hold", "admitted", "admitted"]
    assert "[host-saturation]" in yard.run("hooks", "log").stdout.splitlines()[-1]
    yard.request("GET", yard.api("/api/logins/link", "POST").json()["path"])
    page = yard.request("GET", "/capacity?topic=admission").raise_for_status().text
    rows = re.findall(r'(?s)<tr id="decision-.*?<time .*?data-label="Held">(.*?)</td>', page)
    assert (len(rows), bool(rows[0]), rows[-1]) == (4, True, "")  # the newest first, each with its time


def test_somebody_elses_online_runner_is_capacity_and_is_never_touched(new_yard, github, installed):
    stranger = installed("theirs").start()
    yard = new_yard(webhooks=True).start()
    until(lambda: yard.state()["unmanaged"], "the runner to be listed")
    assert github.finished(github.queue_job("acme/app")).runner_name == "theirs"
    yard.stop()
    assert github.calls("generate-jitconfig") == github.calls("DELETE /repos") == []
    assert stranger.process.poll() is None
