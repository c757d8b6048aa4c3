"""Keeps the cells up to date, on threads of its own.

It polls. A watch or a followed log that has silently stalled looks like a runner with no job, and only the
answer to a new question can be known to be fresh. One listing covers every runner, and the output of those
with a job is seldom read.
"""

import math
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import structlog

from runyard.core.hosts import RunnerReport
from runyard.core.reasons import Problem, Reason
from runyard.host.containers.cell import Cell
from runyard.host.containers.platform import READERS, Container, Platform, Trouble
from runyard.host.launcher import Sighting

log = structlog.get_logger()

WHILE_STARTING_EVERY_S = 0.5
WHILE_RUNNING_EVERY_S = 1.0
WHILE_EMPTY_EVERY_S = 3.0
CHECK_IMAGES_EVERY_S = 10.0
AWAIT_FRESH_S = 1.0  # the controller gives a host 1.5 s to answer
ANSWER_WITHIN_S = 10.0


class Survey:
    def __init__(self, platform: Platform, images: Collection[str], wake: Callable[[], None]) -> None:
        self._trouble: Trouble | None = None
        self._unanswered_since = -math.inf
        self.image_problems: dict[str, Problem] = {}
        self._platform = platform
        self._images = images
        self._wake = wake
        self._changed = threading.Condition()  # guards the three below
        self._cells: dict[str, Cell] = {}
        self._strays: dict[str, RunnerReport] = {}
        self._in_hand: set[Cell] = set()
        self._asked_at = self._images_at = -math.inf
        self._due = threading.Event()
        self._closed = False
        self._readers = ThreadPoolExecutor(READERS, "read")

    @property
    def trouble(self) -> Trouble | None:
        """A server that hangs is given up on long before the call to it is."""
        if not self._trouble and time.monotonic() >= self._unanswered_since + ANSWER_WITHIN_S:
            return Trouble(self._platform.unreachable, "there is no answer yet")
        return self._trouble

    def open(self) -> None:
        threading.Thread(target=self._run, name="survey", daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: self._unanswered_since > -math.inf, ANSWER_WITHIN_S)

    def close(self) -> None:
        with self._changed:
            self._closed = True
        self._due.set()
        self._readers.shutdown(wait=False, cancel_futures=True)

    def add(self, name: str, cell: Cell) -> None:
        with self._changed:
            self._cells[name] = cell
            self._strays.pop(name, None)

    def hurry(self) -> None:
        self._due.set()

    def strays(self) -> list[RunnerReport]:
        with self._changed:
            return list(self._strays.values())

    def refresh(self) -> None:
        """Those that take longer are unknown meanwhile. None is awaited twice, or an outage would stall."""
        with self._changed:
            before, self._asked_at = self._asked_at, time.monotonic()
            awaited = [cell for cell in self._cells.values() if self._is_stale(cell)]
            if awaited:
                self._due.set()
            awaited = [cell for cell in awaited if max(cell.seen_at, cell.made_at) >= before]
            self._changed.wait_for(
                lambda: (
                    self.trouble or not any(self._is_stale(cell) and not cell.trouble for cell in awaited)
                ),
                AWAIT_FRESH_S,
            )

    def sighting(self, cell: Cell) -> Sighting:
        # In this order, so that what is returned is no older than what was judged.
        trouble, is_stale, seen = self.trouble, self._is_stale(cell), cell.seen
        if seen.listener and (trouble := trouble or (None if seen.worker else cell.trouble)):
            raise OSError(trouble.problem.detail)
        if is_stale:
            raise TimeoutError("there is no answer yet")
        return seen

    def _is_stale(self, cell: Cell) -> bool:
        # With both times at minus infinity, this is one that was taken back and has not been seen yet.
        return cell.may_be_idle and max(cell.seen_at, cell.made_at) <= self._asked_at

    def _run(self) -> None:
        while not self._closed:
            self._due.clear()
            began_at = time.monotonic()
            self._unanswered_since = min(self._unanswered_since, began_at)
            try:
                self._round(began_at)
                self._trouble = None
            except Trouble as trouble:
                self._trouble = trouble
            except Exception as error:
                log.exception("the containers could not be listed")
                self._trouble = Trouble(Reason.LAUNCH_FAILED, repr(error))
            with self._changed:
                self._unanswered_since = math.inf
                self._changed.notify_all()
            self._wake()
            # An engine that is slow to list is not kept at it.
            self._due.wait(max(self._pace_s(), min(4 * (time.monotonic() - began_at), WHILE_EMPTY_EVERY_S)))

    def _pace_s(self) -> float:
        with self._changed:
            live = [cell.seen for cell in self._cells.values() if cell.seen.listener]
        if not live:
            return WHILE_EMPTY_EVERY_S
        return WHILE_RUNNING_EVERY_S if all(seen.listened for seen in live) else WHILE_STARTING_EVERY_S

    def _round(self, began_at: float) -> None:
        listed = {container.runner.name: container for container in self._platform.containers()}
        with self._changed:
            self._strays = {name: each.runner for name, each in listed.items() if name not in self._cells}
            # Those that may be idle go first, as somebody may be waiting to hear.
            for name, cell in sorted(self._cells.items(), key=lambda item: not item[1].may_be_idle):
                container = listed.get(name)
                if container is None and cell.cleaned_at < began_at:
                    del self._cells[name]
                elif cell not in self._in_hand and cell.needs_call(container) and not self._closed:
                    self._in_hand.add(cell)
                    self._readers.submit(self._observe, cell, container, began_at)
        ailing = self.trouble or self.image_problems or any(each.problem for each in listed.values())
        if ailing or began_at >= self._images_at + CHECK_IMAGES_EVERY_S:
            self._images_at = began_at
            problems = {image: self._platform.image_problem(image) for image in self._images}
            self.image_problems = {image: problem for image, problem in problems.items() if problem}

    def _observe(self, cell: Cell, container: Container | None, listed_at: float) -> None:
        try:
            cell.observe(container, listed_at)
        except Exception as error:
            log.exception("a container could not be read")
            cell.trouble = Trouble(Reason.LAUNCH_FAILED, repr(error))
        with self._changed:
            self._in_hand.discard(cell)
            if self._is_stale(cell) and not cell.trouble:  # it was asked about meanwhile
                self._due.set()
            self._changed.notify_all()
