"""When an instance ends, and what must be true first."""

from dataclasses import replace

import pytest

from runyard.app.instance import life
from runyard.core.calls import Deregister
from runyard.core.cloud import EndInstance
from runyard.core.commands import DrainHost, RetireInstance, SleepPool
from runyard.core.history import InstanceRecord
from runyard.core.outcomes import OutcomeBatch
from runyard.core.pools import Growth
from runyard.core.reasons import Reason
from runyard.replay.cloud import Weather
from runyard.replay.instance import ABANDONED_AFTER_S, Ender
from tests.support.fleet import APP, LONG_S, Scene, pool


def started(scene, *durations_s):
    jobs = [scene.push(duration_s=each) for each in durations_s]
    scene.until(lambda: all(job.started_at for job in jobs), 1200)
    scene.run_for(2)
    return jobs


def endings(scene):
    return [each.reason for each in scene.history if isinstance(each, InstanceRecord) and each.ended_at]


def test_classic_keeps_the_oldest_for_twenty_minutes_and_the_others_for_ten():
    scene = Scene(pools=[pool(slots=1, growth=Growth.CLASSIC)])
    jobs = started(scene, 600, 300)
    first, second = scene.instances()
    scene.run_for(400)
    scene.restart(20)
    scene.until(lambda: not scene.fleet.instances, 3000)
    idle_s = [each.ended_at - job.ended_at for each, job in zip((first, second), jobs, strict=True)]
    assert idle_s == [pytest.approx(1200, abs=10), pytest.approx(600, abs=10)]
    assert endings(scene) == [Reason.INSTANCE_IDLE] * 2


def test_given_windows_hold_and_an_idle_instance_ends_beside_a_busy_one():
    scene = Scene(pools=[pool(idle_s=100, burst_idle_s=40)])
    long, *_, short = started(scene, 400, *[30] * 6)
    jobs, instances = (long, short), scene.instances()
    scene.finish(*jobs, within_s=500)
    scene.until(lambda: not scene.instances())
    idle_s = [each.ended_at - job.ended_at for each, job in zip(instances, jobs, strict=True)]
    assert idle_s == [pytest.approx(100, abs=10), pytest.approx(40, abs=10)]


def test_the_oldest_is_filled_first_so_that_the_others_empty():
    scene = Scene(pools=[pool()])
    scene.finish(*started(scene, *[30] * 12))
    oldest = scene.instances()[0]
    for _ in range(20):
        scene.finish(*started(scene, 30, 30))
    assert scene.instances() == [oldest]


def test_warm_runners_keep_no_instance_and_are_deregistered_before_it_ends():
    scene = Scene(pools=[pool(warm=True, idle_s=300)])
    scene.finish(*started(scene, *[10] * 4))
    scene.run_for(60)
    assert scene.github.registry.by_id
    scene.until(lambda: not scene.instances(), 300)
    kinds = [type(call) for call in scene.sent if isinstance(call, Deregister | EndInstance)]
    assert kinds[-2:] == [Deregister, EndInstance]
    assert not scene.github.registry.by_id


@pytest.mark.parametrize("command", [lambda name: RetireInstance(name), lambda _: SleepPool("")])
def test_retiring_lets_jobs_finish_and_sends_new_ones_elsewhere(command):
    scene = Scene(pools=[pool()])
    [job] = started(scene, 1000)
    [instance] = scene.instances()
    assert not scene.command(DrainHost(instance.id)).ok
    assert scene.command(command(instance.id)).ok
    scene.restart()
    [later] = started(scene, 30)
    assert scene.instance_of(later) is not instance
    scene.finish(job, within_s=1000)
    scene.until(lambda: instance.ended_at, 10)


def test_an_instance_that_is_silent_is_left_while_its_job_runs():
    scene = Scene(pools=[pool()])
    [job] = started(scene, 3000)
    [instance] = scene.instances()
    instance.host.link.cut()
    scene.finish(job, within_s=3100)
    scene.until(lambda: instance.ended_at, 1800)
    scene.settle()


def test_an_instance_that_cannot_start_runners_is_replaced():
    scene = Scene(pools=[pool(max=1, idle_s=LONG_S)])
    scene.finish(*started(scene, 10))
    [instance] = scene.instances()
    scene.vitals(instance.id, usable_disk_gb=-1)
    scene.finish(scene.push(), within_s=700)
    assert endings(scene) == [Reason.INSTANCE_UNFIT]


def test_an_id_that_the_cloud_does_not_know_yet_is_ended_later():
    scene = Scene(pools=[pool()], weather=Weather(unknown_for_s=100, list_lag_s=100))
    job = scene.push()
    scene.until(scene.instances)
    scene.run_for(5)
    scene.github.cancel(job.run, scene.now)
    scene.run_for(5)
    assert scene.command(SleepPool("")).ok
    scene.until(lambda: not scene.instances())
    scene.run_for(600)
    assert endings(scene) == [Reason.OPERATOR]


def test_an_orphan_is_taken_in_and_ended_and_a_stranger_is_not():
    scene = Scene(pools=[pool()])
    orphan = scene.cloud.launch(scene.fleet.id, scene.controller.policy.pools[0])
    stranger = scene.cloud.add_stranger("ec2")
    scene.run_for(3600)
    assert (orphan.ended_by, stranger.ended_by) == (Ender.CONTROLLER, None)


def test_an_instance_that_ended_while_we_were_away_leaves_nothing_behind():
    scene = Scene(pools=[pool(warm=True)])
    scene.finish(*started(scene, *[10] * 4))
    scene.run_for(30)
    scene.controller.crash()
    scene.cloud.end(scene.instances()[0])
    scene.run_for(7200)
    scene.start()
    scene.settle()
    assert not scene.fleet.hosts
    assert not scene.fleet.problems


@pytest.mark.parametrize("restarts", [0, 4])
def test_a_job_that_github_never_hands_over_gets_one_more_instance_and_keeps_none(restarts):
    scene = Scene(pools=[pool(idle_s=120)], repos=(APP,))
    scene.quirks.never_dispatched = 1
    job = scene.push()
    for _ in range(restarts):
        scene.run_for(700)
        scene.restart()
    scene.run_for(600 if restarts else 4 * 3600)
    assert (len(scene.cloud.instances), scene.instances()) == (2, [])
    assert scene.why(job).reason is Reason.NOT_DISPATCHED


@pytest.mark.parametrize(("held_s", "ends_after_s"), [(30, 30), (LONG_S, 120)])
def test_an_instance_is_given_a_while_to_hand_over_its_test_outcomes(monkeypatch, held_s, ends_after_s):
    scene = Scene(pools=[pool()])
    scene.finish(*started(scene, 10))
    [instance] = scene.instances()
    report, began = instance.host._report, scene.now
    unsent = (OutcomeBatch("batch", ()),)
    monkeypatch.setattr(
        instance.host, "_report", lambda: replace(report(), outcomes=unsent * (scene.now < began + held_s))
    )
    scene.run_for(16)
    scene.command(RetireInstance(instance.id))
    scene.until(lambda: instance.ended_at)
    assert ends_after_s <= instance.ended_at - began < ends_after_s + 20


def test_an_instance_that_ended_itself_is_not_charged_for_the_days_that_we_were_away():
    scene = Scene(pools=[pool(monthly_budget_usd=5)])
    scene.finish(*started(scene, 10))
    [instance] = scene.instances()
    scene.restart(2 * 86_400)
    assert instance.ended_by is Ender.ITSELF
    assert ABANDONED_AFTER_S == life.ABANDONED_AFTER_S
    scene.finish(scene.push(), within_s=600)
