"""A pool behind the real `runyard up`."""

import signal
from types import SimpleNamespace

import pytest

from runyard.aws.user_data import BOOT_FAILED
from runyard.sandbox import standin
from tests.support.instances import Instances
from tests.support.instances_root import needs_scratch_root
from tests.support.sandbox import most_at_once
from tests.support.waiting import until
from tests.system.jobs import HeldJob, assert_nothing_left
from tests.system.pool_rig import PATIENCE_S, POOL, Burst, deploy

pytestmark = [needs_scratch_root, pytest.mark.timeout(600)]


@pytest.fixture
def instances(tmp_path, aws):
    with Instances(tmp_path, aws) as played:
        yield played


def test_a_burst_overflows_into_the_pool_and_a_reclaim_is_run_again_once(
    aws, instances, new_yard, github, real_runner_dir, capsys
):
    """The instances have GitHub's runner. The own host has the stand-in, which costs far less."""
    yard = new_yard(webhooks=True, host={"labels": ["build"], "slots": 2}, pools={"build": POOL})
    deploy(yard, capsys, real_runner_dir)
    yard.start()
    alone = github.finished(github.queue_job("acme/app", labels=["self-hosted", "build"]))
    assert (alone.conclusion, aws.instances()) == ("success", [])

    burst = Burst(github, instances)
    burst.fill(slots=2 + 2 * 6)
    assert len(aws.instances()) == 2
    short = burst.release()
    assert {job.conclusion for job in short} == {"success"}
    assert most_at_once([job for job in short if not burst.instance_of(job)]) == 2

    burst.reclaim_the_long_job(aws)
    burst.await_zero()
    assert_nothing_left(yard)


def test_a_failed_boot_leaves_its_log_and_without_a_controller_only_idle_instances_end(
    aws, instances, new_yard, github, tmp_path, capsys
):
    (setup := tmp_path / "setup.sh").write_text("echo no such package; exit 3\n")
    broken = {"setup_script": setup, "boot_deadline_s": 8, "max": 1, "warm": False}
    yard = new_yard(
        webhooks=True, host={"in_process": False}, pools={"build": {"slots": 1}, "broken": broken}
    )
    deploy(yard, capsys, standin.install(tmp_path / "stand-in"))
    yard.start()
    doomed_job = github.queue_job("acme/app", labels=["broken"])
    dud = instances.nth(0).await_console(BOOT_FAILED)
    github.cancel(doomed_job.run_id)

    yard.api("/api/pools/wake", "POST", json={"pool": "build", "count": 2}).raise_for_status()
    held = HeldJob(SimpleNamespace(sandbox=github, folder=instances.folder))
    busy, idle = sorted(
        (instances.nth(1), instances.nth(2)),
        key=lambda each: each.id not in github.started(held.job, PATIENCE_S).runner_name,
    )
    held.running()
    idle.await_console("boot done")
    until(lambda: not dud.is_on, "the boot's deadline")
    log = yard.report("pool", "logs")
    assert (log["instance_id"], log["saved"]) == (dud.id, True)
    assert f"no such package\n{BOOT_FAILED}" in log["text"]

    yard.stop(signal.SIGKILL)
    for instance in (busy, idle):
        instance.fire_watch(after_s=601)
    until(lambda: aws.living() == [busy.id], "the idle instance to end itself")
    assert held.release() == "success"
    until(lambda: not busy.processes("/Runner.Listener"), "the runner to exit")
    busy.fire_watch(after_s=601)
    until(instances.are_all_off, "the other to end itself")
    assert {each.state for each in aws.instances()} == {"terminated"}
