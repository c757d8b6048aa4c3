"""People who push, approve, cancel and re-run."""

from dataclasses import replace
from random import Random

from runyard.replay.listener import FAILING_STEP
from runyard.replay.simulation.service import could_ever_run
from runyard.replay.world import World
from runyard.sandbox.model import Conclusion, Head, JobSpec, Run, Status

_LABEL_SETS = (("self-hosted",), ("self-hosted", "Linux"), ("self-hosted", "gpu"), ("ios",), ("gpu", "ios"))


class Developers:
    def __init__(self, world: World, random: Random, fallible: bool) -> None:
        """`fallible` ones have branches, gates, fail-fast matrices and failing tests."""
        self._fallible = fallible
        self._world = world
        self._random = random

    def scatter(self, count: int, span_s: float) -> None:
        for _ in range(count):
            self._world.clock.after(self._random.uniform(0, span_s), self._push)

    def tidy_up(self) -> None:
        """They approve all that is held, and cancel the jobs that no runner could ever get, and no others."""
        world = self._world
        for job in list(world.github.runs.jobs.values()):
            if job.status is Status.QUEUED and job.assignee is None and not job.spec.hosted:
                offered = job in job.run.repo.scope.unassigned.get(job.wants, ())
                if not (offered and could_ever_run(world, job)):
                    world.github.cancel_job(job, world.now)
        self._approve(*world.github.runs.by_id.values())

    def _push(self) -> None:
        world, random = self._world, self._random
        specs = [self._job(index) for index in range(random.choice((1, 1, 2, 3, 6)))]
        [repo] = random.choices(list(world.github.repos.values()), (6, 3, 3, 1))
        head = Head()
        if self._fallible:
            specs, head = self._complicated(specs), Head(f"branch-{random.randrange(12)}")
        run = world.github.queue_run(repo, specs, world.now, head=head)
        world.clock.after(random.uniform(0, 100), self._approve, run)
        if random.random() < 0.25:
            world.clock.after(random.choice((0.5, 3, 7, 30, 250)), self._cancel_or_rerun, run)

    def _job(self, index: int) -> JobSpec:
        random = self._random
        hosted = random.random() < 0.1
        return JobSpec(
            f"job{index}",
            ("ubuntu-latest",) if hosted else random.choice(_LABEL_SETS),
            needs=("job0",) if index and random.random() < 0.3 else (),
            name=random.choice(("test", f"job{index}")),
            hold=random.choices((None, "waiting", "pending"), (18, 1, 1))[0],
            hosted=hosted,
            duration_s=random.choice((0.05, 3, 20, 60, 200)),
            timeout_s=150 if random.random() < 0.1 else 21_600,
        )

    def _complicated(self, specs: list[JobSpec]) -> list[JobSpec]:
        random = self._random
        specs = [replace(spec, steps=(FAILING_STEP,)) if random.random() < 0.07 else spec for spec in specs]
        if random.random() < 0.2:
            leg = JobSpec("matrix", duration_s=200, fail_fast=True)
            specs += [replace(leg, name=f"leg {number}") for number in range(2)]
        if random.random() < 0.3:
            specs.append(JobSpec("gate", needs=tuple(spec.key for spec in specs), duration_s=3, gate=True))
        return specs

    def _approve(self, *runs: Run) -> None:
        for job in [job for run in runs for job in run.jobs]:
            if job.status in (Status.WAITING, Status.PENDING):
                self._world.github.approve(job, self._world.now)

    def _cancel_or_rerun(self, run: Run) -> None:
        world = self._world
        if run.status is Status.COMPLETED:
            failed_only = self._random.random() < 0.5 and run.conclusion is not Conclusion.SUCCESS
            world.github.rerun(run, world.now, failed_only=failed_only)
        else:
            world.github.cancel(run, world.now)
            if self._random.random() < 0.5:
                world.clock.after(20, self._cancel_or_rerun, run)
