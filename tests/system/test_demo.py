import json
import os
import signal
import subprocess

import pytest

from tests.support.waiting import until
from tests.support.yard import RUNYARD, end_processes_under, processes_under

TRACE = """job_id,run_id,repo,workflow,job,labels,queued_at,started_at,completed_at,conclusion
1,1,Acme/My App,CI,build,gpu,2026-03-14T15:00:00Z,2026-03-14T15:00:05Z,2026-03-14T15:01:00Z,success
2,1,Acme/My App,CI,"$(exit 1)",,2026-03-14T15:01:00Z,2026-03-14T15:01:05Z,2026-03-14T15:02:00Z,failure
3,2,acme/api,CI,never ran,,2026-03-14T15:01:10Z,,2026-03-14T15:01:20Z,cancelled
4,3,acme/api,CI,lint,,2026-03-14T15:01:30Z,2026-03-14T15:01:31Z,2026-03-14T15:01:31Z,success
5,4,acme/api,CI,lint,,2026-03-15T09:00:00Z,2026-03-15T09:00:01Z,2026-03-15T09:00:09Z,success
"""


class Demo:
    def __init__(self, folder):
        self.scratch, self.trace, self._bin = folder / "scratch", folder / "trace.csv", folder / "bin"
        self.scratch.mkdir()
        self._bin.mkdir()
        self.trace.write_text(TRACE)
        self.process = None

    def make_jobs(self, script):
        """A demo's jobs only call `sleep`."""
        (self._bin / "sleep").write_text(f"#!/bin/sh\n{script}\n")
        (self._bin / "sleep").chmod(0o755)

    def start(self, *arguments, stdout=subprocess.PIPE):
        self.process = subprocess.Popen(
            [*RUNYARD, "demo", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(self.scratch), "PATH": f"{self._bin}:{os.environ['PATH']}"},
            start_new_session=True,
        )
        return self

    def end(self, exit_code):
        """Return what it printed, on each stream."""
        out, errors = self.process.communicate(timeout=120)
        assert self.process.returncode == exit_code, errors
        assert "Traceback" not in errors
        assert processes_under(self.scratch) == []
        assert list(self.scratch.iterdir()) == []
        return out, errors


@pytest.fixture
def demo(tmp_path):
    demo = Demo(tmp_path)
    yield demo
    if demo.process:
        demo.process.kill()
        demo.process.wait()
    end_processes_under(demo.scratch)


def test_one_batch_ends_with_a_summary(demo):
    out, errors = demo.start("--once").end(0)

    assert "12 of 12 jobs succeeded" in out
    assert "1 stand-in instance took the overflow; 0 still running" in out
    assert errors == ""


def test_a_day_of_a_trace_plays_on_the_real_runner(demo, real_runner_dir):
    demo.start(
        "--trace",
        demo.trace,
        "--day",
        "2026-03-14",
        "--speed",
        600,
        "--runner-dir",
        real_runner_dir,
        "--json",
    )

    summary = json.loads(demo.end(0)[0])

    assert [summary[key] for key in ("runner", "jobs", "succeeded", "registrations_left")] == [
        "real",
        3,
        3,
        0,
    ]


def test_jobs_that_fail_make_the_demo_fail(demo):
    demo.make_jobs("exit 1")

    summary = json.loads(demo.start("--once", "--json").end(1)[0])

    assert (summary["jobs"], summary["succeeded"]) == (12, 0)
    assert summary["most_at_once"] <= summary["slots"]


def test_ctrl_c_ends_the_endless_demo_and_leaves_nothing(demo):
    demo.start("--json")
    until(lambda: any(each.info["name"] == "sleep" for each in processes_under(demo.scratch)), "a job")

    os.killpg(demo.process.pid, signal.SIGINT)

    assert json.loads(demo.end(0)[0])["registrations_left"] == 0


def test_a_closed_terminal_ends_the_demo_quietly(demo):
    screen, terminal = os.openpty()
    demo.start(stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"Jobs done" not in shown:
        shown += os.read(screen, 4096)

    os.close(screen)
    demo.process.send_signal(signal.SIGHUP)

    assert demo.end(0)[1] == ""


@pytest.mark.parametrize(
    "arguments", [("--day", "2026-01-01"), ("--runner-dir", "/absent")], ids=["day", "runner"]
)
def test_a_wrong_option_is_named_in_one_line(demo, arguments):
    out, errors = demo.start("--trace", demo.trace, *arguments).end(2)

    assert out == ""
    assert len(errors.splitlines()) == 1
    assert arguments[1] in errors
