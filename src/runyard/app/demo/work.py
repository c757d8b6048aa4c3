"""The jobs that a demo plays: generated, or from a history."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from random import Random

from runyard.core.jobs import JobKey
from runyard.replay.trace import TraceJob

REPOS = ("acme/app", "acme/api", "acme/site")
STANDING_REPO = "acme/tools"  # served by standing runners, in the endless demo
LANE_LABEL = "browser"
STUDIO, STANDBY, POOL = "studio", "mini", "burst"
_PIPELINE = (("lint", 0.4), ("test", 1.2), ("build", 0.9), ("e2e", 1.5))  # each job's usual seconds
_PUSHES_IN_A_BATCH = 3
_ENDLESS_PACE = 9  # times slower, so that the eye can follow it

# For the lint to read. The jobs that are played do not come from it.
WORKFLOW_FILE = """\
name: ci
on: [push, pull_request]
jobs:
  test:
    runs-on: self-hosted
    timeout-minutes: 30
    steps:
      - run: make test
  e2e:
    runs-on: [self-hosted, browser]
    steps:
      - run: make e2e
  train:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - run: make train
"""


@dataclass(frozen=True, slots=True)
class Arrival:
    after_s: float  # from the start of the demo
    repo: str
    workflow: str
    run: int
    jobs_in_run: int
    name: str
    labels: tuple[str, ...]
    duration_s: float


@dataclass(frozen=True, slots=True)
class Work:
    repos: tuple[str, ...]
    arrivals: Iterable[Arrival]  # in order of time
    total: int | None  # None if it has no end
    usual_s: dict[JobKey, float] = field(default_factory=dict)  # as a fleet with a past would know them


def generated(once: bool) -> Work:
    if once:
        total = _PUSHES_IN_A_BATCH * len(_PIPELINE)
        return Work(REPOS, itertools.islice(_pushes(Random(0), REPOS, pace=1.5), total), total)
    repos = (*REPOS, STANDING_REPO)
    usual_s = {(repo, "ci", name): each_s * _ENDLESS_PACE for repo in repos for name, each_s in _PIPELINE}
    return Work(repos, _pushes(Random(0), repos, _ENDLESS_PACE), None, usual_s)


def _pushes(random: Random, repos: tuple[str, ...], pace: float) -> Iterator[Arrival]:
    after_s = 0.0
    for run in itertools.count():
        repo = repos[run % len(repos)]
        for name, usual_s in _PIPELINE:
            in_lane = name == "e2e" and repo != STANDING_REPO
            labels = ("self-hosted", LANE_LABEL) if in_lane else ("self-hosted",)
            duration_s = usual_s * pace * random.uniform(0.7, 1.3)
            yield Arrival(after_s, repo, "ci", run, len(_PIPELINE), name, labels, duration_s)
        after_s += pace * (6 if (run + 1) % len(repos) == 0 else 0.2)


def recorded(jobs: list[TraceJob], day: date | None, speed: float) -> Work:
    """Labels are left out, since one host stands for all of the project's. So are jobs that never ran."""
    ran = [
        (job, job.completed_at - job.started_at)
        for job in jobs
        if job.started_at is not None
        and job.completed_at is not None
        and day in (None, datetime.fromtimestamp(job.queued_at, UTC).date())
    ]
    runs = Counter((job.repo, job.run_id) for job, _ in ran)
    numbers = {key: number for number, key in enumerate(runs)}
    arrivals = [
        Arrival(
            (job.queued_at - ran[0][0].queued_at) / speed,
            _repo_name(job.repo),
            job.workflow,
            numbers[job.repo, job.run_id],
            runs[job.repo, job.run_id],
            job.name,
            ("self-hosted",),
            duration_s / speed,
        )
        for job, duration_s in ran
    ]
    return Work(tuple(sorted({arrival.repo for arrival in arrivals})), arrivals, len(arrivals))


def _repo_name(recorded_name: str) -> str:
    words = [re.sub(r"[^a-z0-9]+", "-", part).strip("-")[:39] for part in recorded_name.lower().split("/")]
    return "/".join(word or "trace" for word in ["", *words][-2:])
