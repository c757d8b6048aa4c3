"""When a pool launches, and how many."""

from dataclasses import replace

import pytest

from runyard.core.cloud import ListInstances, StartInstances
from runyard.core.commands import SleepPool, WakePool
from runyard.core.facts import Recalled
from runyard.core.pools import Growth, Market
from runyard.core.reasons import Health, Reason
from runyard.core.rules import Rule
from runyard.core.verdict import headline
from runyard.insight.waits import starts_of
from runyard.replay.api import Mishap
from runyard.replay.cloud import Weather
from runyard.replay.instance import Boot
from tests.support.fleet import APP, LONG_S, Scene, host, pool


def burst(scene, jobs, duration_s=LONG_S, **more):
    return [scene.push(duration_s=duration_s, **more) for _ in range(jobs)]


def test_a_pool_costs_nothing_until_a_job_comes_and_then_returns_to_zero():
    scene = Scene(pools=[pool()])
    scene.run_for(3600)
    assert not scene.cloud.instances
    assert headline(scene.fleet, scene.now).health is Health.CLEAR

    job = scene.push()
    scene.run_for(5)
    assert scene.why(job).reason is Reason.INSTANCE_BOOTING
    assert starts_of(scene.fleet, scene.fleet.jobs.values())[job.id] == pytest.approx(
        job.queued_at + 250, abs=10
    )
    scene.finish(job)
    [instance] = scene.instances()
    assert instance.id in job.runner.name
    scene.until(lambda: not scene.instances() and not scene.fleet.hosts, 1300)
    scene.settle()


def test_the_backlog_is_launched_for_at_once_and_booting_slots_are_counted():
    scene = Scene(pools=[pool(max=10)])
    jobs = burst(scene, 15)
    scene.run_for(10)
    assert len(scene.instances()) == 3
    jobs += burst(scene, 3)
    scene.run_for(60)
    assert len(scene.instances()) == 3
    scene.until(lambda: all(job.started_at for job in jobs))
    assert len(scene.cloud.instances) == 3


def test_classic_adds_one_only_once_the_others_are_up_and_full():
    scene = Scene(pools=[pool(max=10, growth=Growth.CLASSIC)])
    burst(scene, 15)
    sizes = []
    for _ in range(4):
        scene.run_for(220)
        sizes.append(len(scene.instances()))
    assert sizes == [1, 2, 3, 3]


def test_classic_adds_none_while_its_slots_are_all_taken_and_no_job_waits():
    scene = Scene(pools=[pool(growth=Growth.CLASSIC)])
    burst(scene, 6)
    scene.run_for(600)
    assert len(scene.cloud.instances) == 1
    scene.push()
    scene.run_for(10)
    assert len(scene.cloud.instances) == 2


def test_max_is_kept_and_named():
    scene = Scene(pools=[pool()])
    jobs = burst(scene, 14)
    scene.run_for(600)
    assert scene.cloud.peak == 2
    assert {scene.why(job).reason for job in jobs if not job.started_at} == {Reason.POOL_FULL}


def test_headroom_comes_only_for_a_size_that_the_work_has_needed():
    scene = Scene(pools=[pool()])
    scene.finish(*burst(scene, 5, 60), within_s=600)
    assert scene.cloud.peak == 1
    scene.finish(*burst(scene, 8, 600), within_s=1200)
    scene.until(lambda: not scene.instances(), 4000)

    scene.restart()
    burst(scene, 5)
    scene.run_for(30)
    assert len(scene.instances()) == 2


def test_an_own_host_is_filled_first():
    scene = Scene(host(slots=2), pools=[pool()])
    burst(scene, 2)
    scene.run_for(60)
    assert not scene.cloud.instances
    job = scene.push()
    scene.finish(job)
    assert scene.instances()[0].id in job.runner.name


@pytest.mark.parametrize(("usual_s", "launches"), [(100, 0), (1000, 1)])
def test_no_instance_is_started_for_a_job_that_an_own_slot_will_take_sooner(usual_s, launches):
    scene = Scene(host(), pools=[pool()])
    scene.finish(scene.push(duration_s=usual_s), within_s=1200)
    scene.running(duration_s=usual_s)
    job = scene.push()
    scene.run_for(10)
    assert scene.why(job).reason is (Reason.INSTANCE_BOOTING if launches else Reason.SLOT_SOONER)
    scene.finish(job)
    assert len(scene.cloud.instances) == launches


def test_a_slot_that_turns_out_late_is_not_waited_for():
    scene = Scene(host(), pools=[pool()])
    running = scene.running()
    scene.controller.tell([Recalled({scene.fleet.jobs[running.id].job.key: 60})])
    job = scene.push()
    scene.run_for(40)
    assert not scene.cloud.instances
    scene.finish(job, within_s=400)


