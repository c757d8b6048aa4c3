from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from runyard.insight.wording import Explanation

MOST_NAMED = 5


class Level(StrEnum):
    """From best to worst."""

    OK = "ok"
    UNKNOWN = "unknown"  # it could not be checked from here
    WARNING = "warning"
    FAULT = "fault"  # jobs fail, or do not start

    @property
    def rank(self) -> int:
        return list(Level).index(self)


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    code: str
    says: str
    fix: str = ""  # all but `OK` have one
    check: str = ""


def explained(level: Level, subject: str, why: Explanation) -> Finding:
    says = f"{subject}: {why.says}" + (f" ({why.evidence})" if why.evidence else "")
    return Finding(level, why.reason.value, says, why.fix or "Run this again; if it lasts, see runyard's log")


def some(names: Iterable[str]) -> str:
    listed = sorted(set(names))
    others = len(listed) - MOST_NAMED
    return ", ".join(listed[:MOST_NAMED]) + (f" and {others} more" if others > 0 else "")
