"""How the agent starts and watches runners, whatever they run in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from runyard.core.hosts import RunnerOrder, RunnerReport
from runyard.core.reasons import Problem

# A container's runner's name is enough to find it by.
CONTAINER_HANDLE = "container"


@dataclass(frozen=True, slots=True)
class Launch:
    order: RunnerOrder
    program: Path | None  # an unpacked runner, which must not be changed. None if an image has its own
    work_folder: Path | None = None  # None asks for an empty one that goes with the runner
    env: Mapping[str, str] = field(default_factory=dict)  # for this runner; `host.env` wins


@dataclass(frozen=True, slots=True)
class Sighting:
    listener: bool = False  # it lives
    worker: bool = False
    listened: bool = False  # it has reached GitHub
    job_signs: int = 0  # grows with each sign that a job has arrived
    job_name: str = ""
    result: str = ""
    problem: Problem | None = None  # what ended it from outside, if the launcher knows


@dataclass(frozen=True, slots=True)
class Readiness:
    blocker: Problem | None = None  # no runner can start
    lack: Problem | None = None  # none can start for these labels:
    lacking_labels: frozenset[str] = frozenset()


class Instance(Protocol):
    """One runner. Any method may raise OSError, and is then tried again."""

    @property
    def handle(self) -> str:
        """What `Launcher.find` needs after a restart."""

    @property
    def owners(self) -> tuple[str, ...]:
        """Processes of this host that keep its ledger entry alive without the agent."""

    def release(self) -> None:
        """Let it run. Until then it must do nothing, and end if the agent dies."""

    def look(self, thorough: bool) -> Sighting:
        """Called ten times a second. When `thorough`, look for a Worker even with no sign of a job.

        It shows any job that had arrived by the last `Launcher.refresh`, or raises.
        """

    def signal(self, kill: bool) -> None: ...

    def last_output(self) -> str: ...

    def clean(self) -> None:
        """End all that is left of it and remove its keys. May be slow, and is safe to repeat."""


class Launcher(Protocol):
    @property
    def shares_folders(self) -> bool:
        """Whether its runners can use this machine's work folders and caches."""

    @property
    def readiness(self) -> Readiness: ...

    def open(self) -> None:
        """Called once, after the recorded runners have been found."""

    def close(self) -> None:
        """Leaves every runner running."""

    def refresh(self) -> None:
        """Called before a round of thorough looks. It may wait a moment for all of them at once."""

    def strays(self) -> list[tuple[RunnerReport, str]]:
        """Runners of this agent that were neither created nor found, each with its handle."""

    def prepare(self, program: Path) -> None:
        """Do ahead of time what would slow the first launch of this program. Called from any thread."""

    def create(self, launch: Launch) -> Instance:
        """Raises OSError, or ValueError for a bad JIT config. `find(name, "")` cleans up after either."""

    def find(self, name: str, handle: str) -> Instance:
        """The handle is empty if none was recorded."""
