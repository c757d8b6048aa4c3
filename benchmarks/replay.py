"""`runyard replay` as a user runs it: default against classic, its speed, and its likeness to a live demo."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks import Figures
from runyard.replay.trace import TraceJob, read_trace, write_trace

SCENARIOS = Path(__file__).parent / "scenarios"
RUNYARD = (sys.executable, "-m", "runyard")
NO_TRACES: Figures = {"trace figures": "not measured: no traces were given"}
LARGE = {"primary": 10, "standby": 50}  # 60 slots, split as the scenarios split their 12

DEMO_SPEED = 60
DEMO_SLOTS = 4  # few enough that the hour has a queue
DEMO_JOBS = 40
DEMO_LONGEST_S = 1200
# Replay and demo agree if their mean, median and p95 waits differ by no more than the larger of these.
TOLERANCE_S, TOLERANCE_SHARE = 1.0, 0.15


@dataclass(frozen=True, slots=True)
class Replayed:
    report: dict[str, Any]
    wall_s: float
    cpu_s: float
    peak_mb: float


def run(traces: Path | None) -> Figures:
    return compare(traces) | speed(traces) | demo(traces)


def compare(traces: Path | None) -> Figures:
    if traces is None:
        return NO_TRACES
    runs = {name: replayed(traces / "tilelang.csv.gz", _scenario(name)) for name in ("classic", "default")}
    figures: Figures = {}
    for name, each in runs.items():
        figures |= _waits(f"tilelang, {name}", each.report)
    classic, default = (each.report for each in runs.values())
    return figures | {
        "default / classic: over 60 s (target 1/3)": (1 - default["within_60s"])
        / (1 - classic["within_60s"]),
        "default / classic: p95 wait (target 0.5)": default["wait_p95_s"] / classic["wait_p95_s"],
        "default / classic: mean wait (target 0.55)": default["wait_mean_s"] / classic["wait_mean_s"],
        "tilelang, classic / default: CPU (target 3)": runs["classic"].cpu_s / runs["default"].cpu_s,
    }


def speed(traces: Path | None) -> Figures:
    if traces is None:
        return NO_TRACES
    with scratch() as folder:
        iree = replayed(traces / "iree.csv.gz", _large(folder, "default"))
        classic = replayed(traces / "iree.csv.gz", _large(folder, "classic"))
        short = replayed(traces / "vllm.csv.gz", _large(folder, "default"))
        long = replayed(traces / "vllm-long.csv.gz", _large(folder, "default"))
    return {
        "iree on 60 slots: elapsed (s; target 20)": iree.wall_s,
        "iree on 60 slots: CPU (s)": iree.cpu_s,
        "iree on 60 slots: CPU (ms/job)": 1000 * iree.cpu_s / iree.report["jobs"],
        "iree on 60 slots, classic / default: CPU (target 3)": classic.cpu_s / iree.cpu_s,
        "vllm-long on 60 slots: CPU (ms/job; target iree's)": 1000 * long.cpu_s / long.report["jobs"],
        "vllm, 8 of its days, on 60 slots: CPU (ms/job)": 1000 * short.cpu_s / short.report["jobs"],
        "vllm-long on 60 slots: peak memory (MB; target 500)": long.peak_mb,
        **_waits("iree on 60 slots, default", iree.report),
        **_waits("iree on 60 slots, classic", classic.report),
    }


def demo(traces: Path | None) -> Figures:
    """The demo runs jobs faster, but not its own delays. So replay gets the hour at that speed too.

    This machine's delays are measured first, on other jobs, so its load must hold steady throughout.
    """
    if traces is None:
        return NO_TRACES
    hour = _busy_hour(read_trace(traces / "tilelang.csv.gz").jobs)
    with scratch() as folder:
        start_s, exit_s = _stand_in_delays(folder)
        live = sorted(_demo_waits(_saved(folder, hour)))
        delays = dict.fromkeys(("webhook_s", "registration_s", "dispatch_s"), 0)
        table = {"live": False, "webhooks": True, "needs": False, "ignore_labels": True}
        scenario = {
            "host": {"slots": DEMO_SLOTS},
            "replay": table | {"delays": delays | {"runner_start_s": start_s, "runner_exit_s": exit_s}},
        }
        (folder / "demo.toml").write_text(tomlkit.dumps(scenario))
        report = replayed(_saved(folder, [*map(_hastened, hour)]), folder / "demo.toml").report
    figures: Figures = {
        "an hour at 60x (jobs)": len(live),
        "stand-in runner's start (s)": start_s,
        "stand-in runner's exit (s)": exit_s,
    }
    p50, p95 = (live[-(-len(live) * percent // 100) - 1] for percent in (50, 95))
    agree = len(live) == report["jobs"]
    for name, live_s in {"mean": statistics.mean(live), "p50": p50, "p95": p95}.items():
        replayed_s = report[f"wait_{name}_s"]
        figures |= {f"{name} wait, live (s)": live_s, f"{name} wait, replay (s)": replayed_s}
        agree &= abs(live_s - replayed_s) <= max(TOLERANCE_S, TOLERANCE_SHARE * live_s)
    return figures | {f"agree within {TOLERANCE_S:g} s or {TOLERANCE_SHARE:.0%}": "yes" if agree else "NO"}


PARTS = {"compare": compare, "speed": speed, "demo": demo}


def _waits(name: str, report: dict[str, Any]) -> Figures:
    return {
        f"{name}: mean wait (s)": report["wait_mean_s"],
        f"{name}: median wait (s)": report["wait_p50_s"],
        f"{name}: p95 wait (s)": report["wait_p95_s"],
        f"{name}: waited over 60 s (%)": 100 * (1 - report["within_60s"]),
        f"{name}: held (min)": report["held_minutes"],
        f"{name}: on the primary (share)": report["host_share"]["primary"],
        f"{name}: races lost (jobs)": report["races_lost"],
        f"{name}: counted calls (per job)": report["api_calls"] / report["jobs"],
    }


def replayed(trace: Path, scenario: Path) -> Replayed:
    began = time.monotonic()
    command = [*RUNYARD, "replay", str(trace), "--config", str(scenario), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Replayed(json.loads(printed), time.monotonic() - began, usage.ru_utime + usage.ru_stime, peak_mb)


def _scenario(name: str) -> Path:
    return SCENARIOS / f"hosts-{name}.toml"


def _large(folder: Path, name: str) -> Path:
    scenario = tomlkit.parse(_scenario(name).read_text()).unwrap()
    for host, slots in LARGE.items():
        table = scenario["replay"]["hosts"].setdefault(host, {})
        table |= {key: slots for key in ("slots", "standing_per_repo") if key == "slots" or key in table}
    (file := folder / f"{name}.toml").write_text(tomlkit.dumps(scenario))
    return file


def _busy_hour(recorded: list[TraceJob]) -> list[TraceJob]:
    """The first clock hour with enough jobs and no long one, so that the demo is soon over."""
    hours: dict[float, list[TraceJob]] = {}
    for job in recorded:
        if job.started_at and job.completed_at:
            hours.setdefault(job.queued_at // 3600, []).append(job)
    return next(
        jobs
        for jobs in hours.values()
        if len(jobs) >= DEMO_JOBS and all(job.completed_at - job.started_at <= DEMO_LONGEST_S for job in jobs)
    )


def _stand_in_delays(folder: Path) -> tuple[float, float]:
    """A runner's start, from jobs that find a free slot, and the rest of a slot's turn, from jobs that queue.

    They have lengths and are staggered, as real ones are. Empty jobs in step would measure a fight for cores.
    """
    rounds, length_s = 10, DEMO_SPEED * 1.0

    def job(number: int) -> TraceJob:
        at = 1e9 + min(number, DEMO_SLOTS) * length_s / DEMO_SLOTS
        return TraceJob(
            number + 1, number + 1, "acme/app", "ci", "sleep", (), at, at, at + length_s, "success"
        )

    jobs = [*map(job, range(rounds * DEMO_SLOTS))]
    waits = sorted(_demo_waits(_saved(folder, jobs)))
    start_s = statistics.median(waits[:DEMO_SLOTS])
    second, last = (statistics.mean(waits[first:][:DEMO_SLOTS]) for first in (DEMO_SLOTS, -DEMO_SLOTS))
    turn_s = (last - second) / (rounds - 2) - length_s / DEMO_SPEED
    return min(start_s, turn_s), max(0, turn_s - start_s)


def _hastened(job: TraceJob) -> TraceJob:
    times = ("queued_at", "started_at", "completed_at")
    return replace(job, **{name: getattr(job, name) / DEMO_SPEED for name in times})


def _demo_waits(trace: Path) -> list[float]:
    command = [
        *RUNYARD,
        "demo",
        "--trace",
        str(trace),
        "--speed",
        str(DEMO_SPEED),
        "--slots",
        str(DEMO_SLOTS),
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(wait) for wait in re.findall(r"waited ([\d.]+) s", printed)]


def _saved(folder: Path, jobs: list[TraceJob]) -> Path:
    with (file := folder / "jobs.csv").open("w", encoding="utf-8", newline="") as out:
        write_trace(jobs, out)
    return file


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="runyard-benchmark-") as folder:
        yield Path(folder)
