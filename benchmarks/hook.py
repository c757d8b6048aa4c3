"""The job hook as the runner starts it, with a small shell in the place of a Worker."""

import contextlib
import json
import os
import selectors
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from runyard.config.settings import AdmissionSettings, HostSettings
from runyard.core.hosts import HostSpec, Lane
from runyard.core.rules import Mode
from runyard.core.standing import Verdict
from runyard.host.account import job_account
from runyard.host.hook.site import HookSite
from runyard.host.hook.stubs import stub_path

Figures = dict[str, float | str]
Worker = subprocess.Popen[bytes]

BASH = "bash -e"
ROUNDS = 150
CROWD = 200
CROWD_SLOTS = 4
# Runs each line that it is given, and answers when that has ended.
WORKER = "while read -r command; do $command >/dev/null; echo; done"


class Yard:
    def __init__(self, root: Path) -> None:
        self.site = HookSite(root / "state", job_account("root" if os.geteuid() == 0 else None))
        self.ledger = root / "state/host/ledger"
        self.workers: list[Worker] = []
        folder = root / "runner"
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/Runner.Listener").touch()
        self.site.install(folder)
        self.hook = f"{BASH} {stub_path(folder, 'started')}"

    def configure(self, mode: Mode, slots: int) -> None:
        lanes = (Lane("simulator", 1, runner_names=("*-ios",)),)
        spec = HostSpec("bench", slots, "linux", "x64", frozenset(), lanes, min_free_disk_gb=0.001)
        self.site.publish(HostSettings(spec, admission=AdmissionSettings(mode)), None)

    def worker(self) -> Worker:
        command = ["sh", "-c", WORKER, "Runner.Worker", "spawnclient"]
        env = {"PATH": os.environ["PATH"], "RUNNER_NAME": "bench"}
        self.workers.append(
            subprocess.Popen(
                command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
            )
        )
        return self.workers[-1]

    def verdicts(self) -> Iterator[Verdict]:
        while batch := self.site.admissions():
            yield from (each.verdict for each in batch)
            self.site.forget(each.id for each in batch)


@contextlib.contextmanager
def _yard(mode: Mode, slots: int) -> Iterator[Yard]:
    with tempfile.TemporaryDirectory() as root:
        yard = Yard(Path(root).resolve())
        yard.configure(mode, slots)
        try:
            yield yard
        finally:
            for worker in yard.workers:
                if worker.returncode is None:
                    os.killpg(worker.pid, signal.SIGKILL)
                    worker.communicate()


def run(traces: Path | None) -> Figures:
    return free_slot() | crowd()


def free_slot() -> Figures:
    """The three take turns, so that a busy machine slows them alike."""
    with _yard(Mode.ENFORCE, 1) as enforcing, _yard(Mode.OFF, 1) as off:
        commands = (f"{os.path.realpath(sys.executable)} -I -S -c pass", enforcing.hook, off.hook)
        worker = enforcing.worker()
        rounds = [[_timed_ms(worker, command) for command in commands] for _ in range(ROUNDS)]
        bare_ms, enforce_ms, off_ms = map(statistics.median, zip(*rounds, strict=True))
        if [*enforcing.verdicts()] != [Verdict.ADMITTED] * ROUNDS:
            raise RuntimeError("the hook did not take its slot every time")
        trace = subprocess.check_output(off.hook.replace(" -e ", " -ex ").split(), stderr=subprocess.STDOUT)
    return {
        "bare python -I -S, median (ms)": round(bare_ms, 1),
        "hook in enforce with a free slot, median (ms)": round(enforce_ms, 1),
        "hook in enforce over bare python, target <= 3 (ratio)": round(enforce_ms / bare_ms, 2),
        "hook when off, median (ms)": round(off_ms, 1),
        "Pythons that the hook starts when off, target 0 (count)": trace.count(b" -I "),
    }


def crowd() -> Figures:
    """All start at once. Then one running job's Worker at a time is killed, until every job has run."""
    with _yard(Mode.ENFORCE, CROWD_SLOTS) as yard, selectors.DefaultSelector() as waiting:
        workers = [yard.worker() for _ in range(CROWD)]
        began = time.perf_counter()
        for worker in workers:
            _start(worker, yard.hook)
            waiting.register(worker.stdout or 0, selectors.EVENT_READ, worker)

        def admitted(timeout_s: float) -> list[Worker]:
            return [waiting.unregister(key.fileobj).data for key, _ in waiting.select(timeout_s)]

        running: list[Worker] = []
        while len(running) + len([*yard.ledger.glob("bell-*")]) < CROWD:
            running += admitted(0.05)
            if time.perf_counter() - began > 120:
                raise RuntimeError("the hooks did not all arrive")
        queued_s = time.perf_counter() - began
        running += admitted(queued_s)  # each asks once more after it has made its bell
        most, handovers_ms = len(running), []
        while waiting.get_map():
            ended, freed_at = running.pop(0), time.perf_counter()
            ended.kill()
            running += admitted(60)
            handovers_ms.append((time.perf_counter() - freed_at) * 1000)
            ended.communicate()
            running += admitted(0.05)
            most = max(most, len(running))
        failed_open = [*yard.verdicts()].count(Verdict.FAILED_OPEN)
    p95_ms = statistics.quantiles(handovers_ms, n=20)[-1]
    return {
        f"{CROWD} hooks at once, until all have a place (s)": round(queued_s, 1),
        f"{CROWD} hooks at once, most running on {CROWD_SLOTS} slots (jobs)": most,
        f"{CROWD} hooks at once, failed open (jobs)": failed_open,
        "slot freed to next job admitted, median (ms)": round(statistics.median(handovers_ms), 1),
        "slot freed to next job admitted, p95, target <= 50 (ms)": round(p95_ms, 1),
    }


def _start(worker: Worker, command: str) -> None:
    assert worker.stdin
    worker.stdin.write(f"{command}\n".encode())


def _timed_ms(worker: Worker, command: str) -> float:
    assert worker.stdout
    began = time.perf_counter()
    _start(worker, command)
    worker.stdout.readline()
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    print(json.dumps(run(None), indent=2))
