"""Which of a standby's runners are online: roles, waking and the slow drain."""

from dataclasses import replace

import pytest

from runyard.core.calls import ListRunners
from runyard.core.facts import RunnersListed
from runyard.core.hosts import Lane, Pressure
from runyard.core.reasons import Reason
from runyard.core.standing import Drain
from runyard.replay import api, views
from runyard.replay.api import Mishap
from runyard.replay.listener import Defect
from tests.support.fleet import APP, LIB, Installed, at_rest, tiered

PAIR = (Installed("p"), Installed("s", "two"))
PLAIN = ("self-hosted", "linux", "x64")


def test_the_primary_is_online_and_the_overflow_drained_after_ten_quiet_minutes():
    scene = tiered(*PAIR)
    scene.goes("s", online=False, after_s=590)
    assert scene.online() == {"p"}
    assert scene.tended("(tiers)") == [("sleep", Reason.QUIET)]
    assert scene.tended("s") == [("drain", Reason.OVERFLOW)]


def test_a_floor_repos_standby_runner_is_never_drained():
    assert at_rest(*PAIR, floor_repos=frozenset({APP})).online() == {"p", "s"}


def test_the_only_ci_runner_stays_online_though_a_release_runner_shares_its_repo():
    scene = at_rest(Installed("ci", "two", labels=("ci",)))
    scene.add_unmanaged(APP, "release", (*PLAIN, "release"))
    scene.run_for(1000)
    job = scene.push(labels=["self-hosted", "ci"])
    scene.finish(job, within_s=40)
    assert scene.tended("ci") == []


@pytest.mark.parametrize(("labels", "sole"), [((), True), (("ci",), False), (("ci", "gpu"), False)])
def test_a_stand_in_must_carry_every_label(labels, sole):
    scene = at_rest(Installed("p", labels=labels), Installed("s", "two", labels=("ci",)))
    assert ("s" in scene.online()) == sole


def test_a_stand_in_must_serve_the_same_repo():
    assert "s" in at_rest(Installed("p", scope=LIB), Installed("s", "two")).online()


def test_a_runner_on_a_machine_with_no_agent_can_stand_in():
    scene = at_rest(Installed("s", "two"))
    scene.add_unmanaged(APP, "mini", PLAIN)
    scene.run_for(310)
    assert scene.online() == {"mini"}


def test_an_operators_drain_of_the_stand_in_makes_the_standby_runner_sole():
    scene = at_rest(*PAIR)
    scene.drain("p")
    scene.run_for(10)
    assert scene.online() == {"s"}


def test_the_last_reading_of_labels_stands_when_github_gives_none(monkeypatch):
    scene = at_rest(*PAIR)
    monkeypatch.setattr(api, "runner_view", lambda each: replace(views.runner_view(each), labels=frozenset()))
    scene.api.forget_etags()
    told = []
    scene.controller.observers.append(lambda _, facts, __: told.extend(facts))
    scene.run_for(310)
    assert any(isinstance(fact, RunnersListed) and fact.call == ListRunners(APP) for fact in told)
    assert scene.online() == {"p"}


@pytest.mark.parametrize("webhooks", [True, False])
def test_a_minute_at_the_cap_wakes_the_overflow(webhooks):
    scene = at_rest(*PAIR, webhooks=webhooks)
    scene.running()
    scene.goes("s", online=True, after_s=58)
    assert ("wake", Reason.PRIMARY_FULL) in scene.tended("(tiers)")


def test_a_full_lane_wakes_the_overflow_though_the_host_has_room():
    lanes = (Lane("simulator", 1, runner_names=("*-ios",)),)
    scene = at_rest(Installed("p-ios"), Installed("s", "two"), slots=(3, 4), lanes=lanes)
    scene.running()
    scene.goes("s", online=True, after_s=58)


