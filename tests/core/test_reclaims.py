"""A runner is lost with a job on it."""

import pytest

from runyard.core.calls import ReadEnding, Rerun
from runyard.core.commands import SleepPool
from runyard.core.history import Counted, Metric
from runyard.core.pools import Reruns
from runyard.core.reasons import Reason
from runyard.replay.api import Mishap
from runyard.sandbox.model import Conclusion, JobSpec
from tests.support.fleet import APP, Scene, host, pool

LABELS = ("self-hosted",)


def spec(key, duration_s=1000, **more):
    return JobSpec(key=key, labels=LABELS, duration_s=duration_s, **more)


def run_of(scene, *specs, **more):
    run = scene.github.queue_run(scene.github.repos[APP], list(specs or [spec("test")]), scene.now, **more)
    under_way(scene, run)
    return run


def under_way(scene, run, attempt=1):
    scene.until(lambda: run.attempt == attempt and all(job.started_at for job in run.jobs), 3000)
    scene.run_for(5)


def succeeds(scene, run, attempt=2):
    scene.until(lambda: run.conclusion is Conclusion.SUCCESS, 6000)
    assert run.attempt == attempt


@pytest.mark.parametrize("webhooks", [True, False])
@pytest.mark.parametrize("signalled", [True, False])
@pytest.mark.parametrize("warned", [True, False])
def test_a_reclaimed_job_is_run_again_once_with_its_gate(warned, signalled, webhooks):
    scene = Scene(pools=[pool()], webhooks=webhooks)
    run = run_of(scene, spec("a"), spec("b"), spec("gate", 5, needs=("a", "b"), gate=True))
    killed = run.jobs[0]
    scene.cloud.reclaim(scene.instances()[0], warned=warned, signalled=signalled)
    succeeds(scene, run)
    assert len(scene.calls(Rerun)) == 1
    assert scene.failure(killed) is Reason.RUNNER_LOST
    counts = {"SpotInterruptions": 1, "JobsKilledByRunnerLoss": 2, "RunsAutoRerun": 1}
    assert scene.fleet.counts == counts | {"RerunsSkippedAtCap": 0}
    scene.settle(6000)


def test_the_warning_closes_the_instance_and_replaces_it_even_at_max():
    scene = Scene(pools=[pool(max=1)])
    run_of(scene)
    [doomed] = scene.instances()
    scene.cloud.reclaim(doomed)
    scene.run_for(10)
    assert len(scene.instances()) == 2
    job = scene.push()
    scene.finish(job)
    assert doomed.id not in job.runner.name


def test_a_reclaim_spares_the_other_instance_and_leaves_no_registration():
    scene = Scene(pools=[pool(slots=1)])
    doomed, spared = run_of(scene), scene.push(duration_s=1500)
    scene.until(lambda: spared.started_at, 600)
    stale = doomed.jobs[0].runner.id
    scene.cloud.reclaim(scene.instance_of(doomed.jobs[0]))
    scene.finish(spared, within_s=1600)
    assert (spared.run.attempt, spared.conclusion) == (1, Conclusion.SUCCESS)
    assert stale not in scene.github.registry.by_id


def test_a_killed_job_is_only_reported_where_pools_have_no_reruns():
    scene = Scene(pools=[pool()], policy={"reruns": Reruns(pools=False)})
    run = run_of(scene)
    scene.cloud.reclaim(scene.instances()[0], signalled=True)
    scene.settle(3000)
    assert (run.attempt, scene.decided("no-rerun")) == (1, [Reason.RERUNS_OFF])


def test_a_job_that_ends_within_the_warning_is_left_as_it_ended():
    scene = Scene(pools=[pool()])
    run = run_of(scene, spec("passes", 30), spec("fails", 20, steps=("false",)))
    scene.cloud.reclaim(scene.instances()[0])
    scene.settle(6000)
    assert (run.attempt, scene.fleet.counts[Metric.JOBS_KILLED]) == (1, 0)


def test_two_losses_in_one_run_get_one_rerun_across_restarts():
    scene = Scene(pools=[pool(slots=1)])
    run = run_of(scene, spec("a", 2000), spec("b", 2000))
    for instance in scene.instances():
        scene.cloud.reclaim(instance)
        scene.run_for(200)
        scene.restart(100)
    scene.controller.crash()
    scene.until(lambda: run.conclusion, 1000)
    scene.start()
    succeeds(scene, run)
    assert scene.decided("rerun") == [Reason.RERUN] * 2


def test_the_third_attempt_is_the_last():
    scene = Scene(pools=[pool()])
    run = run_of(scene)
    for attempt in (1, 2, 3):
        under_way(scene, run, attempt)
        scene.cloud.reclaim(scene.instance_of(run.jobs[0]), signalled=True)
    scene.run_for(3000)
    assert (run.attempt, scene.decided("no-rerun")) == (3, [Reason.RERUN_CAP])
    assert scene.fleet.counts[Metric.RERUNS_SKIPPED_AT_CAP] == 1


