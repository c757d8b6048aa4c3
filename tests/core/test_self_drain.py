"""A primary at its cap: hysteresis, twins and parking. And a host that cannot admit."""

import pytest

from runyard.core.hosts import Lane, Pressure
from runyard.core.reasons import Reason
from runyard.sandbox.model import Conclusion
from tests.support.fleet import APP, LIB, Installed, at_rest, tiered

BUSY = Installed("busy", scope=LIB)
TWINS = (BUSY, Installed("p"), Installed("s", "two"))
ALONE = (BUSY, Installed("p"), Installed("p2"))
SIMULATOR = (Lane("simulator", 1, runner_names=("*-ios",)),)


def shedding(*standing, **more):
    """Returns the scene, ten seconds into shedding, and the job that fills the primary."""
    scene = tiered(*standing, **more)
    job = scene.running(LIB)
    scene.run_for(68)
    return scene, job


def test_a_minute_at_the_cap_drains_the_primarys_idle_runners_onto_their_twins():
    scene = tiered(*TWINS)
    scene.running(LIB)
    scene.goes("p", online=False, after_s=58)
    assert scene.tended("p") == [("drain", Reason.SELF_DRAIN)]
    assert scene.host_of(scene.running()) == "two"


def test_only_the_full_lanes_runners_are_drained():
    runners = (Installed("busy-ios", scope=LIB), Installed("p-ios"), Installed("p"))
    scene, _ = shedding(*runners, slots=(3, 4), lanes=SIMULATOR)
    assert scene.online() == {"busy-ios", "p"}


def test_shedding_lasts_at_least_ten_minutes():
    scene, job = shedding(*TWINS)
    scene.end(job)
    scene.goes("p", online=True, after_s=581)


def test_shedding_ends_after_five_minutes_of_room_without_a_moment_at_the_cap():
    scene, job = shedding(*TWINS)
    scene.run_for(600)
    scene.end(job)
    scene.run_for(200)
    scene.finish(scene.push(LIB, duration_s=5))
    scene.goes("p", online=True, after_s=300)


def test_shedding_does_not_start_again_within_five_minutes():
    scene, job = shedding(*TWINS)
    scene.end(job)
    scene.until(lambda: "p" in scene.online(), within_s=700)
    scene.running(LIB)
    scene.goes("p", online=False, after_s=290)


def test_a_shedding_lane_with_room_drains_no_more_runners():
    scene, job = shedding(*TWINS)
    scene.end(job)
    scene.run_for(100)
    assert scene.online() == {"busy", "s"}


def test_a_lane_that_crosses_its_cap_with_every_job_does_not_flap():
    scene = tiered(*TWINS)
    for _ in range(30):
        scene.finish(scene.push(LIB, duration_s=80))
        scene.run_for(40)
    assert scene.tended("p") == [("drain", Reason.SELF_DRAIN)]


def test_a_twin_stays_online_until_its_primary_runner_is_back():
    scene, job = shedding(*TWINS, drain_after_s=30)
    scene.end(job)
    while "p" not in scene.online():
        assert "s" in scene.online()
        scene.run_for(1)
    scene.run_for(2)
    assert "s" not in scene.online()


def test_a_twin_must_carry_every_label():
    scene, _ = shedding(BUSY, Installed("p", labels=("gpu",)), Installed("s", "two"))
    assert scene.tended("p") == [("drain", Reason.PARKED)]


def test_a_runner_that_an_operator_drained_is_no_twin():
    scene, _ = shedding(*TWINS)
    scene.drain("s")
    assert scene.tended("p")[-1] == ("drain", Reason.PARKED)


def test_critical_pressure_drains_a_twin_and_parks_the_runner_that_leaned_on_it():
    scene, _ = shedding(*TWINS)
    scene.vitals("two", pressure=Pressure.CRITICAL)
    scene.run_for(2)
    assert (scene.online(), scene.tended("p")[-1]) == ({"busy"}, ("drain", Reason.PARKED))


def test_a_primary_only_repo_is_parked_and_never_drained_onto_a_twin():
    scene, _ = shedding(*TWINS, primary_only_repos=frozenset({APP}))
    assert scene.tended("p") == [("drain", Reason.PARKED)]


def test_a_job_that_is_already_held_finishes_on_the_primary():
    scene = tiered(BUSY, Installed("p"))
    scene.running(LIB, duration_s=200)
    job = scene.push()
    scene.finish(job)
    assert scene.held_s(job) > 190


def test_a_short_job_waits_26_minutes_in_githubs_queue_and_not_in_the_hook():
    scene = at_rest(*TWINS)
    scene.vitals("two", usable_disk_gb=1)
    scene.running(LIB, duration_s=28 * 60)
    scene.run_for(120)
    job = scene.push(duration_s=240, timeout_s=600)
    scene.finish(job, within_s=2000)
    assert scene.held_s(job) == 0
    assert job.started_at - job.queued_at > 25 * 60


def test_parked_runners_come_back_one_for_each_free_slot_and_the_oldest_job_first():
    runners = [Installed(name, labels=(name,)) for name in "abc"]
    scene, filler = shedding(BUSY, *runners)
    jobs = []
    for name in "cab":
        jobs.append(scene.push(labels=[name]))
        scene.run_for(2)
    scene.end(filler)
    scene.finish(*jobs)
    assert sorted(jobs, key=lambda job: job.started_at) == jobs
    assert [scene.held_s(job) for job in jobs] == [0, 0, 0]


def test_a_slot_goes_to_a_runner_that_is_online_before_a_parked_one():
    scene, filler = shedding(BUSY, Installed("other", scope=LIB))
    (parked,) = scene.runners.keys() - scene.online()
    job = scene.push(LIB)
    scene.end(filler)
    scene.finish(job)
    assert scene.tended(parked) == [("drain", Reason.PARKED)]


