"""The promises about re-runs, held against what really befell each job."""

from collections.abc import Collection

from runyard.core.calls import ReadEnding, Rerun
from runyard.core.facts import Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import Decision, RunnerEvent
from runyard.core.reasons import Reason
from runyard.core.reruns import CLOCK_SLACK_S
from runyard.replay.instance import Instance
from runyard.replay.listener import FAILING_STEP
from runyard.replay.simulation.broken import require
from runyard.replay.world import World
from runyard.sandbox.model import Conclusion, Job, Killer, Run
from runyard.sandbox.model.runs import follows

# A shutdown can fail a step, so a failure this close to an instance's end may be put down to it.
DOUBT_S = 120.0
_UNHARMED = (Conclusion.SUCCESS, Conclusion.SKIPPED)


class Amends:
    def __init__(self, world: World, forced: Collection[str]) -> None:
        self.reported: dict[int | str, Reason] = {}  # by job, or by runner where the job was not known
        self._world = world
        self._forced = forced
        self._hosts: dict[str, str] = {}  # by runner
        self._raced: set[str] = set()  # runners that got a job as we removed them, which is reported as that
        self._read_at: dict[int, float] = {}  # by run
        self._uncovered: set[str] = set()  # repos that were left out of the config at some time

    def check(self, fleet: Fleet, _facts: list[Fact], outcome: Outcome) -> None:
        world = self._world
        self._uncovered.update(name for name in world.github.repos if not fleet.policy.covers(name))
        self._hosts.update((name, each.host) for name, each in outcome.changes.intents.items() if each)
        for call in outcome.calls:
            if type(call) is ReadEnding:
                self._read_at[call.run_id] = world.now
            elif type(call) is Rerun:
                self._check_rerun(world.github.runs.by_id[call.run_id])
        for entry in outcome.history:
            if type(entry) is RunnerEvent and entry.reason is Reason.RACE_LOST:
                self._raced.add(entry.runner)
            elif type(entry) is Decision and entry.action == "no-rerun":
                self.reported[entry.job_id or entry.runner] = entry.reason
                if entry.job_id is not None:
                    self._check_reason(world.github.runs.jobs[entry.job_id], entry.reason)

    def owed(self) -> list[str]:
        """Killed jobs that have been neither run again, by anyone, nor reported."""
        return [
            f"killed and forgotten: {job.id} on {job.runner.name}"
            for job in self._world.github.runs.jobs.values()
            if job.runner and job.attempt == job.run.attempt and self._is_owed(job)
            if self.reported.keys().isdisjoint((job.id, job.runner.name))
            if job.runner.name not in self._raced
        ]

    def _is_owed(self, job: Job) -> bool:
        if not _was_killed(job) or job.runner is None or job.run.repo.name in self._uncovered:
            return False
        if (instance := self._instance(job)) is not None:
            return instance.id not in self._forced and (
                job in instance.killed or job.killed_by is Killer.LOST
            )
        own = self._world.controller.policy.reruns.own_hosts and job.runner.name in self._hosts
        return own and job.killed_by is Killer.LOST

    def _instance(self, job: Job) -> Instance | None:
        return self._world.cloud.instances.get(self._hosts.get(job.runner.name, "")) if job.runner else None

    def _is_doubtful(self, job: Job) -> bool:
        instance = self._instance(job)
        ended_at = instance and instance.ended_at
        return bool(ended_at and job.ended_at and job.ended_at >= ended_at - DOUBT_S)

    def _check_rerun(self, run: Run) -> None:
        read_at = self._read_at[run.id]
        if run.started_at >= read_at:  # somebody else has just begun the next attempt
            return
        failed = [job for job in run.jobs if job.conclusion is Conclusion.FAILURE]
        own = [
            job for job in failed if FAILING_STEP in job.spec.steps and job.killed_by is None and job.runner
        ]
        own = [job for job in own if not _looks_like_gate(job, failed)]
        require(all(map(self._is_doubtful, own)), "re-runs: a run that failed by itself was re-run", run.id)
        harmed = any(_was_killed(job) or self._is_doubtful(job) for job in failed)
        require(harmed, "re-runs: a run with no killed job was re-run", run.id)
        require(not run.cancelled, "re-runs: a cancelled run was re-run", run.id)
        newer = [other for other in run.repo.runs.values() if other.created_at < read_at]
        require(
            not any(follows(other, run) for other in newer), "re-runs: a superseded run was re-run", run.id
        )
        cap = self._world.controller.policy.reruns.max_attempt
        require(run.attempt < cap, "re-runs: a run was re-run past the cap", run.id)

    def _check_reason(self, job: Job, reason: Reason) -> None:
        run, reruns = job.run, self._world.controller.policy.reruns
        if job.attempt < run.attempt:
            return
        others = (each for each in run.jobs if each.conclusion not in _UNHARMED and not _is_shut_gate(each))
        true = {
            Reason.RUN_CANCELLED: run.conclusion is Conclusion.CANCELLED,
            Reason.SUPERSEDED: self._world.github.runs.is_superseded(run),
            Reason.RERUN_CAP: run.attempt >= reruns.max_attempt,
            Reason.RERUNS_OFF: not (reruns.pools if self._instance(job) else reruns.own_hosts),
            Reason.OWN_FAILURE: any(not self._is_owed(each) for each in others),
        }
        require(true.get(reason, True), "8: a killed job was not re-run, for a false reason", job.id, reason)


def _looks_like_gate(job: Job, failed: list[Job]) -> bool:
    """GitHub does not say what a job needs, and one that fails at once after a kill shows nothing else."""
    return job.spec.duration_s < 1 and any(
        _was_killed(each) and (each.ended_at or 0) <= job.created_at + CLOCK_SLACK_S for each in failed
    )


def _is_shut_gate(job: Job) -> bool:
    return job.spec.gate and job.conclusion is Conclusion.FAILURE and not (job.killed_by or job.annotations)


def _was_killed(job: Job) -> bool:
    return job.conclusion is Conclusion.FAILURE and job.killed_by in (
        Killer.LOST,
        Killer.SIGNAL,
        Killer.DELETE,
    )
