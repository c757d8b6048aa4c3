"""A large fleet on the virtual clock: is a burst served as fast as GitHub's limits allow, and within them?"""

import statistics
import time
from pathlib import Path

from benchmarks import Figures
from runyard.core.hosts import HostSpec
from runyard.core.policy import Policy
from runyard.replay.clock import Delays
from runyard.replay.world import World
from runyard.sandbox.model import JobSpec, Limits
from runyard.sandbox.model.meter import HOUR_S, WRITE_POINTS

HOSTS, SLOTS_PER_HOST, REPOS, JOBS = 500, 10, 1000, 5000
JOB_S = 2400.0  # longer than the burst takes to start, so that every slot is used
LABELS = frozenset(("self-hosted", "linux", "x64"))
# Hourly quotas: that of an App installed on this many repos, and that of a user's token.
CASES = {
    "App": Limits(primary_per_hour=12_500),
    "App, content limits": Limits(primary_per_hour=12_500, jit_is_content=True),
    "token": Limits(),
}


def run(traces: Path | None) -> Figures:
    return {f"{case}: {name}": each for case, limits in CASES.items() for name, each in burst(limits).items()}


def burst(limits: Limits, hosts: int = HOSTS, repos: int = REPOS, jobs: int = JOBS) -> Figures:
    names = [f"acme/r{index}" for index in range(repos)]
    specs = [HostSpec(f"h{index}", SLOTS_PER_HOST, "linux", "x64", LABELS) for index in range(hosts)]
    policy = Policy(frozenset(names), content_limits=limits.jit_is_content)
    # A report with no news changes nothing here, and 500 hosts make a million of them in nine hours.
    world = World(policy, specs, webhooks=True, limits=limits, delays=Delays(agent_report_s=HOUR_S))
    added = [world.github.add_repo(name) for name in names]
    world.start()
    for repo in added:
        world.github.queue_run(repo, [JobSpec(labels=("ubuntu-latest",), hosted=True)], world.now)
    world.run_for(2 * HOUR_S + 1)

    began_at, cpu_began_s = world.now, time.process_time()
    run = [JobSpec(key=f"job{index}", duration_s=JOB_S) for index in range(jobs // repos)]
    queued = [job for repo in added for job in world.github.queue_run(repo, run, world.now).jobs]
    if not world.run_until(lambda: all(job.ended_at for job in queued), 24 * HOUR_S, every_s=600):
        raise RuntimeError("some jobs never ended")
    waits_s = [(job.started_at or 0) - began_at for job in queued]
    soonest_s = soonest_starts_s(limits, len(queued))
    return {
        "last job starts (s)": max(waits_s),
        "the limits allow (s)": soonest_s[-1],
        "mean wait / that which the limits allow": statistics.fmean(waits_s) / statistics.fmean(soonest_s),
        "over a rate limit (calls)": world.github.meter.violations.total(),
        "failed (jobs)": sum(job.conclusion != "success" for job in queued),
        "CPU, the model's included (s)": time.process_time() - cpu_began_s,
    }


def soonest_starts_s(limits: Limits, jobs: int) -> list[float]:
    """If each job cost one call, and nothing else cost any or took any time."""
    windows = [(limits.points_per_minute // WRITE_POINTS, 60.0), (limits.primary_per_hour or jobs, HOUR_S)]
    if limits.jit_is_content:
        windows += [(limits.content_per_minute, 60.0), (limits.content_per_hour, HOUR_S)]
    starts_s: list[float] = []
    for index in range(jobs):
        starts_s.append(
            max([0.0, *(starts_s[index - most] + span_s for most, span_s in windows if index >= most)])
        )
    return starts_s
