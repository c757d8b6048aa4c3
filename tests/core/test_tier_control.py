"""Whose drain it is, the modes, and what happens when the controller goes."""

import pytest

from runyard.core.reasons import Reason
from runyard.core.rules import Mode, Tiers
from runyard.core.standing import LAPSING
from runyard.insight.glance import glance
from runyard.insight.state import fleet_state
from tests.support.fleet import LIB, Installed, at_rest, tiered

PAIR = (Installed("p"), Installed("s", "two"))
BUSY = Installed("busy", scope=LIB)


def test_our_drain_names_its_owner_and_keeps_it_once_the_runner_has_stopped():
    assert at_rest(*PAIR).runners["s"].marker.owner == LAPSING


@pytest.mark.parametrize("name", ["p", "s"])
def test_an_operators_drain_is_never_lifted_even_if_it_took_over_ours(name):
    scene = at_rest(*PAIR, BUSY)
    scene.drain(name)
    filler = scene.running(LIB)
    scene.run_for(200)
    scene.end(filler)
    scene.change(tiers=Tiers(Mode.OFF))
    scene.run_for(20)
    assert scene.online() == {"p", "s", "busy"} - {name}


def test_after_three_silent_minutes_each_agent_resumes_our_drains_and_no_operators():
    scene = at_rest(*PAIR, BUSY, Installed("kept", "two"), Installed("parked", labels=("x",)))
    scene.drain("kept")
    scene.vitals("two", usable_disk_gb=1)
    scene.running(LIB)
    scene.run_for(70)
    assert scene.online() == {"busy"}
    scene.controller.crash()
    scene.goes("s", online=True, after_s=180)
    assert scene.online() == {"busy", "p", "parked", "s"}


def test_an_agent_follows_the_controller_again_when_it_is_back():
    scene = at_rest(*PAIR)
    scene.restart(after_s=300)
    assert "s" in scene.online()
    scene.run_for(20)
    assert scene.online() == {"p"}


def test_tiers_use_a_host_up_to_its_caps_and_never_change_them():
    scene = at_rest(*PAIR, BUSY)
    hosts = scene.fleet.hosts.values()
    caps = [dict(host.caps) for host in hosts]
    scene.running(LIB)
    scene.goes("s", online=True, after_s=60)
    jobs = [scene.push() for _ in range(4)]
    scene.finish(*jobs)
    assert {scene.host_of(job) for job in jobs} == {"two"}
    assert [host.caps for host in hosts] == caps


def test_observe_records_each_decision_and_changes_nothing():
    scene = at_rest(*PAIR, BUSY, mode=Mode.OBSERVE)
    scene.running(LIB)
    scene.run_for(70)
    assert scene.tended("s") == [("would drain", Reason.OVERFLOW), ("would resume", Reason.TIER_AWAKE)]
    assert scene.tended("p")[-1] == ("would drain", Reason.SELF_DRAIN)
    assert [each.marker for each in scene.runners.values()] == [None] * 3


def test_what_observe_would_drain_shows_in_the_state_and_the_glance():
    scene = at_rest(*PAIR, mode=Mode.OBSERVE)
    state = fleet_state(scene.fleet, scene.now, None)
    (standby,) = state.hosts[1].standing
    assert (standby.wanted.reason, standby.only_observed) == (Reason.OVERFLOW, True)
    assert [host.drained for host in glance(state, []).hosts] == [0, 1]


def test_the_state_shows_which_runner_a_freed_slot_is_for():
    scene = tiered(BUSY, Installed("p"))
    filler = scene.running(LIB)
    scene.run_for(68)
    job = scene.push()
    scene.end(filler)
    scene.until(lambda: ("resume", Reason.JOB_QUEUED) in scene.tended("p"))
    state = fleet_state(scene.fleet, scene.now, None)
    assert [(each.id, each.runner) for each in state.waiting] == [(job.id, "p")]
    assert (state.hosts[0].used, state.hosts[0].slots) == (1, 1)


def test_off_decides_nothing():
    scene = at_rest(*PAIR, mode=Mode.OFF)
    scene.vitals("two", usable_disk_gb=1)
    scene.run_for(10)
    assert (scene.online(), scene.events("tiers")) == ({"p", "s"}, [])


@pytest.mark.parametrize("mode", [Mode.OFF, Mode.OBSERVE])
def test_leaving_enforce_resumes_what_it_drained(mode):
    scene = at_rest(*PAIR)
    scene.change(tiers=Tiers(mode))
    scene.run_for(7)
    assert scene.online() == {"p", "s"}


def test_going_from_observe_to_enforce_does_what_was_observed():
    scene = at_rest(*PAIR, mode=Mode.OBSERVE)
    scene.change(tiers=Tiers(Mode.ENFORCE))
    scene.run_for(2)
    assert scene.online() == {"p"}


def test_a_changed_timer_applies_without_a_restart():
    scene = tiered(*PAIR)
    scene.change(tiers=Tiers(Mode.ENFORCE, drain_after_s=100))
    scene.goes("s", online=False, after_s=90)


def test_a_changed_order_swaps_primary_and_standby():
    scene = at_rest(*PAIR)
    scene.change(tier_order=("two", "one"))
    scene.run_for(620)
    assert scene.online() == {"s"}


def test_the_quiet_period_goes_on_across_a_restart():
    scene = tiered(*PAIR)
    scene.run_for(300)
    scene.restart()
    scene.goes("s", online=False, after_s=290)


def test_a_restart_resumes_nothing_and_the_hold_ends_when_it_would_have():
    scene = tiered(*PAIR, BUSY)
    filler = scene.running(LIB)
    scene.run_for(68)
    scene.end(filler)
    scene.run_for(100)
    scene.restart()
    scene.goes("p", online=True, after_s=481)


def test_a_restart_leaves_a_sleeping_tier_asleep():
    scene = at_rest(*PAIR)
    listener = scene.runners["s"].listener
    scene.restart(after_s=5)
    scene.run_for(100)
    assert scene.runners["s"].listener is listener


def test_a_job_held_before_a_restart_is_still_known_to_be_held():
    scene = tiered(BUSY, Installed("p"))
    scene.running(LIB)
    job = scene.running()
    scene.controller.crash()
    scene.controller.start()
    scene.run_for(3)
    scene.connect()
    scene.run_for(3)
    assert scene.why(job).reason is Reason.HELD


def test_an_admission_is_recorded_once_and_then_forgotten_by_its_host():
    scene = tiered(Installed("p"), mode=Mode.OFF)
    scene.delays.archive_s = 100
    scene.finish(*(scene.push() for _ in range(3)))
    assert len(scene.host.hook.spool) == 3
    scene.settle()
    assert len(scene.admissions()) == 3


def test_admissions_made_with_no_controller_reach_the_next_one():
    scene = tiered(Installed("p"), mode=Mode.OFF)
    scene.controller.crash()
    scene.finish(scene.push(), scene.push())
    scene.start()
    scene.settle()
    assert len(scene.admissions()) == 2
