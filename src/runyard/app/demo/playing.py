"""Playing jobs on the real controller and agents, against the sandbox."""

import asyncio
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from runyard.app.daemon import Daemon
from runyard.app.demo.hosts import StandInCloud
from runyard.app.demo.work import Work
from runyard.core.commands import SleepPool
from runyard.core.facts import Recalled
from runyard.core.fleet import Fleet
from runyard.sandbox.control import Sandbox
from runyard.sandbox.model import Conclusion, JobSpec
from runyard.sandbox.views import JobView

LOOK_EVERY_S = 0.1
SETTLE_WITHIN_S = 20.0


@dataclass(frozen=True, slots=True)
class Summary:
    """From the sandbox's records, not from the controller's."""

    runner: str
    slots: int  # of the hosts, and of all that the pool may launch
    jobs: int
    succeeded: int
    most_at_once: int
    wait_p50_s: float | None
    wait_max_s: float | None
    counted_calls: int
    registrations_left: int
    instances_launched: int
    instances_left: int
    elapsed_s: float


class Demo:
    def __init__(
        self, sandbox: Sandbox, daemon: Daemon, cloud: StandInCloud, work: Work, real_runner: bool
    ) -> None:
        self.daemon = daemon
        self.work = work
        self.ended: list[JobView] = []
        self.sandbox = sandbox
        self._cloud = cloud
        self._real_runner = real_runner
        self._open: set[int] = set()
        self._started_at = time.monotonic()
        self._calls_before = self._counted_calls()

    @property
    def runner(self) -> str:
        if self._real_runner:
            return f"GitHub's real runner, from {self.daemon.settings.host.runner_dir}"
        return "a light stand-in for GitHub's runner"

    async def play(self, patience_s: float) -> None:
        """Until all jobs have ended and the pool is at zero, or `patience_s` passes with none running."""
        self.sandbox.set_webhook(f"{self.daemon.url}/webhook", (self.daemon.webhook_secret or b"").decode())
        self.daemon.controller.observe(Recalled(self.work.usual_s))
        self._started_at = moved_at = time.monotonic()
        feeding = asyncio.create_task(self._feed())
        try:
            while (self._open or not feeding.done()) and time.monotonic() < moved_at + patience_s:
                await asyncio.sleep(LOOK_EVERY_S)
                jobs = [self.sandbox.job(job_id) for job_id in sorted(self._open)]
                self.ended += [job for job in jobs if job.ended_at is not None]
                self._open -= {job.id for job in jobs if job.ended_at is not None}
                if not jobs or any(job.started_at is not None for job in jobs):
                    moved_at = time.monotonic()
            await self._until(lambda fleet: not fleet.instances)
        finally:
            if feeding.done():
                feeding.result()
            feeding.cancel()

    async def _feed(self) -> None:
        runs: dict[int, int] = {}
        for arrival in self.work.arrivals:
            await asyncio.sleep(self._started_at + arrival.after_s - time.monotonic())
            # A runner cancels a step by signalling its shell, which would first wait for its child.
            step = f"exec sleep {arrival.duration_s:.3f}"
            spec = JobSpec("job", arrival.labels, (step,), name=arrival.name)
            if arrival.run in runs:
                self._open.add(self.sandbox.add_job(runs[arrival.run], spec).id)
            else:
                run = self.sandbox.queue_run(
                    arrival.repo, [spec], arrival.workflow, later=arrival.jobs_in_run - 1
                )
                runs[arrival.run] = run.id
                self._open.add(run.jobs[0].id)

    async def clear_up(self) -> None:
        """Runners outlive a controller by design, but these have nowhere to report without the sandbox."""
        for job_id in self._open:
            if self.sandbox.job(job_id).ended_at is None:
                self.sandbox.cancel_job(job_id)
        await self.daemon.wind_down()
        if self._cloud.running:
            await self.daemon.command(SleepPool(""))
        await self._until(
            lambda fleet: (
                not any(runner.holds_slot for runner in fleet.runners.values())
                and not any(runner.is_busy for runner in fleet.standing.values())
                and not fleet.instances
            )
        )

    async def _until(self, holds: Callable[[Fleet], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_WITHIN_S):
                await self.daemon.controller.until(holds)

    def summary(self) -> Summary:
        ran = [(job.started_at, job.ended_at, job.queued_at or 0) for job in self.ended if job.started_at]
        waits = [started_at - queued_at for started_at, _, queued_at in ran]
        running = most = 0
        state = self.daemon.state(0)
        for _, change in sorted(edge for start, end, _ in ran for edge in ((start, 1), (end, -1))):
            running += change
            most = max(most, running)
        return Summary(
            runner="real" if self._real_runner else "stand-in",
            slots=sum(host.slots for host in state.hosts if not host.pool)
            + sum(pool.max * pool.slots for pool in state.pools),
            jobs=self.work.total or len(self.ended),
            succeeded=sum(job.conclusion is Conclusion.SUCCESS for job in self.ended),
            most_at_once=most,
            wait_p50_s=round(statistics.median(waits), 3) if waits else None,
            wait_max_s=round(max(waits), 3) if waits else None,
            counted_calls=self._counted_calls() - self._calls_before,
            registrations_left=sum(runner.ephemeral for runner in self.sandbox.runners()),
            instances_launched=len(self._cloud.instances),
            instances_left=len(self._cloud.running),
            elapsed_s=round(time.monotonic() - self._started_at, 1),
        )

    def _counted_calls(self) -> int:
        return sum(self.sandbox.counters().counted.values())
