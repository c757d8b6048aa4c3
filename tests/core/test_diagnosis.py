"""Why a standing runner's job waits, the fleet's headline, and failures that are not the job's own."""

import pytest

from runyard.core.calls import Register
from runyard.core.cause import Confidence
from runyard.core.hosts import Pressure
from runyard.core.reasons import Health, Reason
from runyard.core.verdict import headline
from runyard.replay.api import Mishap
from runyard.replay.listener import Defect
from runyard.sandbox.model import JobSpec
from tests.support.fleet import APP, HOLDING, LIB, Installed, Scene, host, pool

A = Installed("a")
HIGH, MEDIUM, LOW = Confidence
UNPAID = "The job was not started because recent account payments have failed."


def diagnosis(scene, job):
    cause = scene.why(job)
    return cause.reason, cause.confidence


def health(scene, after_s=2):
    scene.run_for(after_s)
    return headline(scene.fleet, scene.now).health


def refused(scene, words):
    job = scene.push(labels=["ubuntu-latest"])
    scene.run_for(2)
    scene.github.refuse(job, words, scene.now)
    scene.run_for(3)
    return job


def test_a_repo_with_no_runner_and_no_slot_is_unserved():
    scene = Scene(host(slots=0))
    assert diagnosis(scene, scene.push()) == (Reason.UNSERVED, HIGH)


def test_a_mismatch_names_the_nearest_runner_and_the_labels_that_it_lacks():
    scene = Scene(standing=[A, Installed("near", labels=("gpu",))])
    cause = scene.why(scene.push(labels=["gpu", "cuda", "big"]))
    assert (cause.reason, cause.confidence) == (Reason.LABEL_MISMATCH, HIGH)
    assert (cause.runner, cause.missing_labels) == ("near", ("big", "cuda"))


def test_a_drained_runner_is_down_even_on_a_full_host():
    scene = Scene(standing=[A])
    scene.running(LIB)
    scene.drain("a")
    assert diagnosis(scene, scene.push()) == (Reason.RUNNER_DOWN, HIGH)


def test_an_offline_runner_that_is_not_ours_is_down_on_githubs_word():
    scene = Scene(host(slots=0))
    scene.add_unmanaged(APP, "mini", ("self-hosted",)).crash()
    scene.restart()
    scene.run_for(5)
    assert diagnosis(scene, scene.push()) == (Reason.RUNNER_DOWN, MEDIUM)


def test_a_full_host_comes_before_too_few_runners():
    scene = Scene(standing=[A])
    scene.running()
    assert diagnosis(scene, scene.push()) == (Reason.HOST_SATURATION, HIGH)


def test_too_few_runners_is_certain_only_once_it_has_lasted():
    scene = Scene(host(slots=2), standing=[A])
    scene.running()
    job = scene.push()
    assert diagnosis(scene, job) == (Reason.REPO_CAPACITY, MEDIUM)
    scene.run_for(15)
    assert diagnosis(scene, job) == (Reason.REPO_CAPACITY, HIGH)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, Reason.GITHUB_DELAY),
        ({"hold": "waiting"}, Reason.CONCURRENCY_BLOCK),
        ({"labels": ["macos-14-xlarge"]}, Reason.GITHUB_HOSTED),
        ({"labels": ["ubuntu-24.04-ppc64le"]}, Reason.LABEL_MISMATCH),
        ({"labels": ["Linux", "X64", "gfx1100"]}, Reason.LABEL_MISMATCH),
    ],
)
def test_beside_an_idle_runner_the_wait_is_githubs_or_the_workflows(spec, reason):
    scene = Scene(standing=[A])
    scene.quirks.never_dispatched = 1
    assert diagnosis(scene, scene.push(**spec)) == (reason, HIGH)


def test_a_repo_that_cannot_be_read_has_no_certain_diagnosis():
    scene = Scene(standing=[A], webhooks=False)
    job = scene.push(labels=["gpu"])
    scene.why(job)
    scene.api.mishap = lambda _: Mishap(Reason.GITHUB_ERROR)
    scene.run_for(10)
    assert diagnosis(scene, job) == (Reason.TELEMETRY_UNAVAILABLE, LOW)


