"""Six of GitHub's own runners on a host with two slots, and no daemon."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from runyard.config.load import load_settings
from runyard.core.standing import Verdict
from runyard.host.hook.rollout import Request, roll_out
from runyard.host.hook.stubs import STAGES
from runyard.host.identity import pid_of
from runyard.sandbox.model import JobSpec
from tests.host.rig import processes_in
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until

SLOW_S = 120


class Fleet:
    def __init__(self, host, github, source):
        self.host, self.github, self._source = host, github, source
        self.listeners = []

    def add(self, name, env="", hooked=True):
        folder, source = self.host.root / name, self._source
        linkable = (
            source.stat().st_dev == self.host.root.stat().st_dev and source.stat().st_uid == os.getuid()
        )
        shutil.copytree(source / "bin", folder / "bin", copy_function=os.link if linkable else shutil.copy)
        (folder / "externals").symlink_to(source / "externals")
        (folder / ".env").write_bytes(env.encode())
        self.github.register_standing(folder, "acme/app", name, ("self-hosted", name))
        if hooked:
            self.host.site.install(folder)
        listener = subprocess.Popen(
            [folder / "bin/Runner.Listener", "run"],
            env={"PATH": os.environ["PATH"], "HOME": str(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.listeners.append(listener)

    def give_job(self, name, **choices):
        """It runs until `finish`."""
        for mark in ("running", "go"):
            (self.host.root / name / mark).unlink(missing_ok=True)
        script = "exec >/dev/null 2>&1; touch ~/running; until [ -e ~/go ]; do sleep 0.1; done"
        spec = JobSpec("build", labels=("self-hosted", name), steps=(script,), **choices)
        return self.github.queue_run("acme/app", [spec]).jobs[0]

    def finish(self, name):
        (self.host.root / name / "go").touch()

    def has_run(self):
        return {mark.parent.name for mark in self.host.root.glob("*/running")}

    def await_run(self, names):
        until(lambda: self.has_run() >= set(names), f"{names} to run", SLOW_S)
        assert self.has_run() == set(names)

    def ended(self, job):
        return self.github.finished(job, SLOW_S).conclusion


@pytest.fixture
def fleet(host, real_runner_dir):
    with running_sandbox("acme/app") as github:
        fleet = Fleet(host, github, real_runner_dir)
        yield fleet
        for process in processes_in(host.root):  # a restart leaves some that are not our children
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for listener in fleet.listeners:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(listener.pid, signal.SIGKILL)
            listener.wait()


def test_six_runners_run_two_at_a_time_in_arrival_order_and_all_at_once_in_observe(fleet, host):
    host.configure(slots=2)
    names = [f"r{number}" for number in range(6)]
    for name in names:
        fleet.add(name)
    jobs = {name: fleet.give_job(name) for name in names}
    until(lambda: len(host.entries()) == 6, "six hooks to arrive", SLOW_S)
    order = [name for name, _ in host.entries()]
    first, killed, third, cancelled, fifth, sixth = order
    assert [admitted for _, admitted in host.entries()] == [True] * 2 + [False] * 4
    fleet.await_run([first, killed])

    fleet.github.cancel(jobs[cancelled].run_id)
    assert fleet.ended(jobs[cancelled]) == "cancelled"
    psutil.Process(pid_of(host.ledger.entries()[1].owners[0])).kill()
    fleet.await_run([first, killed, third])
    fleet.finish(first)
    fleet.await_run([first, killed, third, fifth])
    fleet.finish(fifth)
    fleet.await_run([first, killed, third, fifth, sixth])
    for name in names:
        fleet.finish(name)
    assert [fleet.ended(jobs[name]) for name in (first, third, fifth, sixth)] == ["success"] * 4
    assert "[host-saturation]" in fleet.github.job_log(jobs[sixth].id)
    assert [(runner, verdict) for runner, verdict, _ in host.decisions()][2:] == [
        (cancelled, Verdict.CANCELLED),
        *((name, Verdict.ADMITTED) for name in (third, fifth, sixth)),
    ]

    until(lambda: not host.entries(), "every Worker to end", SLOW_S)
    host.site.forget(each.id for each in host.site.admissions())
    host.configure(slots=2, mode="observe")
    for name in names:
        fleet.give_job(name)
    fleet.await_run(names)
    verdicts = sorted(verdict for _, verdict, _ in host.decisions())
    assert verdicts == [Verdict.ADMITTED] * 2 + [Verdict.WOULD_HOLD] * 4


def test_a_held_job_that_times_out_stops_waiting(fleet, host):
    host.configure()
    host.job("holder").started()
    fleet.add("late")
    fleet.ended(fleet.give_job("late", timeout_s=6))
    assert [verdict for _, verdict, _ in host.decisions()] == [Verdict.ADMITTED, Verdict.CANCELLED]
    assert fleet.has_run() == set()


def test_the_runner_reads_the_edited_env_and_obeys_the_earlier_hooks(fleet, host):
    host.configure()
    gate, last = host.root / "gate.sh", host.root / "last.sh"
    gate.write_text("false | true\ntest -e ~/open")
    last.write_text("touch ~/completed")
    fleet.add("a", f"\ufeff{STAGES['started']}={gate}\r\n{STAGES['completed']}={last}")
    assert fleet.ended(fleet.give_job("a")) == "failure"
    assert (fleet.has_run(), (host.root / "a/completed").exists()) == (set(), True)
    assert "MessageReceived_" in (host.root / "a/_diag/runyard/Runner.perf").read_text()

    (host.root / "a/open").touch()
    shutil.rmtree(host.state_dir)
    job = fleet.give_job("a")
    fleet.finish("a")
    assert fleet.ended(job) == "success"


def test_restart_touches_only_idle_runners_and_a_busy_one_gets_the_hook_at_its_next_start(fleet, host):
    host.write_config(slots=2)
    for name in ("busy", "idle"):
        fleet.add(name, hooked=False)
    running = fleet.give_job("busy")
    fleet.await_run(["busy"])
    until(lambda: all(runner.online for runner in fleet.github.runners()), "both to be online", SLOW_S)
    request = Request(apply=True, restart=True, remove=False, replace=False)
    outcomes = roll_out(load_settings(host.config), [host.root / "busy", host.root / "idle"], request)
    assert [outcome.error for outcome in outcomes] == ["", ""]
    assert [listener.poll() is None for listener in fleet.listeners] == [True, False]
    fleet.give_job("idle")
    fleet.await_run(["busy", "idle"])
    assert host.entries() == [("idle", True)]
    fleet.finish("busy")
    assert (fleet.ended(running), host.site.is_installed(host.root / "busy")) == ("success", True)
