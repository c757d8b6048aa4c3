"""Powers off an idle instance that has no controller: `python -m runyard.app.instance.watchdog POWER_OFF...`.

A timer runs it each minute. It reads processes, and needs neither the agent nor the network.
"""

import argparse
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from runyard.app.instance.life import Listener, Worker, may_power_off
from runyard.aws.user_data import STATE_DIR
from runyard.host.signs import JOB_MESSAGE, read_from

NOTES_DIR = Path("/run/runyard")  # in memory, so that a full disk cannot pass for a silence
_RENEWED = "renewed"


def note_renewal(notes_dir: Path, written_at: float) -> None:
    """The note's own date is what counts, so the controller's clock need not agree with ours."""
    note = notes_dir / _RENEWED
    # An agent that restarts reads the old orders again, and they are no sign of life.
    if not note.exists() or note.read_text() != repr(written_at):
        notes_dir.mkdir(exist_ok=True)
        note.write_text(repr(written_at))


class Watch:
    """It sees, and signals, only the runners under `state_dir`."""

    def __init__(self, state_dir: Path, notes_dir: Path) -> None:
        self._prefix = f"{state_dir.resolve()}/"
        self._notes_dir = notes_dir

    def tick(self, power_off: Sequence[str]) -> None:
        listeners = self._running("Runner.Listener")
        # Also under a controller, for which an instance with a Worker is never idle.
        for process, worker in self._workers(listeners).items():
            if worker.is_spent:
                print(f"ending the Worker {process.pid}, whose job GitHub has given up")
                _signal([process], signal.SIGKILL)
        if self._is_done(listeners) and self._stop_listeners(listeners):
            print("idle, and no controller has been heard: powering off", flush=True)
            subprocess.run(power_off, check=True)

    def _stop_listeners(self, listeners: list[psutil.Process]) -> bool:
        """A frozen listener can acquire no job, so the second look is final.

        A job offered to it meanwhile goes back to GitHub's queue. Asking it to quit could cancel that job.
        """
        try:
            _signal(listeners, signal.SIGSTOP)
            if done := self._is_done(listeners):
                _signal(listeners, signal.SIGKILL)
            return done
        finally:
            _signal(listeners, signal.SIGCONT)

    def _is_done(self, listeners: list[psutil.Process]) -> bool:
        heard = [*map(_listener, listeners)]
        return may_power_off(self._noted_for_s(_RENEWED), self._workers(listeners).values(), heard)

    def _workers(self, listeners: list[psutil.Process]) -> dict[psutil.Process, Worker]:
        parents, workers = {listener.pid for listener in listeners}, {}
        for process in self._running("Runner.Worker"):
            with suppress(psutil.NoSuchProcess):
                born_at = process.create_time()
                is_orphan = process.ppid() not in parents
                orphaned_s = (
                    self._noted_for_s(f"orphan-{process.pid}-{born_at // 60:.0f}") if is_orphan else 0
                )
                workers[process] = Worker(time.time() - born_at, orphaned_s)
        return workers

    def _running(self, program: str) -> list[psutil.Process]:
        def is_it(word: str) -> bool:
            return word.startswith(self._prefix) and word.endswith(f"/bin/{program}")

        return [
            each for each in psutil.process_iter(["cmdline"]) if any(map(is_it, each.info["cmdline"] or ()))
        ]

    def _noted_for_s(self, name: str) -> float:
        """A note that is missing is made now."""
        note = self._notes_dir / name
        if not note.exists():
            self._notes_dir.mkdir(exist_ok=True)
            note.touch()
        return time.time() - note.stat().st_mtime


def _listener(process: psutil.Process) -> Listener:
    with suppress(psutil.NoSuchProcess, KeyError, FileNotFoundError):  # it has ended, or is ending
        counters = Path(process.environ()["RUNNER_PERFLOG"], "Runner.perf")
        if JOB_MESSAGE.search(read_from(counters, 0).decode(errors="replace")):
            return Listener(time.time() - counters.stat().st_mtime)
    return Listener()


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def main() -> None:
    parser = argparse.ArgumentParser(description="End this instance if it is idle and has no controller.")
    parser.add_argument("power_off", nargs="+", help="the command that does it")
    Watch(STATE_DIR, NOTES_DIR).tick(parser.parse_args().power_off)


if __name__ == "__main__":
    main()