def test_a_restart_waits_for_own_hosts_before_it_launches():
    scene = Scene(host(), pools=[pool()])
    scene.controller.crash()
    job = scene.push()
    scene.controller.start()
    scene.run_for(8)
    scene.connect()
    scene.finish(job)
    assert not scene.cloud.instances


def test_jobs_that_a_pool_may_not_run_start_nothing():
    rules = (Rule("pinned", labels=frozenset({"deploy"}), hosts=frozenset({"one"})),)
    own = host(labels=["deploy"])
    scene = Scene(own, pools=[pool(labels=["deploy"])], public=["acme/open"], policy={"rules": rules})
    burst(scene, 3, labels=["deploy"])
    scene.push("acme/open")
    scene.push(labels=["ubuntu-latest"])
    typo = scene.push(labels=["ec2", "gpu"])
    scene.run_for(600)
    assert not scene.cloud.instances
    assert (scene.why(typo).host, scene.why(typo).missing_labels) == ("ec2", ("gpu",))


def test_a_repo_at_its_limit_starts_no_more_than_it_may_use():
    rules = (Rule("few", repos=frozenset({APP}), max_per_repo=3),)
    scene = Scene(pools=[pool(max=9)], policy={"rules": rules})
    burst(scene, 30)
    scene.run_for(900)
    assert scene.cloud.peak == 1


def test_work_overflows_from_a_pool_that_is_full_to_the_next():
    scene = Scene(pools=[pool("first", max=1), pool("second", max=5)])
    burst(scene, 8)
    scene.run_for(20)
    assert [each.spec.name for each in scene.instances()] == ["first", "second"]


def test_spot_falls_back_to_on_demand_under_a_new_token():
    scene = Scene(pools=[pool(market=Market.SPOT_THEN_ON_DEMAND)], weather=Weather(spot_capacity=0))
    scene.finish(scene.push())
    spot, on_demand = scene.calls(StartInstances)
    assert (spot.spot, on_demand.spot) == (True, False)
    assert spot.token != on_demand.token
    assert len(scene.cloud.instances) == 1


def test_a_shortage_is_named_and_retried_ever_less_often():
    scene = Scene(pools=[pool()], weather=Weather(spot_capacity=0))
    job = scene.push()
    scene.run_for(1800)
    assert scene.why(job).reason is Reason.NO_CAPACITY
    assert len(scene.calls(StartInstances)) < 15
    scene.weather.spot_capacity = 1
    scene.finish(job, within_s=700)
    assert (Reason.NO_CAPACITY, True) in scene.notices()


@pytest.mark.parametrize("crash", [False, True])
def test_a_launch_whose_answer_is_lost_is_repeated_under_its_token(crash):
    mishaps = iter([Mishap(Reason.CLOUD_ERROR, takes_effect=True, hangs=True)])
    weather = Weather(
        list_lag_s=200, mishap=lambda call: next(mishaps, None) if type(call) is StartInstances else None
    )
    scene = Scene(pools=[pool()], weather=weather)
    job = scene.push()
    scene.until(scene.instances)
    if crash:
        scene.restart(5)
    scene.finish(job, within_s=400)
    assert len(scene.calls(StartInstances)) == 2
    assert len(scene.cloud.instances) == 1


def test_nothing_is_launched_until_the_clouds_list_has_been_read():
    refused = Mishap(Reason.CLOUD_REFUSED)
    scene = Scene(
        pools=[pool()], weather=Weather(mishap=lambda call: refused if type(call) is ListInstances else None)
    )
    job = scene.push()
    scene.run_for(60)
    assert scene.why(job).reason is Reason.CLOUD_REFUSED
    scene.weather.mishap = None
    scene.finish(job, within_s=500)


def test_the_budget_stops_launches_and_never_a_job_until_the_next_month():
    scene = Scene(pools=[pool(monthly_budget_usd=1, slots=1)])
    long = scene.push(duration_s=7200)
    scene.run_for(4000)
    scene.restart()
    late = scene.push(duration_s=10_000)
    scene.run_for(30)
    assert scene.why(late).reason is Reason.POOL_BUDGET
    scene.github.cancel(late.run, scene.now)
    scene.finish(long, within_s=4000)
    scene.until(lambda: not scene.fleet.instances, 60)

    scene.restart()
    assert scene.fleet.pools["ec2"].spent_usd(scene.now) == pytest.approx(2.07, abs=0.02)
    assert not scene.command(WakePool("", 1)).ok
    assert scene.fleet.pools["ec2"].spent_usd(scene.now + 31 * 86_400) == 0
    assert len(scene.cloud.instances) == 1


