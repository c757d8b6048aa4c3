"""Does the chores of `core.tending`, off the agent's thread, and one at a time for each runner."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import assert_never

import structlog

from runyard.core.reasons import Problem, Reason
from runyard.core.tending import Chore, Lift, Mark, Marker, Revive, Stop
from runyard.host.standing.control import Control, Outcome
from runyard.host.standing.disk import locked
from runyard.host.standing.files import read_marker, swap_marker
from runyard.host.standing.roll import Enrolled, Roll
from runyard.host.standing.tended import Tended

log = structlog.get_logger()

RETRY_AFTER_S = 15.0
_THREADS = 8


class Chores:
    def __init__(self, roll: Roll, wake: Callable[[], None]) -> None:
        self._roll = roll
        self._wake = wake
        # Apart, so that a slow service manager delays no marker.
        self._writers = ThreadPoolExecutor(2, "mark")
        self._commands = ThreadPoolExecutor(_THREADS, "tend")
        self._doing: dict[Tended, tuple[Chore, Future[Outcome | None]]] = {}

    def begin(self, runner: Tended, chore: Chore, env: Mapping[str, str], now: float) -> None:
        if runner in self._doing or time.monotonic() < runner.retry_at.get(type(chore), 0):
            return
        runner.ward.began(chore, now)
        pool = self._writers if isinstance(chore, Mark | Lift) else self._commands
        future = pool.submit(self._do, runner.enrolled, chore, runner.ward.glimpse.marker, env)
        future.add_done_callback(lambda _: self._wake())
        self._doing[runner] = chore, future

    def collect(self) -> None:
        """Call this before a look, so that the next chore is chosen from what the last one left."""
        for runner, (chore, future) in list(self._doing.items()):
            if not future.done():
                continue
            del self._doing[runner]
            if error := future.exception():
                log.warning("a chore failed", chore=type(chore).__name__, runner=chore.key, error=str(error))
                runner.problem = Problem(Reason.DEAD_SERVICE, str(error))
                if not isinstance(chore, Revive):  # which has a back-off of its own
                    runner.retry_at[type(chore)] = time.monotonic() + RETRY_AFTER_S
            elif future.result() is Outcome.MET_A_JOB:
                log.warning("a job arrived as its runner stopped", runner=chore.key)
                runner.races_lost += 1

    def close(self) -> None:
        for pool in (self._writers, self._commands):
            pool.shutdown(cancel_futures=True)

    def _do(
        self, runner: Enrolled, chore: Chore, seen: Marker | None, env: Mapping[str, str]
    ) -> Outcome | None:
        folder, outcome = runner.folder, None
        with locked(folder):
            if all(other.folder != folder for other in self._roll.read()):
                return None
            control = Control(folder, runner.uid, env)
            match chore:
                case Mark():
                    swap_marker(folder, runner.uid, seen, chore.marker)
                case Lift():
                    swap_marker(folder, runner.uid, seen, None)
                case Stop():
                    outcome = control.stop_if_idle() if read_marker(folder) else None
                    control.start_if_stopped()  # if its marker was deleted meanwhile
                case Revive():
                    control.start_if_stopped()
                case _:
                    assert_never(chore)
        return outcome
