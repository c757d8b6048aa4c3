from dataclasses import replace

import pytest

from runyard.core.calls import Deregister, IssueToken
from runyard.core.reasons import Reason
from runyard.core.rules import Autoscale, Mode
from runyard.replay.api import Mishap
from tests.support.fleet import APP, LIB, LONG_S, Installed, Scene, host

ON = Autoscale(Mode.ENFORCE)
A = Installed("a")


def scaling(*standing, slots=8, **settings):
    return Scene(host(slots=slots), standing=standing, policy={"autoscale": replace(ON, **settings)})


def overloaded(scene, jobs=2, **spec):
    queued = [scene.push(duration_s=LONG_S, **spec) for _ in range(jobs)]
    scene.run_for(200)
    return queued


def test_autoscaling_is_off_by_default():
    scene = Scene(host(slots=8), standing=[A])
    overloaded(scene)
    assert (scene.online(), scene.decided("autoscale-would-add")) == ({"a"}, [])


def test_more_jobs_than_runners_adds_one_with_the_same_labels_for_each():
    scene = scaling(Installed("a", labels=("gpu",)))
    jobs = overloaded(scene, 3, labels=["gpu"])
    assert all(job.started_at for job in jobs)
    assert scene.decided("autoscale-add") == [Reason.REPO_CAPACITY] * 2


def test_a_wait_too_short_to_be_sure_of_adds_no_runner():
    scene = scaling(A)
    scene.finish(scene.push(duration_s=8), scene.push(duration_s=8))
    assert scene.calls(IssueToken) == []


def test_a_dry_run_says_once_what_it_would_add():
    scene = scaling(A, mode=Mode.OBSERVE)
    overloaded(scene)
    assert (scene.online(), scene.decided("autoscale-would-add")) == ({"a"}, [Reason.REPO_CAPACITY])


def test_a_repo_gets_at_most_four_runners():
    scene = scaling(A)
    overloaded(scene, 6)
    assert (len(scene.online()), scene.decided("autoscale-add-refused")) == (4, [Reason.REPO_RUNNER_CAP])


@pytest.mark.parametrize(
    ("settings", "readings", "gate"),
    [
        ({"ceiling": 1}, {}, Reason.CEILING),
        ({"max_total_runners": 2}, {}, Reason.HOST_RUNNER_CAP),
        ({}, {"load_per_core": 1.6}, Reason.LOAD_HIGH),
        ({}, {"load_per_core": None}, Reason.LOAD_HIGH),
        ({}, {"usable_disk_gb": 19}, Reason.DISK_LOW),
    ],
)
def test_a_shut_gate_adds_no_runner_until_it_opens(settings, readings, gate):
    scene = scaling(A, Installed("lib", scope=LIB), **settings)
    scene.vitals("one", **readings)
    jobs = overloaded(scene)
    assert (scene.decided("autoscale-add-refused"), len(scene.online())) == ([gate], 2)
    scene.vitals("one")
    scene.change(autoscale=ON)
    scene.until(lambda: jobs[1].started_at, within_s=30)


@pytest.mark.parametrize("cause", ["label-mismatch", "runner-down", "host-saturation", "github-delay"])
def test_no_other_diagnosis_adds_a_runner(cause):
    scene = scaling(A, slots=1 if cause == "host-saturation" else 8)
    if cause == "runner-down":
        scene.drain("a")
    scene.quirks.never_dispatched = cause == "github-delay"
    jobs = overloaded(scene, labels=["gpu" if cause == "label-mismatch" else "self-hosted"])
    assert (scene.why(jobs[1]).reason, scene.calls(IssueToken)) == (cause, [])


def test_a_repo_with_no_runner_gets_no_first_one():
    scene = scaling(slots=0)
    jobs = overloaded(scene)
    assert (scene.why(jobs[0]).reason, scene.calls(IssueToken)) == (Reason.UNSERVED, [])


def test_a_failed_add_is_not_tried_again_at_once():
    scene = scaling(A)
    scene.api.mishap = lambda call: Mishap(Reason.MISSING_PERMISSION) if type(call) is IssueToken else None
    jobs = overloaded(scene)
    assert len(scene.calls(IssueToken)) == 1
    scene.api.mishap = None
    scene.until(lambda: jobs[1].started_at)


def test_idle_duplicates_stay_by_default():
    scene = scaling(A, Installed("b"))
    scene.run_for(3700)
    assert scene.online() == {"a", "b"}


def test_duplicates_idle_past_the_ttl_are_removed_and_the_first_instance_never():
    scene = scaling(A, Installed("b"), Installed("c"), idle_ttl_hours=0.5)
    scene.goes("c", online=False, after_s=1790)
    scene.run_for(3600)
    assert list(scene.github.repos[APP].scope.runners) == ["a"]
    assert list(scene.host.standing.runners) == [f"{APP}:a"]


def test_a_job_starts_a_duplicates_idle_time_again():
    scene = scaling(A, Installed("b"), idle_ttl_hours=0.25)
    scene.run_for(600)
    scene.finish(scene.push(), scene.push())
    scene.goes("b", online=False, after_s=900)


def test_the_last_runner_with_some_label_is_no_duplicate():
    scene = scaling(A, Installed("b", labels=("gpu",)), idle_ttl_hours=0.1)
    scene.run_for(1000)
    assert scene.online() == {"a", "b"}


def test_a_dry_run_removes_nothing():
    scene = scaling(A, Installed("b"), mode=Mode.OBSERVE, idle_ttl_hours=0.1)
    scene.run_for(400)
    assert (scene.decided("autoscale-would-remove"), scene.calls(Deregister)) == ([Reason.IDLE_TTL], [])
