"""What an agent can see of a runner. Each test runs on GitHub's runner and on the stand-in."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from runyard.sandbox import standin
from runyard.sandbox.model import JobSpec
from tests.support.waiting import until

REAL_VERSION = "2.324.0"
KEY_FILES = {".runner", ".credentials", ".credentials_rsaparams"}
MESSAGE_TRACE = "INFO CredentialManager] GetCredentialProvider"


class Runner:
    def __init__(self, github, source, root):
        self.github, self.root, self.process, self.id = github, root, None, None
        self.listener = root / "bin/Runner.Listener"
        linkable = source.stat().st_dev == root.parent.stat().st_dev and source.stat().st_uid == os.getuid()
        shutil.copytree(source / "bin", root / "bin", copy_function=os.link if linkable else shutil.copy)
        (root / "externals").symlink_to(source / "externals")

    def register(self):
        self.id, config = self.github.jit_config("acme/app", "one")
        return config

    def start(self, config="new", **env):
        if config:
            env["ACTIONS_RUNNER_INPUT_JITCONFIG"] = self.register() if config == "new" else config
        env |= {"PATH": os.environ["PATH"], "HOME": str(self.root)}
        with (self.root / "output").open("w") as output:
            self.process = subprocess.Popen(
                [self.listener, "run"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def start_idle(self, **env):
        self.start(**env)
        until(lambda: self.github.calls("GET /message"), "the first poll")

    def start_busy(self, rest="exec sleep 60"):
        job = self.github.queue_job("acme/app", f"touch ~/started; {rest}")
        self.start()
        until((self.root / "started").exists, "the step to start")
        return job

    def hook(self, name, script):
        (self.root / name).write_text(script)
        return str(self.root / name)

    def delete(self):
        return self.github.rest.delete(f"/repos/acme/app/actions/runners/{self.id}").status_code

    def exit_code(self):
        return self.process.wait(60)

    def output(self):
        return (self.root / "output").read_text()

    def trace_since_listening(self):
        (log,) = self.root.glob("_diag/Runner_*-utc.log")
        return log.read_text().partition("Listening for Jobs")[2]

    def keys(self):
        return KEY_FILES.intersection(os.listdir(self.root))

    def workers(self):
        wanted = f"{self.root}/bin/Runner.Worker spawnclient"
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if wanted in " ".join(child.cmdline())]

    def end(self):
        if self.process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture(params=["real", "standin"])
def runner(request, github, tmp_path):
    if request.param == "real":
        source = request.getfixturevalue("real_runner_dir")
    else:
        source = standin.install(tmp_path / "standin", version=REAL_VERSION)
    runner = Runner(github, source, tmp_path / "root")
    yield runner
    runner.end()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_prints_its_version(runner):
    assert subprocess.check_output([runner.listener, "--version"], text=True).strip() == REAL_VERSION


def test_a_single_use_runner_runs_one_job_between_its_hooks_and_leaves_nothing(runner, github, tmp_path):
    files = json.loads(base64.b64decode(runner.register()))
    settings = json.loads(base64.b64decode(files[".runner"])) | {"WorkFolder": str(tmp_path / "work")}
    files[".runner"] = base64.b64encode(json.dumps(settings).encode()).decode()
    started = runner.hook("started.sh", 'echo "started $GITHUB_JOB on $RUNNER_NAME"')
    completed = runner.hook("completed.sh", "false | echo completed")  # hooks run without pipefail
    (runner.root / ".env").write_text(f'ACTIONS_RUNNER_HOOK_JOB_STARTED={started}\nWORD="from file"\n')
    steps = ("env > ~/env; echo step", "sleep 60 >/dev/null 2>&1 & echo $! > ~/orphan")
    run = github.queue_run("acme/app", [JobSpec("build", steps=steps, name="Build it")])

    runner.start(
        base64.b64encode(json.dumps(files).encode()).decode(),
        WORD="inherited",
        ACTIONS_RUNNER_HOOK_JOB_COMPLETED=completed,
    )

    assert runner.exit_code() == 0
    job = github.job(run.jobs[0].id)
    assert (job.conclusion, job.runner_name, job.killed_by) == ("success", "one", None)
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ", "T", runner.output()).strip().splitlines() == [
        "√ Connected to GitHub",
        "",
        f"Current runner version: '{REAL_VERSION}'",
        "T: Listening for Jobs",
        "T: Running job: Build it",
        "T: Job Build it completed with result: Succeeded",
        "√ Removed .credentials",
        "√ Removed .runner",
    ]
    said = ["started build on one", "step", "completed"]
    assert [line for line in github.job_log(job.id).splitlines() if line in said] == said
    env = dict(line.partition("=")[::2] for line in (runner.root / "env").read_text().splitlines())
    assert env["WORD"] == '"from file"'
    assert env["GITHUB_WORKSPACE"] == env["PWD"] == str(tmp_path / "work/app/app")
    assert (env["GITHUB_REPOSITORY"], env["GITHUB_RUN_ID"]) == ("acme/app", str(run.id))
    assert env["GITHUB_RUN_ATTEMPT"] == "1"
    assert env["RUNNER_TRACKING_ID"].startswith("github_")
    assert "ACTIONS_RUNNER_INPUT_JITCONFIG" not in env
    until(lambda: has_ended(int((runner.root / "orphan").read_text())), "the orphan to end")
    assert (runner.keys(), github.runners()) == (set(), [])


def test_a_failing_hook_fails_the_job_but_not_the_listener(runner, github):
    job = github.queue_job("acme/app", "touch ~/ran")
    runner.start(
        ACTIONS_RUNNER_HOOK_JOB_STARTED=runner.hook("started.sh", "false; touch ~/ran"),
        ACTIONS_RUNNER_HOOK_JOB_COMPLETED=runner.hook("completed.sh", "touch ~/completed"),
    )
    assert runner.exit_code() == 0
    assert github.job(job.id).conclusion == "failure"
    assert "completed with result: Failed" in runner.output()
    assert ((runner.root / "ran").exists(), (runner.root / "completed").exists()) == (False, True)


def test_a_standing_runner_takes_one_job_after_another(runner, github):
    github.register_standing(runner.root, "acme", "steady")
    jobs = [github.queue_job("acme/app") for _ in range(2)]
    runner.start(None)
    assert [github.finished(job).conclusion for job in jobs] == ["success", "success"]
    assert [(each.name, each.busy) for each in github.runners()] == [("steady", False)]
    assert (runner.keys(), runner.process.poll()) == (KEY_FILES, None)


@pytest.mark.parametrize(("sent", "codes"), [(signal.SIGINT, {0}), (signal.SIGTERM, {0, 143})])
def test_an_idle_runner_stops_on_a_signal_and_stays_registered(runner, github, sent, codes):
    runner.start_idle()
    assert runner.workers() == []
    runner.process.send_signal(sent)
    assert runner.exit_code() in codes
    assert runner.keys() == KEY_FILES
    assert [each.online for each in github.runners()] == [False]


def test_a_killed_idle_runner_is_noticed_and_given_no_job(runner, github):
    runner.start_idle()
    runner.process.kill()
    until(lambda: not github.runners()[0].online, "the runner to go offline")
    assert github.queue_job("acme/app").assigned_at is None


def test_a_signal_fails_the_running_job(runner, github):
    job = runner.start_busy()
    assert (len(runner.workers()), runner.delete()) == (1, 422)
    runner.process.send_signal(signal.SIGINT)
    assert runner.exit_code() == 0
    assert (github.job(job.id).conclusion, github.job(job.id).killed_by) == ("failure", "signal")
    assert "completed with result: Canceled" in runner.output()


def test_the_job_outlives_a_killed_listener(runner, github):
    job = runner.start_busy("until [ -e ~/go ]; do sleep 0.05; done")
    runner.process.kill()
    runner.process.wait()
    (runner.root / "go").touch()
    assert github.finished(job).conclusion == "success"


def test_a_killed_worker_fails_its_job(runner, github):
    job = runner.start_busy("exec sleep 60 >/dev/null 2>&1")
    runner.workers()[0].kill()
    assert github.finished(job).conclusion == "failure"
    assert runner.exit_code() == 0


def test_steps_are_listed_as_they_run_and_a_cancellation_reaches_them(runner, github):
    job = runner.start_busy()

    def statuses():
        return [
            step["status"]
            for step in github.rest.get(f"/repos/acme/app/actions/jobs/{job.id}").json()["steps"]
        ]

    until(lambda: statuses() == ["completed", "in_progress"], "the step to be listed")
    github.cancel(job.run_id)
    assert runner.exit_code() == 0
    assert (github.job(job.id).conclusion, github.job(job.id).killed_by) == ("cancelled", None)


def test_a_cancellation_does_not_interrupt_a_hook(runner, github):
    job = github.queue_job("acme/app", "touch ~/ran")
    hook = runner.hook("started.sh", "touch ~/held; until [ -e ~/go ]; do sleep 0.05; done; touch ~/released")
    runner.start(ACTIONS_RUNNER_HOOK_JOB_STARTED=hook)
    until((runner.root / "held").exists, "the hook to start")
    github.cancel(job.run_id)
    until(lambda: len(github.calls("status=Busy")) == 2, "the runner to poll again")
    (runner.root / "go").touch()
    assert github.finished(job).conclusion == "cancelled"
    assert ((runner.root / "released").exists(), (runner.root / "ran").exists()) == (True, False)


def test_a_job_message_is_traced_before_the_job_is_acquired_and_a_signal_then_strands_it(runner, github):
    def counters():
        return [
            line.partition(":")[0] for line in (runner.root / "perf/Runner.perf").read_text().splitlines()
        ]

    runner.start_idle(RUNNER_PERFLOG=str(runner.root / "perf"))
    assert counters() == ["RunnerProcessStarted", "SessionCreated"]
    assert MESSAGE_TRACE not in runner.trace_since_listening()
    github.inject("acquirejob", hang=True, after=True)
    job = github.started(github.queue_job("acme/app"))
    assert counters()[2:] == ["MessageReceived_RunnerJobRequest"]
    assert MESSAGE_TRACE in runner.trace_since_listening()
    assert runner.workers() == []
    runner.process.send_signal(signal.SIGINT)
    assert runner.exit_code() == 0
    assert (github.job(job.id).status, github.job(job.id).killed_by) == ("in_progress", "signal")


def test_a_runner_deleted_before_it_starts_exits_1(runner):
    config = runner.register()
    assert runner.delete() == 204
    runner.start(config)
    assert runner.exit_code() == 1


def test_a_bad_jit_config_exits_1(runner):
    runner.start("not a config")
    assert runner.exit_code() == 1


def test_a_runner_deleted_while_idle_exits(runner):
    runner.start_idle()
    assert runner.delete() == 204
    assert runner.exit_code() == 1


@pytest.mark.parametrize(("status", "outcome"), [(404, ("failure", "delete")), (401, ("success", None))])
def test_a_delete_that_gets_through_mid_job_ends_it_only_if_the_runner_is_told(
    runner, github, status, outcome
):
    github.set_quirks(busy_false_mid_job=1, deleted_runner_status=status)
    job = runner.start_busy("trap 'exit 1' INT; until [ -e ~/go ]; do sleep 0.05; done")
    assert runner.delete() == 204
    until(lambda: status in [call.status for call in github.calls("GET /message")], "the poll's answer")
    if status == 401:
        (runner.root / "go").touch()
    runner.exit_code()
    assert (github.job(job.id).conclusion, github.job(job.id).killed_by) == outcome


def test_a_retired_version_listens_and_then_exits_1(runner, github):
    github.set_quirks(version_retires_at={REAL_VERSION: 0})
    job = github.queue_job("acme/app")
    runner.start()
    assert runner.exit_code() == 1
    assert re.search(r"Listening for Jobs.*is deprecated", runner.output(), re.DOTALL)
    assert github.job(job.id).assigned_at is None
