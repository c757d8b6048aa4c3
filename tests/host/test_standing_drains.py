import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runyard.core.standing import LAPSING, LASTING, Activity, Drain, Errand, Supervisor
from runyard.host.errors import HostError
from runyard.host.standing import supervisors
from runyard.host.standing.operate import operate
from tests.host.rig import processes_in, settings_for
from tests.host.standing_rig import key
from tests.support.waiting import until

THEIRS = "drained\nrequested_at=5\nby=tiers\n"


def is_marked(yard, name, state, owner=None):
    pattern = rf"{state}\nrequested_at=\d{{10}}\n" + (f"by={owner}\n" if owner else "")
    path = yard.home(name) / ".drain"
    until(lambda: path.exists() and re.fullmatch(pattern, path.read_text()), f"{name} to be marked {pattern}")


def watchers(yard):
    return processes_in(yard.state_dir, "watcher")


@pytest.mark.parametrize("supervisor", list(Supervisor))
def test_a_drain_stops_an_idle_runner_and_its_end_brings_it_back(yard, supervisor):
    yard.tending("r", supervisor=supervisor)
    yard.drain("r")
    yard.shows("r", activity=Activity.STOPPED, drain=Drain.DRAINED, drained_by=LAPSING, supervisor=supervisor)
    is_marked(yard, "r", "drained", LAPSING)
    assert not yard.is_online("r")

    job = yard.give_job("r")
    yard.drain()
    yard.finish("r", job)
    yard.shows("r", activity=Activity.IDLE, drain=Drain.NONE, restarts=0, races_lost=0, problem=None)
    assert yard.marker("r") is None
    until(lambda: not watchers(yard), "the watcher to end")


@pytest.mark.parametrize("supervisor", [Supervisor.AGENT, Supervisor.SYSTEMD])
def test_a_busy_runner_is_marked_draining_and_stopped_after_its_job_with_the_owner_kept(
    yard, real_runner_dir, supervisor
):
    yard.tending(
        "r", supervisor=supervisor, program=real_runner_dir if supervisor is Supervisor.AGENT else None
    )
    job = yard.occupy("r")
    yard.drain("r")
    yard.shows("r", activity=Activity.BUSY, drain=Drain.DRAINING, job_name="test")
    is_marked(yard, "r", "draining", LAPSING)
    yard.settles()
    yard.finish("r", job)
    is_marked(yard, "r", "drained", LAPSING)
    yard.shows("r", activity=Activity.STOPPED, races_lost=0)
    assert not yard.pid("r")


@pytest.mark.parametrize("env", ["", "RUNNER_PERFLOG={home}/_diag/runyard"])
def test_a_job_message_keeps_a_runner_from_being_stopped_before_there_is_a_worker(yard, real_runner_dir, env):
    home = yard.install("r", program=real_runner_dir)
    (home / ".env").write_text(env.format(home=home))
    yard.take_in("r")
    yard.start(yard.program)
    yard.shows("r", activity=Activity.IDLE)
    listener = yard.pid("r")
    yard.github.inject("acquirejob", hang=True)
    yard.give_job("r")
    until(lambda: yard.github.calls("acquirejob"), "the listener to ask for the job")
    yard.drain("r")
    yard.shows("r", activity=Activity.BUSY, drain=Drain.DRAINING)
    yard.settles()
    assert (yard.pid("r"), yard.pid("r", "Runner.Worker")) == (listener, None)


def test_a_stop_that_meets_a_job_is_counted_and_a_slow_one_delays_nothing(yard):
    yard.tending("r", supervisor=Supervisor.SYSTEMD)
    (yard.services / "hangs").touch()
    yard.drain("r")
    until(lambda: any(" stop " in call for call in yard.calls()), "the stop to begin")
    yard.occupy("r")
    yard.shows("r", activity=Activity.BUSY)
    (yard.services / "hangs").unlink()
    yard.let_go("r")  # or it would be given 7.5 s to obey the signal
    yard.shows("r", races_lost=1)


def test_an_operators_drain_and_another_programs_are_never_lifted_or_overwritten(yard):
    yard.tending("operator", "other", autonomy_s=0.01)
    assert not yard.ask(Errand.DRAIN, "operator").error
    (yard.home("other") / ".drain").write_text(THEIRS)
    is_marked(yard, "operator", "drained")
    yard.shows("other", drain=Drain.DRAINED, drained_by="tiers")
    yard.drain("operator", "other")
    yard.settles()
    yard.drain()
    yard.settles()
    yard.agent.hear(False)
    yard.shows("operator", activity=Activity.STOPPED, drained_by="")
    yard.stop()
    is_marked(yard, "operator", "drained")
    assert (yard.home("other") / ".drain").read_text() == THEIRS
    assert not watchers(yard)


