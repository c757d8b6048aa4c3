"""The look that comes before each stop and start."""

import os
import subprocess

import psutil
import pytest

from runyard.host.standing import census
from tests.support.waiting import until


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a process that passes for one of a runner's. The clock brings no second reading of any."""
    monkeypatch.setattr(census, "RECENT", census._RecentCensus())
    for name in ("_SHARED_FOR_S", "_CHECK_EVERY_S", "_REREAD_EVERY_S"):
        monkeypatch.setattr(census, name, 3600)
    started = []

    def start(program, verb):
        command = [f"{tmp_path}/bin/{program}", "-c", "read _", f"{tmp_path}/bin/{program}", verb]
        started.append(subprocess.Popen(command, executable="/bin/sh", stdin=subprocess.PIPE))
        until(psutil.Process(started[-1].pid).cmdline, "the process to have its arguments")
        return started[-1]

    yield start
    for process in started:
        process.communicate()


def look(folder):
    return census.RECENT.presence(str(folder.resolve()), os.geteuid())


def test_a_new_worker_and_the_end_of_a_listener_that_nobody_reaps_show_at_once(start, tmp_path):
    listener = start("Runner.Listener", "run")
    assert (look(tmp_path).listener.pid, look(tmp_path).worker) == (listener.pid, None)
    worker = start("Runner.Worker", "spawnclient")
    assert look(tmp_path).worker.pid == worker.pid
    listener.kill()
    until(lambda: psutil.Process(listener.pid).status() == psutil.STATUS_ZOMBIE, "the listener to end")
    assert look(tmp_path).listener is None


@pytest.mark.usefixtures("start")
def test_a_batch_of_looks_reads_an_old_process_once(tmp_path, monkeypatch):
    read, member = [], census._member
    monkeypatch.setattr(census, "_member", lambda pid: read.append(pid) or member(pid))
    for name in "abc":
        look(tmp_path / name)
    assert read.count(os.getpid()) == 1
