"""Figures from real processes over loopback, with no warm runner and the sandbox in a process of its own."""

import json
import math
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random

import psutil

from benchmarks import Figures
from runyard.core.cadence import HOT_REPOS
from runyard.replay.trace import read_trace
from runyard.sandbox.model import JobSpec
from tests.conftest import TOOLS
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import RUNYARD, Yard

REAL_RUNNER = TOOLS / "runner/lib/actions-runner"
REPO = "acme/r000"
HOUR_S = 3600
HOSTED = JobSpec(labels=("ubuntu-latest",), hosted=True)
UNSERVABLE = ("self-hosted", "absent")  # so that a job stays in the queue, and starts no process
SETTLE_S = 5
IDLE_S = 30
LOOK_EVERY_S = 0.1
JOBS_COUNTED = 3
TRACE_SPEED = 1500  # faster gains nothing: GitHub allows 180 registrations a minute


def run(traces: Path | None) -> Figures:
    return {name: value for part in PARTS.values() for name, value in part(traces).items()}


def registration(_traces: Path | None) -> Figures:
    delays_ms = []
    with _yard(webhooks=True) as yard:
        sandbox = yard.sandbox
        for _ in range(40):
            job = _serve(yard, JobSpec())
            sent_at = min(each.sent_at for each in sandbox.deliveries() if each.subject_id == job.id)
            delays_ms.append(1000 * (sandbox.calls("generate-jitconfig", job.queued_at)[0].at - sent_at))
    return {
        "webhook to registration call, median (ms)": statistics.median(delays_ms),
        "webhook to registration call, p95 (ms)": sorted(delays_ms)[math.ceil(0.95 * len(delays_ms)) - 1],
    }


def first_step(_traces: Path | None) -> Figures:
    name = "queued to first step, real runner, median (s)"
    if not REAL_RUNNER.exists():
        return {name: "not measured: GitHub's runner is absent; see .ci/install-tools"}
    stages = []
    with _yard(webhooks=True, runner_dir=REAL_RUNNER) as yard:
        mark = yard.folder / "mark"
        for _ in range(7):
            job = _serve(yard, JobSpec(steps=(f"touch {mark}",)))
            connected_at = next(
                call.at for call in yard.sandbox.calls(since=job.queued_at) if "/repos/" not in call.path
            )
            stages.append([at - job.queued_at for at in (mark.stat().st_mtime, connected_at, job.started_at)])
    step_s, connected_s, acquired_s = map(statistics.median, zip(*stages, strict=True))
    return {
        name: step_s,
        "  to the runner's first call (s)": connected_s,
        "  to its taking the job (s)": acquired_s,
    }


def notice(_traces: Path | None) -> Figures:
    return _side_by_side(partial(_notice, 40, spread_s=12), partial(_notice, 200, spread_s=20))


def _notice(repos: int, spread_s: float) -> Figures:
    """One job in each hot repo and in 20 others, at random times. The hot ones are hot by their past."""
    random, names = Random(0), _names(repos)
    hot = random.sample(names, HOT_REPOS)
    others = random.sample(sorted(set(names) - set(hot)), 20)
    with _yard(repos, hot=hot) as yard:
        time.sleep(SETTLE_S)
        began = time.time()
        due = sorted((began + random.uniform(0, spread_s), repo) for repo in hot + others)
        queued_at, notice_s = {}, {}
        while len(notice_s) < len(hot + others) and time.time() < began + 180:
            while due and due[0][0] <= time.time():
                repo = due.pop(0)[1]
                queued_at[repo] = yard.sandbox.queue_job(repo, labels=UNSERVABLE).queued_at
            for job in yard.state()["waiting"]:
                notice_s.setdefault(job["repo"], time.time() - queued_at[job["repo"]])
            time.sleep(LOOK_EVERY_S)
        refused = sum(yard.sandbox.counters().violations.values())
    return {
        f"polling {repos} repos: worst notice in {kind} (s)": max(
            notice_s.get(each, math.inf) for each in group
        )
        for kind, group in (("the 20 most active", hot), ("20 of the rest", others))
    } | {f"polling {repos} repos: over a rate limit (calls)": refused}


def calls(_traces: Path | None) -> Figures:
    return _side_by_side(
        *(partial(_calls, webhooks, steps) for webhooks in (True, False) for steps in (1, 20))
    )