def test_one_job_releases_one_runner_however_slowly_that_comes_back():
    scene = tiered(*ALONE, Installed("busy2", scope=LIB), slots=(2, 4))
    fillers = [scene.running(LIB), scene.running(LIB)]
    scene.run_for(68)
    scene.delays.link_s = 4
    job = scene.push()
    for filler in fillers:
        scene.end(filler)
    scene.finish(job)
    assert [what for name in ("p", "p2") for what, _ in scene.tended(name)].count("resume") == 1


def test_a_runner_with_a_backlog_of_its_own_does_not_starve_a_parked_one():
    scene = tiered(BUSY, Installed("p"))
    wall = [scene.push(LIB, duration_s=50) for _ in range(3)]
    scene.run_for(70)
    job = scene.push()
    wall += [scene.push(LIB, duration_s=50) for _ in range(12)]
    scene.finish(job)
    scene.finish(*wall, within_s=1200)


def test_a_runner_in_a_lane_is_released_only_with_a_slot_in_both():
    runners = (Installed("busy-ios", scope=LIB), Installed("p-ios"))
    scene, filler = shedding(*runners, slots=(3, 4), lanes=SIMULATOR)
    job = scene.push()
    scene.run_for(60)
    assert (job.started_at, scene.why(job).reason) == (None, Reason.LANE_FULL)
    scene.end(filler)
    scene.finish(job)


def test_a_job_that_github_holds_releases_no_runner():
    scene, filler = shedding(*ALONE)
    scene.push(hold="pending")
    scene.end(filler)
    scene.run_for(60)
    assert scene.online() == {"busy"}


def test_a_released_runner_is_parked_again_when_its_job_goes_away():
    scene, filler = shedding(*ALONE)
    scene.end(filler)
    job = scene.push()
    scene.run_for(2)
    scene.end(job)
    scene.run_for(15)
    assert [what for what, _ in scene.tended("p")] == ["drain", "resume", "drain"]
    assert "p" not in scene.online()


def test_every_parked_runner_comes_back_when_shedding_ends():
    scene, filler = shedding(*ALONE)
    scene.end(filler)
    scene.run_for(600)
    assert scene.online() == {"busy", "p", "p2"}


def test_with_parking_off_a_runner_with_no_twin_stays_online():
    scene, _ = shedding(*ALONE, park=False)
    assert scene.online() == {"busy", "p", "p2"}


def test_a_primary_that_cannot_admit_releases_no_runner_until_it_can():
    scene, filler = shedding(*ALONE)
    scene.vitals("one", usable_disk_gb=1)
    job = scene.push()
    scene.end(filler)
    scene.run_for(100)
    assert (scene.online(), scene.why(job).reason) == (set(), Reason.DISK_LOW)
    scene.vitals("one")
    scene.run_for(100)
    assert scene.why(job).reason is Reason.DISK_LOW
    scene.finish(job)


def test_a_standby_under_its_disk_floor_takes_no_job_while_the_primary_has_room():
    scene, filler = shedding(*TWINS)
    scene.vitals("two", usable_disk_gb=9.7)
    scene.run_for(2)
    assert scene.tended("p")[-1] == ("drain", Reason.PARKED)
    job = scene.push()
    scene.end(filler)
    scene.finish(job, within_s=60)
    assert (scene.host_of(job), scene.held_s(job)) == ("one", 0)


def test_a_host_that_cannot_admit_drains_floor_sole_and_busy_runners():
    runners = (Installed("floor", "two"), Installed("sole", "two", LIB))
    scene = tiered(*runners, floor_repos=frozenset({APP}))
    job = scene.running(duration_s=60)
    scene.vitals("two", usable_disk_gb=1)
    scene.run_for(2)
    assert scene.online() == {"floor"}
    scene.run_for(60)
    assert (scene.online(), job.conclusion) == (set(), Conclusion.SUCCESS)


def test_with_parking_off_a_runner_whose_twin_cannot_admit_is_resumed_without_waiting():
    scene, _ = shedding(*TWINS, park=False)
    scene.vitals("two", usable_disk_gb=1)
    scene.run_for(7)
    assert scene.online() == {"busy", "p"}


def test_a_primary_that_cannot_admit_drains_busy_runners_too_and_work_moves_on():
    scene = at_rest(Installed("p"), Installed("s", "two"), slots=(4, 4))
    first = scene.running(duration_s=60)
    scene.vitals("one", usable_disk_gb=1)
    second = scene.push()
    scene.finish(first, second)
    scene.run_for(2)
    assert (scene.host_of(second), scene.online()) == ("two", {"s"})


def test_a_host_admits_again_only_after_five_minutes_clear_of_its_floor():
    scene = tiered(Installed("p"))
    for _ in range(3):
        scene.vitals("one", usable_disk_gb=1)
        scene.run_for(20)
        scene.vitals("one")
        scene.run_for(200)
    scene.goes("p", online=True, after_s=100)
    assert len(scene.tended("p")) == 2


def test_a_host_that_reports_no_disk_figure_can_admit():
    scene = tiered(Installed("p"))
    scene.vitals("one", usable_disk_gb=None, free_disk_gb=None)
    scene.finish(scene.push())
    assert scene.tended("p") == []


@pytest.mark.parametrize(("park", "meanwhile"), [(True, [("drain", Reason.PARKED)]), (False, [])])
def test_a_standby_runner_that_is_waking_is_a_twin_only_once_it_is_online(park, meanwhile):
    scene = at_rest(BUSY, Installed("p"), Installed("s", "two"), park=park)
    scene.running(LIB)
    scene.run_for(200)
    assert scene.tended("p") == [*meanwhile, ("drain", Reason.SELF_DRAIN)]
