"""The soak's gauges, and the judgement of whether any has grown.

Load and faults push a gauge up for a while, and a leak raises its floor. So the lowest reading of an early
window is compared with that of a late one.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks import Figures
from benchmarks._soak_rig import OWN, REAL, SLOTS, STANDING, STUDIO, Rig
from runyard.store.database import FILE_NAME
from tests.support.yard import processes_under

EARLY, LATE = (2 / 6, 3 / 6), (5 / 6, 1)  # as shares of the run
MEASURED = {"controller": OWN, "agent": STUDIO}
ALL_SLOTS = sum(SLOTS.values())
# How far a floor may rise. Those that follow the work may go from an idle fleet's to a full one's, and are
# held to the idle level itself at the end. Pools start their threads as they are first needed.
TOLERANCES = {
    "controller: resident (MB)": 8,
    "controller: open (descriptors)": 20,
    "controller: running (threads)": 12,
    "controller: children (processes)": 6 * SLOTS[OWN],
    "agent: resident (MB)": 4,
    "agent: open (descriptors)": 12,
    "agent: running (threads)": 12,
    "agent: children (processes)": 6 * (SLOTS[STUDIO] + len(STANDING)),
    "runners and jobs (processes)": 5 * ALL_SLOTS,
    "state folders, less the store (MB)": 2,
    "state folders, less the store (files)": 200,  # each host keeps the logs of 50 runners
    "journal (rows)": 2 * ALL_SLOTS,
    "at GitHub (registrations)": 2 * ALL_SLOTS,
}
BACK_TO_IDLE = (
    "controller: children (processes)",
    "runners and jobs (processes)",
    "at GitHub (registrations)",
)
HISTORY, LOG, STANDING_FOLDERS = "history", "the controller's log", "standing runners' own logs"

Reading = dict[str, float]


class Gauges:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._readings: list[tuple[float, Reading]] = []
        self._idle = self.read()

    def sample(self) -> None:
        with suppress(psutil.Error):  # in a restart
            self._readings.append((time.monotonic(), self.read()))

    def read(self) -> Reading:
        rig = self._rig
        reading: Reading = {}
        for role, host in MEASURED.items():
            process = psutil.Process(rig.hosts[host].process.pid)
            reading |= {
                f"{role}: resident (MB)": process.memory_info().rss / 1e6,
                f"{role}: open (descriptors)": process.num_fds(),
                f"{role}: running (threads)": process.num_threads(),
                f"{role}: children (processes)": len(process.children(recursive=True)),
            }
        folders = [host.state_dir for name, host in rig.hosts.items() if name != REAL]
        sizes = [size for each in folders for name, size in _files_in(each) if not name.startswith(FILE_NAME)]
        [(rows,)] = self._ask("SELECT (SELECT count(*) FROM intents) + (SELECT count(*) FROM timers)")
        return reading | {
            "runners and jobs (processes)": len(self._single_use_processes()),
            "state folders, less the store (MB)": sum(sizes) / 1e6,
            "state folders, less the store (files)": len(sizes),
            "journal (rows)": rows,
            "at GitHub (registrations)": len(rig.sandbox.runners()),
        }

    def records_bytes(self) -> dict[str, int]:
        """What grows with each job, and is meant to."""
        [(store,)] = self._ask("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        return {
            HISTORY: store,
            LOG: self._rig.yard.log_file.stat().st_size,
            STANDING_FOLDERS: sum(size for _, size in _files_in(self._rig.standing_dir)),
        }

    def left_over(self) -> list[str]:
        """What has not come back to its level from before the work."""
        now, idle = self.read(), self._idle
        return [
            f"{name}: {idle[name]} before, {now[name]} after"
            for name in BACK_TO_IDLE
            if now[name] > idle[name]
        ]

    def judge(self, began: float, span_s: float) -> tuple[Figures, list[str]]:
        early, late = (self._floors(*(began + share * span_s for share in each)) for each in (EARLY, LATE))
        rest = self.read()
        figures: Figures = {
            name: f"idle {self._idle[name]:.4g}, early {early[name]:.4g}, late {late[name]:.4g} "
            f"(may rise {tolerance}), at rest {rest[name]:.4g}"
            for name, tolerance in TOLERANCES.items()
        }
        grown = [name for name, tolerance in TOLERANCES.items() if late[name] - early[name] > tolerance]
        return figures, [f"growth: {name}: {figures[name]}" for name in grown]

    def _floors(self, since: float, until: float) -> Reading:
        readings = [reading for at, reading in self._readings if since <= at < until]
        return {name: min(reading[name] for reading in readings) for name in TOLERANCES}

    def _single_use_processes(self) -> list[psutil.Process]:
        folders = [host.state_dir for host in self._rig.hosts.values()]
        return [
            process
            for process in processes_under(self._rig.folder)
            if any(map(Path(process.info["cwd"] or "").is_relative_to, folders))
        ]

    def _ask(self, query: str) -> list[tuple[int]]:
        address = f"{(self._rig.yard.state_dir / FILE_NAME).as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True, timeout=60)) as store:
            return store.execute(query).fetchall()


def _files_in(folder: Path) -> Iterator[tuple[str, int]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield name, Path(parent, name).lstat().st_size
