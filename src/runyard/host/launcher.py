"""How the agent starts and watches runners, whatever they run in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Launch:
    name: str
    jit_config: str = field(repr=False)
    program: Path  # an unpacked runner, which must not be changed
    work_folder: Path | None  # None asks for an empty one that goes with the runner
    env: Mapping[str, str] = field(default_factory=dict)  # for this runner; `host.env` wins


@dataclass(frozen=True, slots=True)
class Sighting:
    listener: bool = False  # it lives
    worker: bool = False
    listened: bool = False  # it has reached GitHub
    job_signs: int = 0  # grows with each sign that a job has arrived
    job_name: str = ""
    result: str = ""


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
        """Called ten times a second. When `thorough`, look for a Worker even with no sign of a job."""

    def signal(self, kill: bool) -> None: ...

    def last_output(self) -> str: ...

    def clean(self) -> None:
        """End all that is left of it and remove its keys. May be slow, and is safe to repeat."""


class Launcher(Protocol):
    def prepare(self, program: Path) -> None:
        """Do ahead of time what would slow the first launch of this program. Called from any thread."""

    def create(self, launch: Launch) -> Instance:
        """Raises OSError, or ValueError for a bad JIT config. `find(name, "")` cleans up after either."""

    def find(self, name: str, handle: str) -> Instance:
        """The handle is empty if none was recorded."""
