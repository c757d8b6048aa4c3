"""The controller's tasks, each done at most once: what is about to be done is on disk first."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

import structlog
from pydantic import TypeAdapter

from runyard.config.settings import HostSettings
from runyard.config.whole_files import write_whole
from runyard.core.reasons import Reason
from runyard.core.standing import Errand, Task, TaskResult
from runyard.host.errors import HostError
from runyard.host.layout import make_folder
from runyard.host.standing.adding import Done, Plot, Yard, add, settle
from runyard.host.standing.control import Control
from runyard.host.standing.disk import locked, standing_dir
from runyard.host.standing.removing import remove
from runyard.host.standing.roll import Roll

log = structlog.get_logger()

_REMEMBERED_S = 7 * 86400


@dataclass(frozen=True, slots=True)
class _Intent:
    id: str
    errand: Errand
    key: str
    plot: Plot | None = None
    result: TaskResult | None = None


_FORMAT = TypeAdapter(_Intent)


class Errands:
    def __init__(self, yard: Yard, wake: Callable[[], None]) -> None:
        self._yard = yard
        self._wake = wake
        self._roll = Roll(yard.state_dir)
        self._folder = standing_dir(yard.state_dir) / "tasks"
        # One thread each: names are chosen one at a time, and a drain and a resume keep their order.
        self._adder, self._others = ThreadPoolExecutor(1, "add"), ThreadPoolExecutor(1, "errand")
        self._begun: set[str] | None = None
        self._results: dict[str, TaskResult] = {}

    def results(self, tasks: Iterable[Task]) -> tuple[TaskResult, ...]:
        return tuple(self._results[task.id] for task in tasks if task.id in self._results)

    def begin(self, tasks: Collection[Task], settings: HostSettings) -> None:
        if self._begun is None:
            self._begun = {intent.id for intent in self._take_back(settings)}
        known = len(self._begun)
        for task in tasks:
            if task.id not in self._begun and not self._awaits_program(task):
                self._begun.add(task.id)
                self._submit(_Intent(task.id, task.errand, task.key), task, settings)
        if len(self._begun) > known:  # nothing else makes the records grow
            self._begun -= self._forget_old(tasks)

    def close(self) -> None:
        for pool in (self._adder, self._others):
            pool.shutdown(cancel_futures=True)

    def _forget_old(self, ordered: Collection[Task]) -> set[str]:
        """Returns their ids."""
        forgotten = set()
        for task_id in set(self._results) - {task.id for task in ordered}:
            path = self._path(task_id)
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _REMEMBERED_S:
                    path.unlink()
                    del self._results[task_id]
                    forgotten.add(task_id)
        return forgotten

    def _awaits_program(self, task: Task) -> bool:
        problem = self._yard.installs.status.not_ready
        installing = problem is not None and problem.reason is Reason.RUNNER_INSTALLING
        return installing and task.errand is Errand.ADD and not task.key

    def _take_back(self, settings: HostSettings) -> list[_Intent]:
        intents = []
        for path in self._folder.glob("*.json"):
            try:
                intent = _FORMAT.validate_json(path.read_bytes())
            except (OSError, ValueError) as error:
                log.warning("a task's record could not be read", path=str(path), error=str(error))
                continue
            intents.append(intent)
            if intent.result:
                self._results[intent.id] = intent.result
                self._wake()
            else:
                self._submit(intent, None, settings)
        return intents

    def _submit(self, intent: _Intent, task: Task | None, settings: HostSettings) -> None:
        (self._adder if intent.errand is Errand.ADD else self._others).submit(
            self._run, intent, task, settings
        )

    def _run(self, intent: _Intent, task: Task | None, settings: HostSettings) -> None:
        """With no task, it is one that the last agent did not finish."""
        try:
            self._save(intent)
            done = self._do(intent, task, settings) if task else self._finish(intent, settings)
            result = TaskResult(intent.id, done.key, warning=done.warning)
            if done.warning:
                log.warning(
                    "a task was done in part", errand=str(intent.errand), runner=done.key, why=done.warning
                )
        except Exception as error:
            log.warning("a task failed", errand=str(intent.errand), runner=intent.key, error=str(error))
            result = TaskResult(intent.id, "" if intent.errand is Errand.ADD else intent.key, str(error))
        try:
            self._save(replace(intent, result=result))
        except OSError as error:
            log.warning("a task's result could not be saved", error=str(error))
        self._results[intent.id] = result
        self._wake()

    def _do(self, intent: _Intent, task: Task, settings: HostSettings) -> Done:
        match task.errand:
            case Errand.ADD:
                return add(self._yard, settings, task, lambda plot: self._save(replace(intent, plot=plot)))
            case Errand.REMOVE:
                return remove(self._yard, task.key)
            case Errand.DRAIN | Errand.RESUME:
                self._operate(task, settings)
                return Done(task.key)
            case _:
                assert_never(task.errand)

    def _operate(self, task: Task, settings: HostSettings) -> None:
        if not (runner := self._roll.find(task.key)):
            raise HostError(f"this host has no standing runner {task.key}: `runyard adopt DIR` adds one")
        control = Control(runner.folder, runner.uid, settings.env)
        with locked(runner.folder):
            if task.errand is Errand.DRAIN:
                control.drain_as_operator()
            else:
                self._roll.awaken(runner.folder)
                control.resume()

    def _finish(self, intent: _Intent, settings: HostSettings) -> Done:
        if intent.errand is Errand.REMOVE:
            return remove(self._yard, intent.key)
        if intent.plot and (done := settle(self._yard, settings, intent.plot)):
            return done
        raise HostError(f"the agent stopped during this {intent.errand}: ask for it again")

    def _save(self, intent: _Intent) -> None:
        make_folder(self._folder)
        write_whole(self._path(intent.id), _FORMAT.dump_json(intent))

    def _path(self, task_id: str) -> Path:
        return self._folder / f"{hashlib.sha256(task_id.encode()).hexdigest()[:32]}.json"
