import os
import pwd
import signal
from dataclasses import replace

import pytest

from runyard.core.hosts import JOBLESS, Phase
from runyard.host.ledger import Ledger
from tests.host.rig import SPEC, is_gone, processes_in
from tests.support.waiting import until


def test_a_job_runs_and_leaves_no_keys_root_or_process(rig, real_runner_dir, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ours-alone")
    assert rig.start(real_runner_dir, env={"COLOUR": "teal"}).runner_version == "2.324.0"
    job = rig.hold_job("r1", f"env > {rig.folder}/env")
    listener = rig.listener("r1")
    assert rig.orders["r1"].jit_config not in str([listener.cmdline(), listener.environ()])
    assert {key.stat().st_mode & 0o777 for key in rig.key_files()} == {0o600}
    rig.let_go("r1")

    ended = rig.reaches("r1", Phase.EXITED)
    assert rig.github.finished(job).conclusion == "success"
    assert (ended.job_name, ended.result, ended.problem) == ("test", "succeeded", None)
    assert "COLOUR=teal" in rig.wrote("env")
    assert "ours-alone" not in rig.wrote("env")
    assert not (rig.key_files())
    assert not (rig.root("r1").exists())
    assert not (processes_in(rig.state_dir))
    assert "Job request" in rig.wrote("state/host/logs/r1.log")


def test_a_job_message_shows_before_the_job_is_acquired_and_forbids_a_signal(rig, real_runner_dir):
    rig.start(real_runner_dir)
    rig.launch("r1")
    rig.reaches("r1", Phase.LISTENING)
    rig.github.inject("acquirejob", hang=True)
    job = rig.github.queue_job("acme/app")
    until(lambda: rig.github.calls("acquirejob"), "the listener to ask for the job")

    rig.orders["r1"] = replace(rig.orders["r1"], stop=True)
    (seen,) = rig.send().runners
    assert (seen.phase, seen.signalled_at) == (Phase.ASSIGNED, None)
    assert rig.github.job(job.id).started_at is None


def test_a_worker_keeps_its_slot_after_its_listener_is_killed(rig, real_runner_dir):
    rig.start(real_runner_dir)
    job = rig.hold_job("r1")
    listener = rig.listener("r1")
    listener.kill()
    until(lambda: is_gone(listener.pid), "the listener to end")

    assert rig.send().runners[0].phase is Phase.WORKING
    rig.let_go("r1")
    assert rig.github.finished(job).conclusion == "success"
    rig.reaches("r1", Phase.EXITED)
    assert not rig.key_files()
    assert not Ledger(str(rig.state_dir / "host/ledger"), SPEC.caps).entries()


def test_leftovers_end_wherever_they_hid_and_only_with_their_own_runner(rig, real_runner_dir):
    def leave(name):
        note = f"sh -c 'echo $$ >> {rig.folder}/{name}.pids; exec sleep 100' >/dev/null 2>&1"
        ways = ("", "setsid", "env -i", "env -i setsid")
        return "export RUNNER_TRACKING_ID=\n" + "\n".join(f"({way} {note} &)" for way in ways)

    def pids(name):
        until(
            lambda: (rig.folder / f"{name}.pids").exists() and rig.wrote(f"{name}.pids").count("\n") == 3,
            "pids",
        )
        return map(int, rig.wrote(f"{name}.pids").split())

    rig.start(real_runner_dir)
    for name in ("r1", "r2"):
        rig.hold_job(name, leave(name))
    first, second = list(pids("r1")), list(pids("r2"))
    rig.let_go("r1")
    rig.reaches("r1", Phase.EXITED)
    assert all(map(is_gone, first))
    assert not any(map(is_gone, second))
    rig.let_go("r2")
    rig.reaches("r2", Phase.EXITED)
    assert all(map(is_gone, second))


def test_an_idle_runner_stops_even_if_the_agent_ignores_sigint(rig, real_runner_dir):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        rig.start(real_runner_dir)
        rig.launch("r1")
    finally:
        signal.signal(signal.SIGINT, before)
    rig.reaches("r1", Phase.LISTENING)
    rig.orders["r1"] = replace(rig.orders["r1"], stop=True)
    rig.send()
    until(lambda: rig.github.calls("DELETE"), "the listener to close its session")

    ended = rig.reaches("r1", Phase.EXITED)
    assert ended.signalled_at
    assert ended.problem is None
    assert not rig.key_files()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run jobs as another user")
def test_jobs_run_as_the_job_user_and_neither_their_links_nor_roots_leftovers_do_harm(rig, real_runner_dir):
    nobody = pwd.getpwnam("nobody")
    program = rig.folder / "program"
    program.mkdir()
    (program / "bin").symlink_to(real_runner_dir / "bin")
    rig.state_dir.mkdir(0o711)
    private = rig.folder / "private"
    private.mkdir(0o700)
    (private / "Runner_z.log").write_text("root's alone")
    rig.start(program, run_as="nobody")
    root = rig.root("r1")

    rig.run_job(
        "r1",
        f"""echo $(id -u) $(id -G) $HOME > {rig.folder}/who
        if echo >> {root}/bin/Sdk.pdb; then exit 1; fi
        ln -s {private} {root}/link
        ln -s {private}/Runner_z.log {root}/_diag/""",
    )
    assert rig.wrote("who") == f"{nobody.pw_uid} {nobody.pw_gid} {nobody.pw_dir}"
    assert rig.wrote("private/Runner_z.log") == "root's alone"
    assert "root's alone" not in rig.wrote("state/host/logs/r1.log")
    assert not root.exists()

    work = rig.state_dir / "host/work/acme/app/1"
    assert work.exists()
    rig.hold_job("r2", "mkdir build")
    until(lambda: any(work.glob("*/*/build")), "the job's folder")
    [build] = work.glob("*/*/build")
    os.chown(build, 0, 0)  # as a container's root leaves it
    (build / "link").symlink_to(private)
    (build / "output").touch()
    rig.let_go("r2")
    rig.reaches("r2", Phase.EXITED)
    assert not work.exists()
    assert rig.wrote("private/Runner_z.log") == "root's alone"


def test_a_job_that_forges_and_erases_its_listeners_files_still_counts_as_working(rig, real_runner_dir):
    rig.start(real_runner_dir)
    folder = rig.root("r1").parent
    stamp = "2026-01-01 00:00:00Z"
    lines = f"{stamp}: Job test completed with result: Failed\n{stamp}: Listening for Jobs"
    rig.hold_job("r1", f"echo '{lines}' > {folder}/output.log; : > {folder}/counters/Runner.perf")
    rig.stop()
    rig.start(real_runner_dir)
    (seen,) = rig.send().runners
    assert (seen.phase, seen.result) == (Phase.WORKING, "")
    rig.let_go("r1")
    rig.reaches("r1", Phase.EXITED)
    assert not JOBLESS.intersection(rig.phases("r1"))
