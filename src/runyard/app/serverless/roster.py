"""What one stint leaves for the schedule, the webhook and the next stint."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum

from runyard.aws.table import Table

SWEEP_EVERY_S = 300.0
SCHEDULE_EVERY_S = 60.0
RELIEVED_WITHIN_S = 130.0  # of a stint's end: two turns of the schedule, since one may be late

_ROSTER, _RELIEF = ("stack", "roster"), ("stack", "relief")


class Ending(StrEnum):
    NOT_OURS = "not-ours"  # the stack's controller is a daemon
    NOT_DUE = "not-due"
    TAKEN = "taken"  # another stint has the lease
    RESTED = "rested"
    RELIEVED = "relieved"
    OUT_OF_TIME = "out-of-time"


@dataclass(frozen=True, slots=True)
class Roster:
    holder: str = ""
    ends_at: float = 0  # at the latest
    due_at: float = 0  # of the next stint; a stint that crashed has left 0
    awaits_run: bool = False  # to end, so as to judge a re-run
    deployment: str = ""  # a digest of the one that it ran under


def read_roster(table: Table) -> Roster:
    return Roster(**json.loads(table.get(*_ROSTER) or "{}"))


def write_roster(table: Table, roster: Roster) -> None:
    table.put(*_ROSTER, json.dumps(asdict(roster)))


def offer_relief(table: Table, holder: str) -> None:
    table.put(*_RELIEF, holder)


def is_offered_relief(table: Table, holder: str) -> bool:
    return table.get(*_RELIEF) == holder
