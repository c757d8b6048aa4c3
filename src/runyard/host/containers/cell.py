"""One runner's container. The agent's thread reads what other threads have last found out about it."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from runyard.core.reasons import Problem
from runyard.host.containers.platform import Container, Platform, State, Trouble
from runyard.host.containers.script import read_output
from runyard.host.launcher import Sighting

log = structlog.get_logger()

READ_BUSY_EVERY_S = 5.0
AWAIT_LAST_OUTPUT_S = 10.0


class Cell:
    def __init__(self, platform: Platform, launched: bool) -> None:
        self.seen = Sighting(listener=True)
        self.seen_at = -math.inf  # `seen` is at least as new as this
        self.trouble: Trouble | None = None  # why the last attempt to see it failed
        self.made_at = -math.inf if launched else math.inf  # nothing of it existed before this
        self.launched_at = self.made_at
        self.cleaned_at = math.inf
        self.output = ""
        self.last_lines: list[str] = []
        self._platform = platform
        self._container: Container | None = None
        self._problem: Problem | None = None
        self._read_at = self._rests_until = -math.inf
        self._waits_since = self._ended_at = math.inf
        self._signal: tuple[bool, int] | None = None  # whether to kill, and the signs of a job by then

    @property
    def may_be_idle(self) -> bool:
        return self.seen.listener and not self.seen.worker

    def launch(self, make: Callable[[], Container], script: bytes) -> None:
        self.made_at = time.monotonic()
        try:
            self._container = make()
            self._platform.start(self._container, script)
        except Trouble as trouble:
            # A start that seemed to fail may have worked, so only a listing can say that it is over.
            self._problem = trouble.problem
            if self._container is None:
                self.seen = Sighting(problem=trouble.problem)
        finally:
            self.launched_at = time.monotonic()

    def signal(self, kill: bool) -> None:
        """It is sent after the next reading of the output, and only if that shows no new job."""
        self._signal = kill, self.seen.job_signs

    def clean(self) -> None:
        if self._container and self.cleaned_at == math.inf:
            self._platform.remove(self._container)
        self.seen = replace(self.seen, listener=False, worker=False)
        self.cleaned_at = min(self.cleaned_at, time.monotonic())

    def needs_call(self, container: Container | None) -> bool:
        """Most do not: they run a job whose name is known, and will be listed as ended when it is over."""
        if not (self.seen.worker and container and container.state is State.RUNNING):
            return True
        is_settled = self.seen.job_name and not container.problem
        return time.monotonic() >= max(self._rests_until, self._read_at if is_settled else -math.inf)

    def observe(self, container: Container | None, listed_at: float) -> None:
        """`listed_at` is when the listing was asked for."""
        began_at = time.monotonic()
        try:
            if self.seen.listener:
                self._follow(container, settled=self.launched_at < listed_at)
            elif container and container.state is not State.RUNNING and self.cleaned_at < listed_at:
                self._platform.remove(container)  # the answer to `make` was lost
            self.seen_at, self.trouble = listed_at, None
        except Trouble as trouble:
            if self.trouble is None and container:
                log.warning("a runner cannot be seen", runner=container.runner.name, error=str(trouble))
            self.trouble = trouble
            # Calls about the pods of a dead node hang, and must not take up every reader.
            self._rests_until = time.monotonic() + 4 * (time.monotonic() - began_at)

    def _follow(self, container: Container | None, settled: bool) -> None:
        if container is None:
            if settled:
                self._end(self._problem or (self._platform.gone if self._container else None))
            return
        self._container = container
        if container.state is State.WAITING:
            if settled:
                self._wait(container)
        elif container.state is State.RUNNING:
            self._problem = container.problem
            self._read(container)
            self._pass_signal(container)
        else:
            self._read_last(container)
            self.last_lines += filter(None, [container.ending])
            self._end(container.problem or self._problem)

    def _wait(self, container: Container) -> None:
        now = time.monotonic()
        self._waits_since = min(self._waits_since, now) if container.problem else math.inf
        if self._problem or self._signal or now >= self._waits_since + container.patience_s:
            self._platform.withdraw(container)
            self._end(self._problem or container.problem)

    def _read(self, container: Container) -> None:
        self._read_at = time.monotonic() + READ_BUSY_EVERY_S
        output = self._platform.output(container)
        seen, last_lines = read_output(output)
        if seen or not self.output:
            self.output, self.last_lines = output, last_lines
        if seen:
            self.seen = _added_up(self.seen, seen)
        elif container.state is State.RUNNING and (self.output or self.made_at == -math.inf):
            # Only one that we have just started may have nothing to say.
            raise Trouble(self._platform.unreachable, " ".join(("its output is lost.", *last_lines[-1:])))

    def _read_last(self, container: Container) -> None:
        """Only the output has the job's result, so it is worth a wait. An evicted pod has none."""
        self._ended_at = min(self._ended_at, time.monotonic())
        hopeless = container.problem or time.monotonic() >= self._ended_at + AWAIT_LAST_OUTPUT_S
        with contextlib.suppress(Trouble) if hopeless else contextlib.nullcontext():
            self._read(container)

    def _pass_signal(self, container: Container) -> None:
        if signal := self._signal:
            kill, job_signs = signal
            if not self.seen.worker and self.seen.job_signs == job_signs:
                self._platform.stop(container, kill)
            if self._signal is signal:
                self._signal = None

    def _end(self, problem: Problem | None) -> None:
        self.seen = replace(
            self.seen, listener=False, worker=False, problem=None if self.seen.result else problem
        )


def _added_up(before: Sighting, now: Sighting) -> Sighting:
    """Nothing that is erased may make a runner look idle."""
    return replace(
        now,
        worker=now.worker if now.job_signs else before.worker,
        listened=now.listened or before.listened,
        job_signs=max(now.job_signs, before.job_signs),
        job_name=now.job_name or before.job_name,
        result=now.result or before.result,
    )
