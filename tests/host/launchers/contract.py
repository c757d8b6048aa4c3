"""What every launcher promises. A site is somewhere that runners run; see `Site`."""

from contextlib import closing
from dataclasses import replace

import pytest

from runyard.core.hosts import Phase, RunnerOrder
from runyard.core.reasons import Reason
from runyard.host.account import job_account
from runyard.host.launcher import Launch
from runyard.host.launchers import launcher_for
from runyard.host.layout import Layout, make_folder
from tests.host.rig import SPEC, settings_for
from tests.support.waiting import until


class Site:
    """`settings` are the keywords of `HostSettings` that choose it. Its jobs must see the rig's folder."""

    def __init__(self, rig, runner_dir, **settings):
        self.rig, self.github, self.runner_dir, self.settings = rig, rig.github, runner_dir, settings

    def remains(self):
        """Whatever exists of any runner."""
        raise NotImplementedError

    def start_agent(self, **changes):
        self.rig.stop()
        self.rig.start(self.runner_dir, **{"env": {"GREETING": "it's $HOME"}, **self.settings, **changes})

    def await_ready(self):
        until(lambda: not self.rig.reports[-1].not_ready, "the host to be ready")

    def launcher(self, name):
        settings = settings_for(self.runner_dir, spec=replace(SPEC, name=name), **self.settings)
        account = job_account(settings.run_as)
        layout = Layout(self.rig.folder / name, account)
        make_folder(layout.runner(name))
        launcher = launcher_for(settings, layout, account, lambda: None)
        launcher.open()
        return closing(launcher)

    def ask_to_stop(self, name):
        self.rig.orders[name] = replace(self.rig.orders[name], stop=True, jit_config="")
        self.rig.send()

    def await_nothing_left(self):
        until(lambda: not self.remains(), "all that was made to be removed")


def phase_in(report, name):
    return next(runner.phase for runner in report.runners if runner.name == name)


def nothing_runs_before_release_and_cleaning_can_be_repeated(site):
    with site.launcher("held") as launcher:
        with pytest.raises(ValueError, match="JIT config"):
            launcher.create(Launch(RunnerOrder("held", "acme/app", 1, frozenset(), "junk"), site.runner_dir))
        instance = launcher.create(Launch(site.rig.register("held"), site.runner_dir))
        del site.rig.orders["held"]
        site.start_agent()  # which takes long enough for a runner to come online
        launcher.refresh()
        assert not instance.look(thorough=True).listened
        assert not site.github.calls("/session")
        for each in (instance, instance, launcher.find("held", "")):
            each.clean()
    site.await_nothing_left()


def a_job_is_seen_at_once_and_outlives_a_stop_order_and_its_agent(site):
    rig = site.rig
    site.await_ready()
    rig.launch("One_1")
    rig.reaches("One_1", Phase.LISTENING)
    job = rig.queue_held_job("One_1", f'echo "$GREETING" >{rig.folder}/greeting')
    site.github.started(job)
    assert phase_in(rig.send(), "One_1") in (Phase.ASSIGNED, Phase.WORKING, Phase.UNKNOWN)
    rig.has_begun("One_1")
    assert rig.wrote("greeting") == "it's $HOME"

    site.ask_to_stop("One_1")
    site.start_agent()
    assert phase_in(rig.send(), "One_1") in (Phase.WORKING, Phase.UNKNOWN)
    assert rig.reaches("One_1", Phase.WORKING).job_name == "test"
    rig.let_go("One_1")
    assert site.github.finished(job).conclusion == "success"
    ended = rig.reaches("One_1", Phase.EXITED)
    assert (ended.result, ended.problem, ended.signalled_at) == ("succeeded", None, None)
    assert "Listening for Jobs" in (rig.state_dir / "host/logs/One_1.log").read_text()
    site.await_nothing_left()


def an_idle_runner_ends_on_a_signal_and_another_agents_is_left_alone(site):
    with site.launcher("other") as launcher:
        theirs = launcher.create(Launch(site.rig.register("other"), site.runner_dir))
        del site.rig.orders["other"]
        theirs.release()
        site.rig.launch("idle")
        site.rig.reaches("idle", Phase.LISTENING)
        until(lambda: theirs.look(thorough=False).listened, "the other runner to listen")
        sessions = len(site.github.calls("/session"))
        site.ask_to_stop("idle")
        assert site.rig.reaches("idle", Phase.EXITED).problem is None
        assert len(site.github.calls("/session")) == sessions + 1  # it logged out, so it was not killed
        assert not site.rig.phases("other")
        assert theirs.look(thorough=True).listener
        theirs.signal(kill=True)
        until(lambda: not theirs.look(thorough=True).listener, "the other runner to be killed")
        theirs.clean()
        theirs.clean()
    site.await_nothing_left()


def a_runner_that_cannot_log_in_says_why(site):
    order = site.rig.register("deleted")
    site.github.rest.delete(f"/repos/acme/app/actions/runners/{order.github_id}").raise_for_status()
    site.rig.send()
    problem = site.rig.reaches("deleted", Phase.EXITED).problem
    assert problem.reason is Reason.LAUNCH_FAILED
    assert "has been deleted" in problem.detail
    site.await_nothing_left()


def a_job_outlives_its_listener(site):
    rig = site.rig
    rig.hold_job("orphan", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat 2>/dev/null || ps -o ppid= $PPID)")
    assert phase_in(rig.send(), "orphan") is Phase.WORKING
    rig.let_go("orphan")
    rig.reaches("orphan", Phase.EXITED)
    assert site.github.jobs()[-1].conclusion == "success"
    site.await_nothing_left()


def check_contract(site):
    nothing_runs_before_release_and_cleaning_can_be_repeated(site)
    a_job_is_seen_at_once_and_outlives_a_stop_order_and_its_agent(site)
    an_idle_runner_ends_on_a_signal_and_another_agents_is_left_alone(site)
    a_runner_that_cannot_log_in_says_why(site)
    a_job_outlives_its_listener(site)


def lost_records_are_rebuilt_and_orphans_swept(site):
    """For launchers whose runners carry labels."""
    rig = site.rig
    done, running = rig.hold_job("done"), rig.hold_job("running")
    rig.stop()
    rig.let_go("done")
    site.github.finished(done)
    for record in rig.state_dir.glob("host/runners/*/record.json"):
        record.unlink()
    rig.orders.clear()
    site.start_agent()
    assert rig.reaches("running", Phase.WORKING).scope == "acme/app"
    assert rig.reaches("done", Phase.EXITED).result == "succeeded"
    rig.let_go("running")
    assert site.github.finished(running).conclusion == "success"
    site.await_nothing_left()


def an_outage_is_unknown_and_ends_no_job(site, outage, reason):
    """For launchers that ask a server, which is out of reach within `outage`."""
    rig = site.rig
    job = rig.hold_job("busy")
    rig.launch("waiting")
    rig.reaches("waiting", Phase.LISTENING)
    with outage:
        assert phase_in(rig.send(), "waiting") is Phase.UNKNOWN
        rig.reaches("busy", Phase.UNKNOWN)
        assert rig.reports[-1].not_ready.reason is reason
        rig.launch("refused")
        assert rig.reaches("refused", Phase.EXITED).problem.reason is reason
    rig.reaches("waiting", Phase.LISTENING)
    assert not {Phase.DOWN, Phase.EXITED} & {*rig.phases("busy"), *rig.phases("waiting")}
    site.ask_to_stop("waiting")
    rig.let_go("busy")
    assert site.github.finished(job).conclusion == "success"
    site.await_nothing_left()
