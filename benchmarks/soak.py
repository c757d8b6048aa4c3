"""A real fleet under steady work and seeded faults. It fails if a promise is broken or anything grows.

The controller and the measured agent are killed only in the first sixth, as a restart would hide a leak.
"""

import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

from benchmarks import Figures
from benchmarks._soak_faults import Faults
from benchmarks._soak_growth import STANDING_FOLDERS, Gauges
from benchmarks._soak_promises import LONGEST_WAIT_S, Promises, Registrations
from benchmarks._soak_rig import STANDING, Rig
from benchmarks._soak_work import Reader, Work
from benchmarks.live import _cpu_s

SEED = 0
PUSH_EVERY_S = 0.7
RARITIES_EVERY_S = 60
RESTARTS_SHARE = 1 / 6
BREACHES_SHOWN = 20

Strand = tuple[Callable[[], object], float]  # something to do again and again, and the pause before each


def hour(_traces: Path | None) -> Figures:
    return soak(3600)


def short(_traces: Path | None) -> Figures:
    return soak(150)


run = hour
PARTS = {part.__name__: part for part in (hour, short)}


def soak(span_s: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.start()
        figures, breaches = _Soak(rig, span_s).run()
    if breaches:
        lines = [f"{name}: {value}" for name, value in figures.items()]
        raise RuntimeError("\n".join([f"{len(breaches)} breaches", *breaches[:BREACHES_SHOWN], "", *lines]))
    return figures


class _Soak:
    def __init__(self, rig: Rig, span_s: float) -> None:
        self._rig, self._span_s = rig, span_s
        self._over = threading.Event()
        self._gauges, self._seen = Gauges(rig), Registrations(rig)
        self._work, self._reader = Work(rig, _chances("work")), Reader(rig)
        self._faults = Faults(rig, self._over)
        self._began = self._rarities_at = time.monotonic()

    def run(self) -> tuple[Figures, list[str]]:
        rig, faults = self._rig, self._faults
        records_before, busy_before_s = self._gauges.records_bytes(), self._busy_s()
        self._play()
        cores = (self._busy_s() - busy_before_s) / self._span_s
        left_over = self._settle()
        promises = Promises(rig, self._work, faults, self._reader, self._seen)
        levels, growth = self._gauges.judge(self._began, self._span_s)
        figures = promises.figures() | levels
        for name, size in self._gauges.records_bytes().items():
            jobs = [job for job in promises.jobs if name != STANDING_FOLDERS or job.runner_name in STANDING]
            figures[f"{name} (bytes/job)"] = (size - records_before[name]) / len(jobs)
        figures |= {
            "dashboard and API (reads)": self._reader.pages_read,
            "faults": ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in faults.struck.items()),
            "CPU (cores)": cores,
        }
        return figures, growth + left_over + promises.breaches()

    def _play(self) -> None:
        faults, span_s = self._faults, self._span_s
        strands: list[Strand] = [
            (self._push, PUSH_EVERY_S),
            (self._reader.read, 3),
            (self._gauges.sample, min(5, span_s / 75)),
            (self._seen.look, 5),
            (faults.dealer(faults.at_github, _chances("github")), 15),
            (faults.dealer(faults.to_processes, _chances("processes")), 8),
            (faults.dealer(faults.by_operators, _chances("operators")), 12),
        ]
        restarts = (faults.dealer(faults.restarts, _chances("restarts")), span_s * RESTARTS_SHARE / 6)
        with ThreadPoolExecutor(len(strands) + 1) as pool:
            running = [pool.submit(self._repeat, *strand, span_s) for strand in strands]
            running.append(pool.submit(self._repeat, *restarts, span_s * RESTARTS_SHARE))
            try:
                wait(running, span_s, FIRST_EXCEPTION)
            finally:
                self._over.set()
        for strand in running:
            strand.result()

    def _repeat(self, act: Callable[[], object], pause_s: float, for_s: float) -> None:
        while not self._over.wait(pause_s) and time.monotonic() < self._began + for_s:
            act()

    def _push(self) -> None:
        self._work.push()
        if time.monotonic() >= self._rarities_at:
            self._rarities_at += RARITIES_EVERY_S
            self._work.push_rarities()

    def _settle(self) -> list[str]:
        """Let the work end, and return whatever is still there after a long wait."""
        self._rig.yard.configure(host={"warm": False})  # or they would stay for an hour
        give_up_at = time.monotonic() + LONGEST_WAIT_S + 60
        while True:
            self._seen.look()
            left = self._gauges.left_over() + self._standing_astray()
            if runs := self._work.open_runs():
                left.append(f"{runs} runs have not ended")
            if not left or time.monotonic() > give_up_at:
                return [f"left over: {each}" for each in left]
            time.sleep(2)

    def _standing_astray(self) -> list[str]:
        online = {runner.name for runner in self._rig.sandbox.runners() if runner.online}
        return [f"{name} is offline" for name in STANDING if name not in online]

    def _busy_s(self) -> float:
        """Of this process and all under it. It misses the runners of an agent that was killed."""
        total_s, this = 0.0, psutil.Process()
        for process in (this, *this.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total_s += _cpu_s(process)
        return total_s


def _chances(party: str) -> Random:
    return Random(f"{party} {SEED}")
