from dataclasses import dataclass
from enum import StrEnum


class Rule(StrEnum):
    UNMATCHED_LABEL = "unmatched-label"
    UNVERIFIED_LABEL = "unverified-label"
    TIGHT_TIMEOUT = "tight-timeout"
    NO_TIMEOUT = "no-timeout"
    SCHEDULE_KEEPS_POOL_AWAKE = "schedule-keeps-pool-awake"
    WIDE_MATRIX = "wide-matrix"
    NO_CANCEL_SUPERSEDED = "no-cancel-superseded"
    FORK_ON_OWN_HOST = "fork-on-own-host"
    UNRESOLVED_EXPRESSION = "unresolved-expression"
    UNREADABLE_FILE = "unreadable-file"


class Level(StrEnum):
    """Named as GitHub's annotations are."""

    ERROR = "error"
    WARNING = "warning"
    NOTICE = "notice"  # something that could not be checked


@dataclass(frozen=True, slots=True)
class Finding:
    rule: Rule
    level: Level
    file: str  # from the repository's root
    line: int
    job: str  # empty if it is about the file
    message: str
    monthly_usd: float | None = None