def test_each_verdict_gives_way_to_a_graver_one():
    scene = Scene(host(), host("two"), standing=[A, Installed("b", "two", LIB)])
    seen = [health(scene)]
    scene.running(), scene.push()
    seen.append(health(scene))
    scene.push(labels=["nobody"])
    seen.append(health(scene))
    refused(scene, UNPAID)
    seen.append(health(scene))
    scene.vitals("one", pressure=Pressure.CRITICAL)
    seen.append(health(scene))
    scene.runners["b"].defect = Defect.DIES_AT_START
    scene.runners["b"].crash()
    scene.until(lambda: len(scene.events("restarted")) == 5, within_s=1000)
    seen.append(health(scene, 70))
    scene.vitals("one", usable_disk_gb=1)
    seen.append(health(scene))
    scene.hosts["two"].stop_agent()
    seen.append(health(scene))
    scene.api.mishap = lambda _: Mishap(Reason.BAD_CREDENTIAL)
    seen.append(health(scene, 70))
    assert seen == list(reversed(Health))


def test_a_host_that_is_merely_full_is_clear():
    scene = Scene(standing=[A])
    scene.running()
    assert health(scene, 100) is Health.CLEAR


def test_a_held_job_is_waiting():
    scene = Scene(standing=[A], hook=HOLDING)
    scene.running(LIB)
    job = scene.running()
    assert (health(scene, 20), scene.why(job).reason) == (Health.WAITING, Reason.HELD)


@pytest.mark.parametrize("standing", [[A], []])
def test_a_lost_runner_is_not_the_jobs_fault_and_two_saturate_the_host_for_an_hour(standing):
    scene = Scene(standing=standing)
    for expected in (Health.CLEAR, Health.SATURATED):
        job = scene.running()
        (scene.standing(job.runner) or scene.listener(job.runner.name)).crash()
        assert (health(scene, 700), scene.failure(job)) == (expected, Reason.RUNNER_LOST)
    assert health(scene, 3600) is Health.CLEAR


@pytest.mark.parametrize(("timeout_s", "failure"), [(130, Reason.ADMISSION_HOLD), (100, None), (9000, None)])
def test_only_a_timeout_after_a_hold_of_two_minutes_is_the_hooks_fault(timeout_s, failure):
    scene = Scene(standing=[A], hook=HOLDING)
    scene.running(LIB)
    job = scene.push(timeout_s=timeout_s)
    scene.run_for(200)
    scene.end(job)
    scene.run_for(10)
    assert scene.failure(job) is failure


@pytest.mark.parametrize(
    ("words", "failure"),
    [
        (UNPAID, Reason.ACCOUNT_BLOCKED),
        (
            "The job was not started because an Actions budget is preventing further use.",
            Reason.ACCOUNT_QUOTA,
        ),
        ("The job was not acquired by Runner of type self-hosted", Reason.NO_RUNNER),
        ("The workflow is not valid.", None),
    ],
)
def test_a_job_that_never_started_is_classed_by_githubs_note(words, failure):
    scene = Scene()
    assert scene.failure(refused(scene, words)) is failure


def test_a_job_that_github_gave_up_after_a_day_had_no_runner():
    scene = Scene()
    repo, queued_at = scene.github.repos[APP], scene.now - 86_390
    (job,) = scene.github.queue_run(repo, [JobSpec(labels=("nobody",))], queued_at).jobs
    scene.run_for(20)
    assert scene.failure(job) is Reason.NO_RUNNER


def test_a_blocked_account_is_clear_once_a_hosted_job_starts():
    scene = Scene()
    refused(scene, UNPAID)
    scene.push(labels=["ubuntu-latest"], hosted=True)
    assert health(scene) is Health.CLEAR


def test_a_runner_of_an_organisation_that_is_not_served_is_not_said_to_be_down():
    scene = Scene(standing=[Installed("shared", scope="acme")])
    scene.running()
    assert scene.why(scene.push()).reason is Reason.TELEMETRY_UNAVAILABLE


def test_all_is_not_well_while_a_host_cannot_start_runners():
    scene = Scene()
    scene.host.set_not_ready(Reason.RUNNER_INSTALLING)
    assert health(scene) is Health.CLEAR
    scene.host.set_not_ready(Reason.ENGINE_UNREACHABLE)
    assert health(scene) is Health.DEAD_SERVICE


def test_a_job_that_names_only_a_runner_group_gets_no_runner_and_no_instance():
    scene = Scene(host(warm=True), pools=[pool()])
    job = scene.push(labels=())
    scene.run_for(60)
    cause = scene.why(job)
    assert (cause.reason, cause.missing_labels) == (Reason.LABEL_MISMATCH, ())
    assert "runner group" in cause.detail
    assert (scene.calls(Register), scene.instances()) == ([], [])