def _calls(webhooks: bool, steps: int) -> Figures:
    """Lone jobs of 10 s, one after another, with what the controller asks in the seconds after each."""
    with _yard(webhooks=webhooks) as yard:
        _serve(yard, JobSpec())
        time.sleep(SETTLE_S)
        before = _counted(yard)
        for _ in range(JOBS_COUNTED):
            _serve(yard, JobSpec(steps=(f"sleep {10 / steps}",) * steps))
            time.sleep(3)
        per_job = (_counted(yard) - before) / JOBS_COUNTED
    return {f"{_mode(webhooks)}, {steps}-step jobs of 10 s (counted calls/job)": per_job}


def idle(_traces: Path | None) -> Figures:
    return _side_by_side(*(partial(_idle, repos, False) for repos in (3, 40, 200)), partial(_idle, 40, True))


def _idle(repos: int, webhooks: bool) -> Figures:
    with _yard(repos, webhooks=webhooks) as yard:
        if webhooks:
            for repo in _names(repos):
                yard.sandbox.queue_run(repo, [HOSTED])
        time.sleep(2 * SETTLE_S)
        process = psutil.Process(yard.process.pid)
        asked = {call.path for call in yard.sandbox.calls()}
        calls_before, cpu_before_s = _counted(yard), _cpu_s(process)
        time.sleep(IDLE_S)
        new_listings = {call.path for call in yard.sandbox.calls()} - asked  # no ETag could spare these
        name = f"idle for {IDLE_S} s, {repos} repos, {_mode(webhooks)}"
        return {
            f"{name}: CPU (% of a core)": 100 * (_cpu_s(process) - cpu_before_s) / IDLE_S,
            f"{name}: resident (MB)": process.memory_info().rss / 1e6,
            f"{name}: counted (calls)": _counted(yard) - calls_before,
            f"{name}: of those, a listing's first (calls)": len(new_listings),
        }


def trace_day(traces: Path | None) -> Figures:
    if traces is None:
        return {"a day of tilelang through the demo": "not measured: no traces were given"}
    path = traces / "tilelang.csv.gz"
    days = Counter(datetime.fromtimestamp(job.queued_at, UTC).date() for job in read_trace(path).jobs)
    day = days.most_common(1)[0][0]
    command = [*RUNYARD, "demo", f"--trace={path}", f"--day={day}", f"--speed={TRACE_SPEED}", "--json"]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    name = f"demo of tilelang's {day} at {TRACE_SPEED}x"
    return {
        f"{name}: played (jobs)": summary["jobs"],
        f"{name}: succeeded (jobs)": summary["succeeded"],
        f"{name}: most at once, on {summary['slots']} slots (jobs)": summary["most_at_once"],
        f"{name}: left behind (registrations)": summary["registrations_left"],
        f"{name}: counted (calls/job)": summary["counted_calls"] / summary["jobs"],
        f"{name}: took (s)": summary["elapsed_s"],
    }


PARTS = {part.__name__: part for part in (registration, first_step, notice, calls, idle, trace_day)}


@contextmanager
def _yard(
    repos: int = 1, *, webhooks: bool = False, hot: Sequence[str] = (), **host: object
) -> Iterator[Yard]:
    """Each repo has an old run, and the hot ones have recent ones too."""
    names = _names(repos)
    with tempfile.TemporaryDirectory() as folder, running_sandbox(*names, own_process=True) as sandbox:
        for repo in names:
            sandbox.queue_run(repo, [HOSTED], age_s=240 * HOUR_S)
        for repo in [*hot] * 5:
            sandbox.queue_run(repo, [HOSTED], age_s=HOUR_S)
        with Yard(Path(folder), sandbox, webhooks=webhooks, github={"repos": names}, host=host) as yard:
            yard.start()
            until(lambda: [each for each in yard.state()["hosts"] if not each["blocked"]], "the host")
            yield yard


def _serve(yard: Yard, spec: JobSpec):
    """Return once its runner is gone too. It looks seldom, to leave the cores to what is measured."""
    job = yard.sandbox.queue_run(REPO, [spec]).jobs[0]
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and not (job.ended_at and not yard.runners()):
        time.sleep(2 * LOOK_EVERY_S)
        job = yard.sandbox.job(job.id)
    if job.conclusion != "success":
        raise RuntimeError(f"a job did not succeed: {job}")
    return job


def _side_by_side(*measures: Callable[[], Figures]) -> Figures:
    """For measures that mostly wait, each on a controller and a sandbox of its own."""
    with ThreadPoolExecutor(len(measures)) as pool:
        results = [pool.submit(measure) for measure in measures]
    return {name: value for result in results for name, value in result.result().items()}


def _names(repos: int) -> list[str]:
    return [f"acme/r{index:03}" for index in range(repos)]


def _mode(webhooks: bool) -> str:
    return "webhooks" if webhooks else "polling"


def _counted(yard: Yard) -> int:
    return sum(yard.sandbox.counters().counted.values())


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system
