"""What the agent sees of standing runners, how it counts their jobs, and how it keeps them alive."""

import os
import pwd
import shutil
import signal
import time
from dataclasses import replace

import psutil
import pytest

from runyard.config.settings import AdmissionSettings
from runyard.core import tending
from runyard.core.hosts import Phase
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.core.standing import Activity, Errand, Supervisor, Verdict
from runyard.host.account import job_account
from runyard.host.errors import HostError
from runyard.host.hook.site import HookSite
from runyard.host.standing.restart import restart_if_idle
from runyard.host.standing.sight import Sight
from tests.host.rig import OURSELVES, SPEC, is_gone, settings_for
from tests.host.standing_rig import adopt, key
from tests.support.waiting import until

ONE_SLOT = replace(SPEC, slots=1)
ENFORCE = AdmissionSettings(Mode.ENFORCE)


@pytest.fixture
def impatient(monkeypatch):
    for name in ("DEAD_AFTER_S", "UNATTENDED_DEAD_AFTER_S", "FIRST_BACK_OFF_S"):
        monkeypatch.setattr(tending, name, 0.2)


def install_hooks(yard, name):
    HookSite(yard.state_dir, job_account(OURSELVES)).install(yard.home(name))


def counts(yard, *lanes):
    until(lambda: yard.reports[-1].other_slots == tuple(map(frozenset, lanes)), f"other slots of {lanes}")


@pytest.mark.parametrize("supervisor", list(Supervisor))
def test_a_dead_service_is_reported_and_restarted(yard, impatient, supervisor):
    yard.tending("r", supervisor=supervisor)
    os.kill(yard.pid("r"), signal.SIGINT)
    yard.shows("r", activity=Activity.IDLE, restarts=1)
    assert Activity.DEAD in [report.standing[0].activity for report in yard.reports]
    yard.finish("r", yard.occupy("r"))


def test_a_service_that_restarts_its_own_listener_is_left_to_it(yard):
    yard.tending("r", supervisor=Supervisor.SYSTEMD)
    first, calls = yard.pid("r"), yard.calls()
    os.kill(first, signal.SIGTERM)
    until(lambda: yard.pid("r") not in (first, None), "the service to start a listener")
    yard.shows("r", activity=Activity.IDLE, restarts=0)
    assert yard.calls() == calls


def test_a_runner_is_not_restarted_while_its_orphaned_worker_lives(yard, impatient):
    yard.tending("r")
    job, listener = yard.occupy("r"), yard.pid("r")
    os.kill(listener, signal.SIGKILL)
    until(lambda: is_gone(listener), "the listener to end")
    yard.outlast(1.0)
    yard.shows("r", activity=Activity.BUSY, restarts=0)
    counts(yard, ())
    yard.finish("r", job)
    yard.shows("r", restarts=1)


def test_a_busy_runner_that_was_moved_behind_a_link_is_not_taken_for_dead(yard, impatient):
    home = yard.adopted("r", Supervisor.SYSTEMD)
    job, calls = yard.occupy("r"), yard.calls()
    home.symlink_to(home.rename(yard.home("moved")))
    yard.start(yard.program)
    yard.outlast(0.5)
    assert f"adopt {home.resolve()}" in yard.shows("r", activity=Activity.UNKNOWN).problem.detail
    adopt(yard.state_dir, home)
    yard.shows("r", activity=Activity.BUSY, folder=str(home.resolve()))
    yard.finish("r", job)
    assert yard.calls() == calls


@pytest.mark.parametrize("supervisor", [Supervisor.SYSTEMD, Supervisor.LAUNCHD])
def test_a_copy_that_names_the_originals_service_never_stops_it(yard, supervisor):
    original, copy = yard.adopted("original", supervisor), yard.adopted("copy")
    shutil.copy(original / ".service", copy)
    job = yard.occupy("original")
    with pytest.raises(HostError, match=f"{copy}/.service"):
        restart_if_idle(copy)
    yard.finish("original", job)


def test_counters_are_read_from_their_start_after_the_long_file_is_deleted(yard):
    home = yard.install("r")
    (home / ".env").write_text(f"RUNNER_PERFLOG={home}/_diag/runyard")
    yard.take_in("r")
    counters, sight = home / "_diag/runyard/Runner.perf", Sight(home, os.getuid())
    until(lambda: sight.look_afresh() is Activity.IDLE, "the runner to be idle")
    counters.write_text(time.strftime("MessageReceived_RunnerJobRequest:%FT%TZ\n", time.gmtime()))
    assert sight.look_afresh() is Activity.BUSY


def test_a_runner_that_cannot_start_says_why(yard, impatient):
    yard.tending("r")
    (yard.home("r") / ".runner").unlink()
    os.kill(yard.pid("r"), signal.SIGINT)
    problem = until(lambda: yard.shown("r").problem, "a problem")
    assert (problem.reason, yard.shown("r").activity) == (Reason.DEAD_SERVICE, Activity.DEAD)
    assert ".runner" in problem.detail


def test_a_runner_adopted_while_stopped_is_left_alone_until_it_has_run_or_is_resumed(yard, impatient):
    for name in ("booted", "resumed"):
        adopt(yard.state_dir, yard.install(name, Supervisor.SYSTEMD))
    yard.start(yard.program)
    yard.outlast(1.0)
    assert ({runner.activity for runner in yard.reports[-1].standing}, yard.calls()) == ({Activity.DEAD}, [])

    assert not yard.ask(Errand.RESUME, "resumed").error
    yard.shows("resumed", activity=Activity.IDLE)
    yard.boot("booted")
    yard.shows("booted", activity=Activity.IDLE)
    yard.stop()
    os.kill(yard.pid("booted"), signal.SIGINT)
    yard.start(yard.program)
    yard.shows("booted", activity=Activity.IDLE, restarts=1)


