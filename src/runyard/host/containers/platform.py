"""What the container launcher asks of an engine or a cluster."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from pydantic import TypeAdapter

from runyard.core.hosts import RunnerReport
from runyard.core.reasons import Problem, Reason

OWNER_LABEL = "runyard/host"
RUNNER_NOTE = "runyard/runner"  # enough to take the runner back with no record of it
CALL_TIMEOUT_S = 15
READERS, LAUNCHERS = 16, 8  # calls at once

_NOTE = TypeAdapter(RunnerReport)


class State(Enum):
    WAITING = auto()  # nothing in it has run
    RUNNING = auto()
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    runner: RunnerReport  # as it was launched
    state: State = State.WAITING
    problem: Problem | None = None  # why it waits, or why it is being ended from outside
    patience_s: float = 0  # how long it may wait with that problem
    ending: str = ""  # such as its exit code
    revision: str = ""


class Trouble(OSError):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail[:500])


class Platform(Protocol):
    """Methods are called from many threads, and raise only `Trouble`. To end what has gone is no error."""

    unreachable: Reason
    gone: Problem  # what it means that a container has disappeared

    def containers(self) -> list[Container]:
        """Those with this agent's label, as they are now: never from a cache."""

    def image_problem(self, image: str) -> Problem | None:
        """Asked again and again. It may begin a pull, but does not wait for one."""

    def make(self, runner: RunnerReport, image: str, program: Path | None) -> Container:
        """It cannot run before `start`."""

    def start(self, container: Container, script: bytes) -> None: ...

    def output(self, container: Container) -> str:
        """Its last `script.MOST_LINES`."""

    def stop(self, container: Container, kill: bool) -> None: ...

    def withdraw(self, container: Container) -> None:
        """Remove one that waits, unless it has started since it was listed."""

    def remove(self, container: Container) -> None: ...


def note_of(runner: RunnerReport) -> str:
    return _NOTE.dump_json(runner).decode()


def runner_in(note: str) -> RunnerReport | None:
    try:
        return _NOTE.validate_json(note)
    except ValueError:
        return None