def test_an_operator_who_drains_a_runner_that_we_drained_takes_it_over(yard):
    yard.tending("r")
    yard.drain("r")
    is_marked(yard, "r", "drained", LAPSING)
    yard.ask(Errand.DRAIN, "r")
    yard.drain()
    yard.settles()
    is_marked(yard, "r", "drained")
    assert not yard.ask(Errand.RESUME, "r").error
    yard.shows("r", activity=Activity.IDLE, drain=Drain.NONE)


def test_a_marker_written_or_deleted_by_hand_is_honoured(yard):
    yard.tending("written", "deleted")
    yard.drain("deleted")
    is_marked(yard, "deleted", "drained", LAPSING)
    yard.settles()
    (yard.home("written") / ".drain").write_text("draining\nrequested_at=1700000000\n")
    (yard.home("deleted") / ".drain").unlink()
    is_marked(yard, "written", "drained")
    yard.shows("deleted", activity=Activity.IDLE)
    yard.settles()
    assert (yard.pid("written"), yard.marker("deleted")) == (None, None)


def test_a_drained_service_that_a_reboot_started_is_stopped_again(yard):
    yard.tending("r", supervisor=Supervisor.SYSTEMD)
    yard.drain("r", owner=LASTING)
    is_marked(yard, "r", "drained", LASTING)
    yard.stop()
    yard.boot("r")
    yard.comes_online("r")
    yard.start(yard.program)
    yard.shows("r", activity=Activity.STOPPED, drained_by=LASTING)
    assert not yard.is_online("r")


def test_the_controllers_silence_resumes_what_it_drained_until_it_is_back(yard):
    yard.tending("lapsing", "lasting", autonomy_s=0.3)
    yard.order(drains={key("lapsing"): LAPSING, key("lasting"): LASTING})
    is_marked(yard, "lapsing", "drained", LAPSING)
    yard.agent.hear(False)
    yard.shows("lapsing", activity=Activity.IDLE, drain=Drain.NONE)
    is_marked(yard, "lasting", "drained", LASTING)
    yard.agent.hear(True)
    is_marked(yard, "lapsing", "drained", LAPSING)


def test_drains_lapse_when_the_agent_is_killed_with_its_controller(yard):
    for name in ("lapsing", "operator"):
        yard.adopted(name)
    (yard.home("operator") / ".drain").touch()
    script = "import sys; from tests.host.standing_rig import serve_drain; serve_drain(*sys.argv[1:])"
    command = [sys.executable, "-c", script, yard.state_dir, yard.program, "lapsing"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as agent:
        try:
            is_marked(yard, "lapsing", "drained", LAPSING)
            yard.comes_offline("operator")
        finally:
            agent.kill()
    yard.finish("lapsing", yard.occupy("lapsing", 'test "$COLOUR" = teal'))
    assert (yard.marker("lapsing"), yard.pid("operator")) == (None, None)
    until(lambda: not watchers(yard), "the watcher to end")


def test_a_new_agent_dismisses_the_last_ones_watcher(yard):
    yard.tending("r")
    yard.drain("r")
    is_marked(yard, "r", "drained", LAPSING)
    (first,) = watchers(yard)
    yard.stop()
    yard.start(yard.program)
    until(lambda: [each.pid == first.pid for each in watchers(yard)] == [False], "one new watcher")
    is_marked(yard, "r", "drained", LAPSING)


def test_a_plain_user_stops_a_unit_through_sudo_or_is_told_the_sudoers_line(yard, monkeypatch):
    monkeypatch.setattr(supervisors, "is_root", lambda: False)
    monkeypatch.setattr("runyard.host.standing.chores.RETRY_AFTER_S", 0.1)
    yard.tending("r", supervisor=Supervisor.SYSTEMD)
    (yard.services / "sudo-refuses").touch()
    yard.drain("r")
    problem = until(lambda: yard.shown("r").problem, "a problem")
    assert f"NOPASSWD: {yard.services}/bin/systemctl stop actions.runner.acme-app.r.service" in problem.detail
    yard.shows("r", activity=Activity.IDLE, drain=Drain.DRAINING)
    (yard.services / "sudo-refuses").unlink()
    yard.shows("r", drain=Drain.DRAINED, problem=None)


def test_with_no_agent_an_operators_drain_waits_for_the_job(yard):
    home, settings = yard.adopted("r"), settings_for(None)
    job = yard.occupy("r")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(operate, yard.state_dir, settings, "R", Errand.DRAIN)
        is_marked(yard, "r", "draining")
        yard.finish("r", job)
        draining.result()
    is_marked(yard, "r", "drained")
    assert not yard.pid("r")
    for called in ("acme/app:r", str(home)):
        operate(yard.state_dir, settings, called, Errand.RESUME)
    yard.comes_online("r")
    with pytest.raises(HostError, match="nobody"):
        operate(yard.state_dir, settings, "nobody", Errand.DRAIN)
    assert not os.path.exists(yard.home("r") / ".drain")
