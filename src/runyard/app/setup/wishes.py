"""What the user asks of `init`, and how it talks back."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Protocol


class Home(StrEnum):
    """Where the controller will run."""

    TERMINAL = "terminal"
    SERVICE = "service"
    LAMBDA = "lambda"


@dataclass(frozen=True, slots=True)
class Wishes:
    """As they were typed."""

    config: Path | None
    home: Home | None
    github_url: str | None
    repos: tuple[str, ...]
    orgs: tuple[str, ...]
    allow_public: tuple[str, ...]
    port: int


class Dialogue(Protocol):
    can_ask: bool

    def tell(self, *lines: str) -> None: ...

    def ask(self, question: str) -> str: ...


class SetupError(Exception):
    """The message names the cause and the fix."""


class BadWish(SetupError):
    """The fault is in the command line."""