def test_a_job_that_the_hook_holds_counts_as_busy():
    lanes = (Lane("simulator", 1, runner_names=("*-ios",)),)
    scene = at_rest(Installed("a-ios"), Installed("b-ios"), slots=(2, 4), lanes=lanes)
    scene.running(), scene.running()
    scene.run_for(62)
    assert ("shed host", Reason.PRIMARY_FULL) in scene.tended("(tiers)")


def test_a_job_that_waited_two_minutes_for_a_busy_primary_runner_wakes_the_overflow():
    scene = at_rest(*PAIR, slots=(4, 4))
    scene.running()
    job = scene.push()
    scene.goes("s", online=True, after_s=121)
    scene.finish(job)
    assert ("wake", Reason.QUEUE_AGE) in scene.tended("(tiers)")


@pytest.mark.parametrize(
    ("readings", "reason"),
    [
        ({"usable_disk_gb": 1}, Reason.PRIMARY_CANNOT_ADMIT),
        ({"pressure": Pressure.CRITICAL}, Reason.PRIMARY_UNFIT),
    ],
)
def test_an_unfit_primary_wakes_the_overflow_at_once(readings, reason):
    scene = at_rest(*PAIR)
    scene.vitals("one", **readings)
    scene.run_for(7)
    assert "s" in scene.online()
    assert ("wake", reason) in scene.tended("(tiers)")


def test_a_dead_primary_runner_wakes_the_overflow():
    scene = at_rest(*PAIR)
    scene.runners["p"].defect = Defect.DIES_AT_START
    scene.runners["p"].crash()
    scene.goes("s", online=True, after_s=61)
    assert ("wake", Reason.PRIMARY_UNFIT) in scene.tended("(tiers)")


def test_two_lost_runners_in_an_hour_wake_the_overflow():
    scene = at_rest(*PAIR, slots=(4, 4))
    for wakes in (False, True):
        scene.running()
        scene.runners["p"].crash()
        scene.run_for(700)
        assert ("s" in scene.online()) == wakes
    assert scene.tended("(tiers)")[-1] == ("wake", Reason.PRIMARY_UNFIT)


def test_an_old_job_that_no_overflow_runner_fits_does_not_wake_the_tier():
    scene = at_rest(*PAIR, Installed("lib", scope=LIB), slots=(4, 4))
    scene.running(LIB), scene.push(LIB)
    scene.run_for(200)
    assert scene.tended("(tiers)") == [("sleep", Reason.QUIET)]


def test_an_old_job_that_an_idle_primary_runner_leaves_untaken_wakes_the_overflow():
    scene = at_rest(*PAIR, slots=(4, 4))
    scene.quirks.never_dispatched = 1
    scene.push()
    scene.run_for(200)
    assert scene.tended("(tiers)")[-1] == ("wake", Reason.QUEUE_AGE)


def test_a_primary_that_is_silent_for_three_minutes_wakes_the_overflow():
    scene = at_rest(*PAIR)
    scene.host.stop_agent()
    scene.goes("s", online=True, after_s=180)


def test_a_job_that_no_other_runner_can_take_soon_wakes_one_runner_and_not_the_tier():
    scene = at_rest(*PAIR, Installed("s2", "two"))
    scene.host.stop_agent()
    scene.runners["p"].crash()
    job = scene.push()
    scene.until(lambda: job.started_at, within_s=12)
    assert scene.online() == {"s"}
    scene.finish(job)
    scene.run_for(2)
    assert scene.online() == set()
    assert scene.tended("(tiers)") == [("sleep", Reason.QUIET)]


def test_the_overflow_never_wakes_on_a_standby_at_critical_pressure():
    scene = at_rest(*PAIR)
    scene.vitals("two", pressure=Pressure.CRITICAL)
    scene.running(), scene.push()
    scene.run_for(400)
    assert "s" not in scene.online()