@pytest.mark.parametrize("boot", [Boot.HANGS, Boot.FAILS])
def test_three_instances_in_a_row_that_never_report_pause_launches(boot):
    scene = Scene(pools=[pool()], weather=Weather(next_boot=lambda: boot))
    job = scene.push()
    scene.until(lambda: (Reason.POOL_PAUSED, False) in scene.notices(), 3000)
    scene.restart()
    scene.run_for(1500)
    assert (len(scene.cloud.instances), scene.instances()) == (3, [])
    assert scene.why(job).reason is Reason.POOL_PAUSED
    assert len(scene.cloud.boot_logs) == (3 if boot is Boot.HANGS else 0)

    scene.weather.next_boot = lambda: Boot.WORKS
    assert scene.command(WakePool("ec2", 1)).ok
    scene.finish(job)


def test_a_pause_ends_by_itself_with_one_instance_on_trial():
    scene = Scene(pools=[pool(max=3)], weather=Weather(next_boot=lambda: Boot.FAILS))
    jobs = burst(scene, 18)
    scene.until(lambda: (Reason.POOL_PAUSED, False) in scene.notices(), 600)
    scene.weather.next_boot = lambda: Boot.WORKS
    scene.until(scene.instances, 2000)
    scene.run_for(100)
    assert len(scene.instances()) == 1
    scene.until(lambda: all(job.started_at for job in jobs), 600)


def test_one_job_on_the_trial_instance_ends_the_pause():
    scene = Scene(pools=[pool()], weather=Weather(next_boot=lambda: Boot.FAILS))
    job = scene.push()
    scene.until(lambda: (Reason.POOL_PAUSED, False) in scene.notices(), 900)
    scene.weather.next_boot = lambda: Boot.WORKS
    scene.finish(job, within_s=2400)
    assert (Reason.POOL_PAUSED, True) in scene.notices()


def test_min_is_kept_except_while_asleep():
    scene = Scene(pools=[pool(min=1, idle_s=60)])
    scene.run_for(600)
    assert (len(scene.instances()), len(scene.cloud.instances)) == (1, 1)
    assert scene.command(SleepPool("")).ok
    scene.restart()
    scene.run_for(600)
    assert not scene.instances()
    scene.finish(scene.push())
    scene.run_for(600)
    assert len(scene.instances()) == 1


def test_wake_holds_instances_for_a_while_with_no_work():
    scene = Scene(pools=[pool()])
    assert not scene.command(WakePool("", 3)).ok
    assert not scene.command(WakePool("other", 1)).ok
    assert scene.command(WakePool("", 2)).ok
    scene.run_for(1400)
    assert len(scene.instances()) == 2
    scene.until(lambda: not scene.instances(), 600)


def test_a_lower_max_or_a_removed_pool_ends_no_job():
    spec = pool(slots=1)
    scene = Scene(pools=[spec])
    jobs = burst(scene, 2, 1000)
    scene.until(lambda: all(job.started_at for job in jobs))
    scene.change(pools=(replace(spec, max=1),))
    scene.run_for(100)
    scene.change(pools=(), tier_order=())
    scene.restart()
    scene.finish(*jobs, within_s=1000)
    scene.until(lambda: not scene.instances() and not scene.fleet.pools, 60)


def test_instances_that_report_but_cannot_run_jobs_pause_launches_too():
    scene = Scene(pools=[pool(max=1)])
    join = scene.join
    scene.join = lambda spec: join(replace(spec, min_free_disk_gb=1e9))
    job = scene.push()
    scene.run_for(2400)
    assert (len(scene.cloud.instances), scene.why(job).reason) == (3, Reason.POOL_PAUSED)


def test_jobs_that_reserved_slots_keep_out_get_another_instance():
    rule = Rule("urgent", labels=frozenset(("ec2",)), reserved_slots=2)
    scene = Scene(pools=[pool()], policy={"rules": (rule,)})
    jobs = burst(scene, 6)
    scene.until(lambda: all(job.started_at for job in jobs), 900)


def test_an_instance_that_a_late_retry_started_has_its_whole_time_to_boot():
    scene = Scene(pools=[pool(boot_deadline_s=300)], weather=Weather(list_lag_s=100))
    until = scene.now + 300
    failing = Mishap(Reason.CLOUD_ERROR)
    scene.weather.mishap = lambda call: (
        failing if type(call) is StartInstances and scene.now < until else None
    )
    scene.finish(scene.push(), within_s=900)
    assert len(scene.cloud.instances) == 1


def test_classic_says_that_a_job_waits_for_the_instance_before_its_own():
    scene = Scene(pools=[pool(growth=Growth.CLASSIC)])
    jobs = burst(scene, 8)
    scene.run_for(30)
    assert scene.why(jobs[-1]).reason is Reason.INSTANCE_BOOTING
