"""What a replay comes to. It is read from GitHub's records and the hosts', never from the controller's."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runyard.replay.whatif.reading import UNMANAGED, LeftOut, Reading
from runyard.replay.whatif.setup import Setup
from runyard.replay.world import World
from runyard.sandbox.model import Job, Killer

HOUR_S = 3600
MOST_UNFIT_LISTED = 10


@dataclass(frozen=True, slots=True)
class Unfit:
    labels: tuple[str, ...]
    jobs: int


@dataclass(frozen=True, slots=True)
class Figures:
    """The waits are None when no job was replayed."""

    jobs: int
    wait_mean_s: float | None
    wait_p50_s: float | None
    wait_p95_s: float | None
    wait_max_s: float | None
    within_60s: float | None
    peak_queue: int
    held_minutes: float
    hold_timeouts: int
    queue_timeouts: int
    races_lost: int
    drains: int
    api_calls: int
    runner_hours: float
    instance_hours: float
    cost: float
    launches: int
    peak_instances: int
    host_share: dict[str, float]
    host_slots: dict[str, int]
    left_out: dict[LeftOut, int]
    unfit_labels: list[Unfit]


@dataclass(frozen=True, slots=True)
class Result:
    figures: Figures
    waits_s: Sequence[float]  # sorted


def share_within(waits_s: Sequence[float], limit_s: float) -> float:
    return bisect_right(waits_s, limit_s) / len(waits_s) if waits_s else 0


def peak_overlap(starts: Sequence[float], ends: Sequence[float]) -> int:
    """The most spans that were open at once."""
    closings = sorted(ends)
    return max(
        (opened - bisect_right(closings, at) for opened, at in enumerate(sorted(starts), 1)), default=0
    )


class Tally:
    """Counts from when it is made."""

    def __init__(self, world: World, setup: Setup, reading: Reading) -> None:
        self.drains = 0
        self._world = world
        self._setup = setup
        self._reading = reading
        self._queued_at: list[float] = []
        self._waited_until: list[float] = []
        self._job_s = dict.fromkeys(setup.slots, 0.0)
        self._began_at = self._last_job_ended_at = world.now
        self._hold_timeouts = self._queue_timeouts = self._races_lost = 0
        self._calls_before = world.github.meter.counted.total()
        for host in world.hosts.values():
            host.uptime.restart()

    @property
    def jobs(self) -> int:
        return len(self._queued_at)

    def add(self, job: Job) -> None:
        """Call it as the job ends. One that never reached its first step waited until then."""
        now, began_at = self._world.now, self._world.first_step_at(job)
        self._last_job_ended_at = now
        self._queued_at.append(job.created_at)
        self._waited_until.append(now if began_at is None else began_at)
        if began_at is not None and job.runner is not None:
            host = self._world.host_of(job.runner) or UNMANAGED
            if instance := self._world.cloud.instances.get(host):
                host = instance.spec.name
            self._job_s[host] = self._job_s.get(host, 0) + now - began_at
        self._hold_timeouts += job.killed_by is Killer.TIMEOUT
        self._queue_timeouts += job.started_at is None
        self._races_lost += bool(job.beaten or job.requeued or job.killed_by not in (None, Killer.TIMEOUT))

    def result(self) -> Result:
        """It has nothing yet of the pools' instances."""
        reading, machines = self._reading, self._setup.machines
        hosts = {machine.spec.name: self._world.hosts[machine.spec.name] for machine in machines}
        spans = zip(self._queued_at, self._waited_until, strict=True)
        waits = sorted(round(until - since, 3) for since, until in spans)
        paid = [
            (machine.cost_per_hour, hosts[machine.spec.name].uptime.in_use_s / HOUR_S)
            for machine in machines
            if machine.cost_per_hour
        ]
        job_s = sum(self._job_s.values()) or 1
        left_out = Counter(map(reading.left_out, reading.jobs))
        figures = Figures(
            jobs=len(waits),
            wait_mean_s=round(math.fsum(waits) / len(waits), 3) if waits else None,
            wait_p50_s=_percentile(waits, 50),
            wait_p95_s=_percentile(waits, 95),
            wait_max_s=_percentile(waits, 100),
            within_60s=round(share_within(waits, 60), 6) if waits else None,
            peak_queue=peak_overlap(self._queued_at, self._waited_until),
            held_minutes=round(math.fsum(sum(host.hook.held_s.values()) for host in hosts.values()) / 60, 3),
            hold_timeouts=self._hold_timeouts,
            queue_timeouts=self._queue_timeouts,
            races_lost=self._races_lost,
            drains=self.drains,
            api_calls=self._world.github.meter.counted.total() - self._calls_before,
            runner_hours=round(math.fsum(host.uptime.runner_s for host in hosts.values()) / HOUR_S, 4),
            instance_hours=round(math.fsum(hours for _, hours in paid), 4),
            cost=round(math.fsum(price * hours for price, hours in paid), 4),
            launches=0,
            peak_instances=0,
            host_share={name: round(seconds / job_s, 6) for name, seconds in self._job_s.items()},
            host_slots=self._setup.slots,
            left_out={cause: left_out[cause] for cause in LeftOut},
            unfit_labels=[Unfit(*each) for each in reading.unfit_labels().most_common(MOST_UNFIT_LISTED)],
        )
        return Result(figures, waits)

    def with_instances(self, result: Result) -> Result:
        """Once the pools have shrunk. Those that a `min` keeps count until all else has ended."""
        cloud, own = self._world.cloud, result.figures
        instances = cloud.instances.values()
        until = max(self._last_job_ended_at, *(each.ended_at or 0 for each in instances))
        hours = {each: each.billed_s(self._began_at, until) / HOUR_S for each in instances}
        runner_s = math.fsum(each.host.uptime.runner_s for each in instances if each.host)
        figures = replace(
            own,
            runner_hours=round(own.runner_hours + runner_s / HOUR_S, 4),
            instance_hours=round(own.instance_hours + math.fsum(hours.values()), 4),
            cost=round(own.cost + math.fsum(each.spec.hourly_usd * hours[each] for each in instances), 4),
            launches=len(instances),
            peak_instances=cloud.peak,
        )
        return Result(figures, result.waits_s)


def _percentile(waits_s: Sequence[float], percent: int) -> float | None:
    """The least wait that this share of the jobs kept within."""
    return waits_s[math.ceil(len(waits_s) * percent / 100) - 1] if waits_s else None