def test_a_standby_that_reaches_critical_pressure_is_drained_early():
    scene = tiered(*PAIR)
    scene.vitals("two", pressure=Pressure.CRITICAL)
    scene.run_for(2)
    assert scene.tended("s") == [("drain", Reason.MEMORY_PRESSURE)]


def test_a_moment_at_the_cap_starts_the_quiet_period_again():
    scene = tiered(*PAIR, Installed("lib", scope=LIB))
    scene.run_for(400)
    scene.finish(scene.push(LIB, duration_s=5))
    scene.goes("s", online=False, after_s=600)


def test_a_queued_job_that_the_tiers_could_serve_keeps_the_overflow_online():
    scene = tiered(*PAIR, Installed("lib", scope=LIB), slots=(4, 4))
    scene.running(LIB), scene.push(LIB)
    scene.run_for(1000)
    assert "s" in scene.online()


def test_a_job_that_only_a_sole_runner_fits_does_not_keep_the_overflow_online():
    scene = tiered(*PAIR, Installed("sole", "two", LIB))
    scene.running(LIB), scene.push(LIB)
    scene.run_for(600)
    assert scene.online() == {"p", "sole"}


@pytest.mark.parametrize("spec", [{"labels": ["nobody"]}, {"labels": ["ubuntu-latest"]}, {"hold": "pending"}])
def test_a_job_that_more_runners_would_not_start_does_not_keep_the_overflow_online(spec):
    scene = tiered(*PAIR)
    scene.push(**spec)
    scene.goes("s", online=False, after_s=590)


def test_nothing_is_drained_while_github_cannot_be_read():
    scene = tiered(*PAIR)
    scene.api.mishap = lambda _: Mishap(Reason.GITHUB_ERROR)
    scene.run_for(1500)
    assert "s" in scene.online()
    scene.api.mishap = None
    scene.until(lambda: "s" not in scene.online(), within_s=700)


def test_a_busy_runner_is_marked_and_stops_after_its_job():
    scene = tiered(*PAIR)
    scene.drain("p")
    job = scene.running(duration_s=900)
    scene.runners["p"].mark(None)
    scene.run_for(700)
    assert scene.runners["s"].marker.state is Drain.DRAINING
    scene.finish(job)
    scene.run_for(2)
    assert (scene.runners["s"].marker.state, scene.online()) == (Drain.DRAINED, {"p"})


def test_four_hosts_wake_in_order_each_when_those_before_it_are_full():
    names = ("one", "two", "three", "four")
    scene = at_rest(*(Installed(name, name) for name in names), slots=(1, 1, 1, 1))
    assert scene.online() == {"one"}
    jobs = []
    for _ in names:
        assert len(scene.online()) == len(jobs) + 1
        jobs.append(scene.running())
        scene.run_for(70)
    assert tuple(map(scene.host_of, jobs)) == names
    for job in jobs:
        scene.end(job)
    scene.run_for(1300)
    assert scene.online() == {"one"}


def test_an_old_job_wakes_only_the_first_standby_that_fits_it():
    scene = at_rest(*PAIR, Installed("t", "three"), slots=(4, 4, 4))
    scene.running()
    scene.finish(scene.push())
    assert scene.online() == {"p", "s"}


def test_a_middle_host_that_cannot_admit_is_passed_over():
    scene = at_rest(*PAIR, Installed("t", "three"), slots=(1, 4, 4))
    scene.vitals("two", usable_disk_gb=1)
    scene.running()
    scene.run_for(70)
    assert scene.online() == {"p", "t"}


def test_a_runner_that_sleeps_for_weeks_comes_online_before_github_would_forget_it(monkeypatch):
    monkeypatch.setattr("runyard.core.planner.draining.AIR_EVERY_S", 2000)
    scene = tiered(*PAIR)
    scene.quirks.offline_standing_expires_s = 3000
    scene.run_for(7500)
    assert scene.runners["s"].registration.gone is None
    assert scene.online() == {"p"}