@pytest.mark.parametrize("reason", [Reason.RUN_CANCELLED, Reason.SUPERSEDED, Reason.OWN_FAILURE])
def test_a_killed_job_that_is_not_run_again_is_reported_with_the_reason(reason):
    scene = Scene(pools=[pool(slots=1)])
    steps = ("false",) if reason is Reason.OWN_FAILURE else ("true",)
    run = run_of(scene, spec("killed"), spec("other", 900, steps=steps))
    scene.cloud.reclaim(scene.instance_of(run.jobs[0]), warned=False, signalled=True)
    scene.run_for(100)
    if reason is Reason.RUN_CANCELLED:
        scene.github.cancel(run, scene.now)
    elif reason is Reason.SUPERSEDED:
        scene.push()
    scene.settle(6000)
    assert (run.attempt, scene.decided("no-rerun")) == (1, [reason])


@pytest.mark.parametrize(("after_s", "killed"), [(30, 0), (119, 1)])
def test_a_job_that_concludes_cancelled_is_reported_only_if_it_ended_with_its_instance(after_s, killed):
    scene = Scene(pools=[pool()])
    run = run_of(scene)
    scene.cloud.reclaim(scene.instances()[0], signalled=True)
    scene.run_for(after_s)
    scene.github.finish(run.jobs[0], Conclusion.CANCELLED, scene.now)
    scene.settle(3000)
    assert (run.attempt, scene.fleet.counts[Metric.JOBS_KILLED]) == (1, killed)
    assert scene.decided("no-rerun") == [Reason.RUN_CANCELLED] * killed


def test_jobs_that_an_operator_killed_stay_dead():
    scene = Scene(pools=[pool()])
    run = run_of(scene)
    scene.promises.check = lambda *_: None
    scene.command(SleepPool("", force=True))
    scene.until(lambda: not scene.instances(), 5)
    scene.settle(3000)
    assert (run.attempt, run.conclusion) == (1, Conclusion.FAILURE)


def test_a_rerun_whose_answer_is_lost_is_not_asked_for_twice():
    scene = Scene(pools=[pool()])
    run = run_of(scene)
    lost = Mishap(Reason.GITHUB_ERROR, takes_effect=True)
    scene.api.mishap = lambda call: lost if type(call) is Rerun else None
    scene.cloud.reclaim(scene.instances()[0])
    succeeds(scene, run)
    assert (len(scene.calls(Rerun)), scene.fleet.counts[Metric.RUNS_RERUN]) == (1, 1)


def test_a_credential_that_may_not_rerun_is_named():
    scene = Scene(pools=[pool()])
    run_of(scene)
    scene.api.mishap = lambda call: Mishap(Reason.MISSING_PERMISSION) if type(call) is Rerun else None
    scene.cloud.reclaim(scene.instances()[0])
    scene.settle(6000)
    assert scene.decided("no-rerun") == [Reason.MISSING_PERMISSION]


@pytest.mark.parametrize("on", [True, False])
def test_a_runner_lost_on_an_own_host_is_rerun_only_if_asked(on):
    scene = Scene(host(), policy={"reruns": Reruns(own_hosts=True)} if on else {})
    run = run_of(scene)
    scene.host.reboot()
    scene.host.start_agent()
    scene.connect()
    scene.settle(3000)
    assert run.attempt == 1 + on
    assert scene.decided("no-rerun") == ([] if on else [Reason.RERUNS_OFF])
    assert bool(scene.calls(ReadEnding)) == on


def test_a_controller_that_keeps_restarting_counts_a_kill_once_and_gives_up():
    scene = Scene(pools=[pool()])
    run_of(scene)
    scene.api.mishap = lambda call: Mishap(Reason.MISSING_PERMISSION) if type(call) is Rerun else None
    scene.cloud.reclaim(scene.instances()[0], signalled=True)
    for asked in (1, 2, 3):
        scene.until(lambda asked=asked: len(scene.calls(Rerun)) == asked)
        scene.run_for(2)
        scene.restart(60)
    assert scene.decided("no-rerun") == [Reason.MISSING_PERMISSION]
    counted = [each for each in scene.history if type(each) is Counted and each.metric is Metric.JOBS_KILLED]
    assert len(counted) == 1


@pytest.mark.parametrize("webhooks", [True, False])
def test_a_job_that_a_warm_runner_took_and_lost_while_we_were_down_is_run_again(webhooks):
    scene = Scene(pools=[pool(warm=True)], webhooks=webhooks)
    scene.finish(*(scene.push() for _ in range(3)), within_s=400)
    scene.run_for(30)
    scene.controller.crash()
    run = run_of(scene, spec("test", 100))
    scene.cloud.reclaim(scene.instances()[0], warned=False, signalled=True)
    scene.run_for(600)
    assert run.conclusion is Conclusion.FAILURE
    scene.start()
    succeeds(scene, run)


def test_a_run_is_not_judged_before_a_second_loss_in_it_is_known():
    scene = Scene(pools=[pool(slots=1)])
    run = run_of(scene, spec("a"), spec("b"))
    for instance in scene.instances():
        scene.cloud.reclaim(instance, warned=False, signalled=True)
        scene.run_for(100)
    succeeds(scene, run)
