"""The default pool against the classic one, in wait and in instance-hours."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks import Figures
from benchmarks.replay import NO_TRACES, SCENARIOS, replayed, scratch

TRACES = ("tilelang", "iree", "vllm")
POLICIES = ("classic", "default")


def run(traces: Path | None) -> Figures:
    return compare(traces) | baked(traces) | own(traces)


def compare(traces: Path | None) -> Figures:
    return _compared(traces, "240 s boot", {}, {"wait": "; target 0.6", "hours": "; target 1"})


def baked(traces: Path | None) -> Figures:
    return _compared(traces, "45 s boot (assumed)", {"pools": {"ec2": {"boot_s": 45}}}, {})


def own(traces: Path | None) -> Figures:
    return _compared(traces, "6 own slots in front", {"hosts": {"own": {"slots": 6}}}, {})


PARTS = {"compare": compare, "baked": baked, "own": own}


def _compared(traces: Path | None, case: str, changes: dict[str, Any], targets: dict[str, str]) -> Figures:
    """Both policies get the `changes`, which are to the [replay] table."""
    if traces is None:
        return NO_TRACES
    with scratch() as folder, ThreadPoolExecutor(cpu_count()) as threads:
        files = {policy: _scenario(folder, policy, changes) for policy in POLICIES}
        runs = {
            (trace, policy): threads.submit(replayed, traces / f"{trace}.csv.gz", files[policy])
            for trace in TRACES
            for policy in POLICIES
        }
        reports = {key: each.result().report for key, each in runs.items()}
    figures: Figures = {}
    for (trace, policy), report in reports.items():
        figures[f"{case}: {trace}, {policy}"] = (
            f"mean wait {report['wait_mean_s']:.1f} s, p95 {report['wait_p95_s']:.0f} s, "
            f"{report['instance_hours']:,.0f} instance-hours, {report['launches']:,} launches"
        )
    for name, key in (("wait", "wait_mean_s"), ("hours", "instance_hours")):
        ratios = [reports[trace, "default"][key] / reports[trace, "classic"][key] for trace in TRACES]
        label = f"{case}: default / classic, {name} (geometric mean{targets.get(name, '')})"
        figures[label] = statistics.geometric_mean(ratios)
    return figures


def _scenario(folder: Path, policy: str, changes: dict[str, Any]) -> Path:
    scenario = tomlkit.parse((SCENARIOS / f"cloud-{policy}.toml").read_text()).unwrap()
    for kind, tables in changes.items():
        for name, table in tables.items():
            scenario["replay"].setdefault(kind, {}).setdefault(name, {}).update(table)
    (file := folder / f"{policy}.toml").write_text(tomlkit.dumps(scenario))
    return file
