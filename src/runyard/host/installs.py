"""Which runner program new runners get: the user's folder, or the newest release that works here."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import structlog

from runyard.core.hosts import RunnerPackage
from runyard.core.reasons import Problem, Reason
from runyard.host.download import InstallFailed, install
from runyard.host.layout import Layout
from runyard.host.programs import is_runner, missing_libraries, version_of

log = structlog.get_logger()

FIRST_RETRY_S = 1.0
LAST_RETRY_S = 600.0
RECHECK_LIBRARIES_S = 10.0


@dataclass(frozen=True, slots=True)
class Status:
    program: Path | None = None
    version: str = ""
    not_ready: Problem | None = None
    stale: Problem | None = None  # why a newer release is not in use


class Installs:
    """`run` has a thread to itself, so that a download delays no runner."""

    def __init__(
        self,
        layout: Layout,
        runner_dir: Path | None,
        env: Mapping[str, str] | None,
        prepare: Callable[[Path], None],
        wake: Callable[[], None],
    ) -> None:
        """`env` is the jobs', or None if they get their libraries from an image."""
        self.status = Status(not_ready=Problem(Reason.RUNNER_INSTALLING))
        self._layout = layout
        self._runner_dir = runner_dir
        self._env = env
        self._prepare = prepare
        self._wake = wake
        self._current = layout.installs / "current"
        self._package: RunnerPackage | None = None
        self._leases: dict[str, Path] = {}
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._stop = threading.Event()

    def want(self, package: RunnerPackage | None) -> None:
        if package and package != self._package and not self._runner_dir:
            self._package = package
            self._changed.set()

    def lease(self, runner: str) -> Path:
        with self._lock:
            assert self.status.program
            return self._leases.setdefault(runner, self.status.program)

    def keep(self, runner: str, program: str) -> None:
        with self._lock:
            self._leases[runner] = Path(program)

    def release(self, runner: str) -> None:
        with self._lock:
            if self._leases.pop(runner, self.status.program) != self.status.program:
                self._changed.set()

    def load(self) -> None:
        """Use what is already on this machine."""
        if self._runner_dir or is_runner(self._current):
            self._attempt(lambda: self._use(self._runner_dir or self._current.resolve()))

    def run(self) -> None:
        retry_s, retry_at, tried = FIRST_RETRY_S, 0.0, None
        while not self._stop.is_set():
            self._changed.clear()
            if self.status.not_ready:
                self.load()
            package, wait_s = self._package, None
            if package and not self._is_current(package):
                if package != tried or time.monotonic() >= retry_at:
                    self._attempt(partial(self._upgrade, package))
                    retry_s = min(retry_s * 2, LAST_RETRY_S) if package == tried else FIRST_RETRY_S
                    retry_at, tried = time.monotonic() + retry_s, package
                wait_s = max(0.0, retry_at - time.monotonic())
            with suppress(OSError):  # it is tried again at the next change
                self._prune()
            if self.status.not_ready:
                wait_s = RECHECK_LIBRARIES_S if wait_s is None else min(wait_s, RECHECK_LIBRARIES_S)
            self._changed.wait(wait_s)

    def stop(self) -> None:
        self._stop.set()
        self._changed.set()

    def _is_current(self, package: RunnerPackage) -> bool:
        return self.status.program == self._layout.installs / package.sha256.lower()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            log.warning("the runner could not be installed", error=str(error))
            problem = Problem(Reason.RUNNER_INSTALL_FAILED, str(error))
            self._set(
                Status(not_ready=problem) if self.status.not_ready else replace(self.status, stale=problem)
            )

    def _upgrade(self, package: RunnerPackage) -> None:
        program = install(package, self._layout, self._stop)
        if not self.status.not_ready and (missing := self._missing(program)):
            raise InstallFailed(
                f"keeping {self.status.version}: {package.filename} needs {', '.join(missing)}"
            )
        draft = self._current.with_name("next")
        draft.unlink(missing_ok=True)
        draft.symlink_to(program.name)
        draft.replace(self._current)
        self._use(program)

    def _use(self, program: Path) -> None:
        missing = self._missing(program)
        self._prepare(program)
        problem = Problem(Reason.MISSING_LIBRARIES, ", ".join(missing)) if missing else None
        self._set(Status(program, version_of(program), problem))

    def _missing(self, program: Path) -> list[str]:
        return [] if self._env is None else missing_libraries(program, self._env)

    def _set(self, status: Status) -> None:
        with self._lock:
            self.status = status
        self._wake()

    def _prune(self) -> None:
        with self._lock:
            kept = {self._current, self._current.resolve(), self.status.program, *self._leases.values()}
        if self._package:
            kept.add(self._layout.installs / self._package.sha256.lower())
        if not self._stop.is_set():
            for folder in set(self._layout.installs.iterdir()) - kept:
                self._layout.discard(folder)
