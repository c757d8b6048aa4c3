"""A pool that the real `aws deploy` made on moto, whose instances are played in scratch roots."""

import pytest

from runyard.app.deploy import archive
from runyard.aws.stack import formation
from runyard.sandbox.model import JobSpec
from tests.aws.stack.rig import Tap, like_aws, run_aws
from tests.support.instances import hollow_bundle, runner_tarball
from tests.support.waiting import until

REPO = "acme/app"
POOL = {"labels": ["build", "cloud"], "idle_s": 2, "burst_idle_s": 1}
BURST = 30
PATIENCE_S = 150


def deploy(yard, capsys, runner_dir):
    """Packaging has tests of its own."""
    yard.sandbox.offer_download(runner_tarball(runner_dir, yard.folder), "2.336.0")
    with pytest.MonkeyPatch.context() as patch:
        tap = Tap(patch)
        like_aws(patch, tap)
        tap.answers["GetServiceQuota"] = lambda *_: {"Quota": {"Value": 1000}}
        patch.setenv("GITHUB_TOKEN", yard.sandbox.token)
        patch.setattr(formation, "POLL_S", 0.01)
        patch.setattr(archive, "lambda_zip", lambda sends_alerts: b"")
        patch.setattr(archive, "instance_bundle", lambda arch: hollow_bundle())
        return run_aws(patch, capsys, "deploy", "--yes", "--config", yard.config_file).json


class Burst:
    """One run. No job ends before `release`. The last needs the pool, and waits for a reclaim."""

    def __init__(self, sandbox, instances):
        self._sandbox, self._instances, self._folder = sandbox, instances, instances.folder
        for name in ("paused", "long"):
            (self._folder / name).touch()
        (self._folder / "began").touch()
        (self._folder / "began").chmod(0o666)
        short = [
            JobSpec(f"job{n}", ("self-hosted", "build"), (self._script("paused"),)) for n in range(BURST - 1)
        ]
        long = JobSpec("long", ("self-hosted", "cloud"), (self._script("long"),))
        self._run_id = sandbox.queue_run(REPO, [*short, long]).id

    def _script(self, gate):
        return f"echo {gate} >>{self._folder}/began; while test -e {self._folder}/{gate}; do sleep 0.5; done"

    def began(self):
        return (self._folder / "began").read_text().split()

    def fill(self, slots):
        until(lambda: len(self.began()) >= slots, f"{slots} jobs to run at once", PATIENCE_S)
        assert len(self.began()) == slots

    def release(self):
        """Return the short jobs, once they have ended."""
        (self._folder / "paused").unlink()
        short = [job for job in self._sandbox.run(self._run_id).jobs if job.key != "long"]
        return [self._sandbox.finished(job, PATIENCE_S) for job in short]

    def reclaim_the_long_job(self, aws):
        until(lambda: "long" in self.began(), "the long job to begin", PATIENCE_S)
        doomed = self.instance_of(self._attempts()[0])
        doomed.metadata.give_notice()
        doomed.await_console("reclaimed")
        until(lambda: {*aws.living()} - {doomed.id}, "an instance in its place", PATIENCE_S)
        aws.reclaim(doomed.id)
        until(lambda: not doomed.is_on, "the instance to go")
        (self._folder / "long").unlink()
        until(self._sandbox.fail_lost_jobs, "GitHub to miss the runner")
        until(lambda: len(self._attempts()) > 1, "the re-run", PATIENCE_S)
        self._sandbox.finished(self._attempts()[1], PATIENCE_S)
        killed, again = self._attempts()
        assert (killed.conclusion, again.conclusion) == ("failure", "success")
        assert self.instance_of(again) not in (None, doomed)

    def instance_of(self, job):
        return next((each for each in self._instances.played.values() if each.id in job.runner_name), None)

    def _attempts(self):
        return [job for job in self._sandbox.jobs() if job.key == "long"]

    def await_zero(self):
        until(self._instances.are_all_off, "every instance to end", PATIENCE_S)
        until(lambda: not self._sandbox.runners(), "every runner to be deregistered", PATIENCE_S)
        run = self._sandbox.run(self._run_id)
        assert (run.attempt, run.conclusion) == (2, "success")
        assert sorted(self.began()) == ["long"] * 2 + ["paused"] * (BURST - 1)