def test_our_own_supervision_carries_a_runner_through_a_self_update_with_its_path(yard):
    home = yard.install("r")
    (home / ".path").write_text(f"/opt/tools:{os.defpath}\n")
    shutil.copytree(home / "bin", home / "bin.2")
    update = "mv bin bin.1 && ln -s $PWD/bin.2 bin && touch update.finished"
    (home / "bin/Runner.Listener").write_text(f"#!/bin/sh\n({update}) &\nexit 3\n")
    adopt(yard.state_dir, home)
    yard.start(yard.program, env={"COLOUR": "teal"})
    assert not yard.ask(Errand.RESUME, "r").error
    yard.shows("r", activity=Activity.IDLE, restarts=0)

    job = yard.occupy("r", f'echo "$PATH $COLOUR" > {yard.folder}/seen')
    yard.stop()
    yard.start(yard.program)
    yard.shows("r", activity=Activity.BUSY, job_name="test")
    yard.finish("r", job)
    assert yard.wrote("seen") == f"/opt/tools:{os.defpath} teal"
    assert not (home / "update.finished").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run jobs as another user")
def test_root_starts_a_runner_as_the_user_who_owns_it(yard, real_runner_dir):
    home, nobody = yard.install("r", program=real_runner_dir), pwd.getpwnam("nobody")
    for path in (home, *home.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    adopt(yard.state_dir, home)
    yard.start(yard.program)
    yard.ask(Errand.RESUME, "r")
    yard.shows("r", activity=Activity.IDLE)
    assert psutil.Process(yard.pid("r")).username() == "nobody"


def test_a_runner_whose_processes_cannot_be_read_is_unknown_and_not_stopped(yard, monkeypatch):
    yard.adopted("r")
    listener, read = yard.pid("r"), psutil.Process.cmdline

    def refuse(process):
        if process.pid == listener:
            raise psutil.AccessDenied(listener)
        return read(process)

    monkeypatch.setattr(psutil.Process, "cmdline", refuse)
    yard.start(yard.program)
    yard.drain("r")
    yard.settles()
    yard.shows("r", activity=Activity.UNKNOWN)
    assert not is_gone(listener)


def test_a_job_with_no_hook_takes_a_slot_and_its_lanes_from_single_use_runners(yard):
    yard.tending("r", spec=replace(SPEC, lanes=(replace(SPEC.lanes[0], labels=frozenset({"ios"})),)))
    yard.order(labels={key("r"): frozenset({"ios"})})
    job = yard.occupy("r")
    counts(yard, {"ios"})
    (refused,) = yard.launch("too-many", lanes=["ios"]).runners
    assert refused.problem.reason is Reason.LEDGER_REFUSED
    yard.launch("fits")
    yard.reaches("fits", Phase.LISTENING)
    yard.finish("r", job)
    counts(yard)
    assert max(len(report.other_slots) for report in yard.reports) == 1
    assert not (yard.state_dir / "host/hook/variables.sh").exists()


def test_a_hook_waits_for_a_job_that_has_none_and_each_job_counts_once(yard):
    yard.tending("plain", "hooked", spec=ONE_SLOT, admission=ENFORCE)
    install_hooks(yard, "hooked")
    yard.outlast(2.1)
    assert not yard.shown("hooked").hooked
    assert restart_if_idle(yard.home("hooked")) == "restarted"
    yard.shows("hooked", activity=Activity.IDLE, hooked=True)

    first = yard.occupy("plain")
    yard.shows("plain", activity=Activity.BUSY, hooked=False)
    yard.settles()
    second = yard.give_job("hooked")
    yard.shows("hooked", activity=Activity.HELD)
    counts(yard, (), ())
    yard.finish("plain", first)
    yard.has_begun("hooked")
    counts(yard, ())
    yard.finish("hooked", second)
    assert max(len(report.other_slots) for report in yard.reports) == 2

    (admission,) = until(lambda: yard.reports[-1].admissions, "the hook's decision")
    assert (admission.verdict, admission.held_for) == (Verdict.ADMITTED, Reason.HOST_SATURATION)
    assert yard.order(stored=frozenset({admission.id})).admissions == ()


@pytest.mark.parametrize("why", ["admission-off", "hook-damaged"])
def test_a_hook_waits_for_a_job_whose_own_hook_entered_nothing(yard, why):
    for name in ("first", "second"):
        yard.install(name)
        install_hooks(yard, name)
        yard.take_in(name)
    yard.start(yard.program, spec=ONE_SLOT, admission=ENFORCE)
    yard.shows("first", activity=Activity.IDLE, hooked=True)
    # Behind the agent's back, so that it expects this hook to ask for a slot.
    variables = yard.state_dir / "host/hook/variables.sh"
    sound = variables.read_text()
    variables.write_text(f"{sound}mode=off\n" if why == "admission-off" else "")
    first = yard.occupy("first")
    variables.write_text(sound)
    yard.settles()

    second = yard.give_job("second")
    yard.shows("second", activity=Activity.HELD)
    counts(yard, (), ())
    yard.finish("first", first)
    yard.finish("second", second)


def test_new_settings_take_effect_at_once_and_end_no_job(yard):
    yard.tending("r", spec=ONE_SLOT)
    job = yard.occupy("r")
    yard.agent.apply(settings_for(yard.program, admission=ENFORCE))
    yard.agent.set_off_hours(True)
    report = yard.launch("second")
    assert (report.spec.slots, report.admission_mode, report.off_hours) == (2, Mode.ENFORCE, True)
    yard.reaches("second", Phase.LISTENING)
    yard.agent.apply(settings_for(yard.program, spec=replace(SPEC, slots=0)))
    yard.settles()
    yard.finish("r", job)
