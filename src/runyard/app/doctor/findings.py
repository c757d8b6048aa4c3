from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from runyard.app.naming import some_sorted
from runyard.insight.wording import Explanation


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


def together(found: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """Each comes with the name of its subject. Those that are alike become one, which lists the names."""
    alike: defaultdict[Finding, list[str]] = defaultdict(list)
    for name, finding in found:
        alike[finding].append(name)
    return [
        replace(finding, says=f"{some_sorted(names)}: {finding.says}") for finding, names in alike.items()
    ]
