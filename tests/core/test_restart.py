from dataclasses import replace

import pytest

from runyard.core.calls import Deregister, Register
from runyard.core.hosts import Lane
from runyard.core.journal import Stage
from runyard.core.reasons import Reason
from runyard.replay.clock import Delays
from tests.support.fleet import LIB, Scene, host


def test_a_running_job_goes_on_and_keeps_its_slot():
    scene = Scene()
    first = scene.running(duration_s=100)
    scene.restart(after_s=10)
    second = scene.push()
    scene.run_for(10)
    assert scene.why(second).reason is Reason.HOST_SATURATION
    scene.finish(first, second)
    assert (len(scene.calls(Register)), scene.calls(Deregister)) == (2, [])
    scene.settle()


def test_a_running_job_is_timed_from_its_start_and_not_from_the_restart():
    scene = Scene()
    job = scene.running()
    scene.restart(after_s=100)
    scene.run_for(30)
    assert scene.fleet.runners[job.runner.name].took_job_at == pytest.approx(job.started_at, abs=1)


def test_a_job_that_was_queued_meanwhile_is_found_without_its_webhook():
    scene = Scene()
    scene.controller.crash()
    job = scene.push()
    scene.restart(after_s=30)
    scene.finish(job, within_s=60)


def test_a_lane_stays_taken_when_github_answers_before_the_host_reports():
    laned = host(slots=2, labels=["ios"], lanes=(Lane("simulator", 1, frozenset({"ios"})),))
    scene = Scene(laned, delays=Delays(link_s=1))
    scene.running(labels=["ios"])
    scene.restart()
    scene.run_for(10)
    assert scene.why(scene.push(labels=["ios"])).reason is Reason.LANE_FULL


@pytest.mark.parametrize("acted", [False, True], ids=["stored", "in flight"])
@pytest.mark.parametrize("stage", list(Stage))
def test_a_crash_at_any_stage_leaves_nothing_behind(stage, acted):
    scene = Scene()
    crashes = []

    def crash(_fleet, _facts, outcome):
        if not crashes and any(each and each.stage is stage for each in outcome.changes.intents.values()):
            crashes.append(stage)
            scene.clock.after(0.2, scene.start)
            if acted:
                scene.clock.after(0.1, scene.controller.crash)
            else:
                scene.controller.crash()

    scene.controller.observers.append(crash)
    scene.idle_runner()
    scene.settle()
    scene.idle_runner().crash()
    scene.settle()
    scene.quirks.register_fails_but_creates = 1
    job = scene.push(LIB)
    scene.run_for(5)
    scene.quirks.register_fails_but_creates = 0
    scene.finish(job)
    scene.settle()
    assert crashes == [stage]


def test_runners_that_the_journal_lacks_are_adopted_and_counted():
    scene = Scene()
    job = scene.running(duration_s=60)
    scene.controller.observers.clear()
    scene.controller.journal.intents.clear()
    scene.restart()
    scene.run_for(5)
    assert scene.fleet.runners[job.runner.name].reason is Reason.ADOPTED
    assert scene.why(scene.push()).reason is Reason.HOST_SATURATION
    scene.settle()


def test_a_host_that_comes_back_under_a_new_name_keeps_its_runner_and_leaves_no_old_name():
    scene = Scene(policy={"tier_order": ()})
    job = scene.running(duration_s=60)
    scene.controller.observers.clear()
    scene.controller.crash()
    scene.host.spec = replace(scene.host.spec, name="renamed")
    scene.hosts["renamed"] = scene.hosts.pop("one")
    scene.start()
    scene.run_for(5)
    assert {name: host.jobs for name, host in scene.fleet.hosts.items()} == {"renamed": 1}
    scene.finish(job)
    scene.settle()


def test_a_restarted_agent_is_given_its_orders_again():
    scene = Scene()
    job = scene.push()
    scene.until(lambda: scene.calls(Register))
    scene.host.link.cut()
    scene.run_for(1)
    scene.host.stop_agent()
    scene.host.start_agent()
    scene.host.link.mend()
    scene.connect()
    scene.finish(job)
    assert len(scene.calls(Register)) == 1
