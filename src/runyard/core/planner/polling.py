"""Reads that have come due, in that order, as far as the budget goes."""

from runyard.core.budget import Priority
from runyard.core.calls import IssueToken, ListAnnotations, ListRunners, Rerun
from runyard.core.planner.draft import MOST_READS_OUT, Draft
from runyard.core.timers import Alarm

_PRIORITIES: dict[type, Priority] = {
    IssueToken: Priority.RUNNERS,
    Rerun: Priority.RUNNERS,
    ListAnnotations: Priority.SPARE,
}


def send_reads(draft: Draft) -> None:
    fleet = draft.fleet
    room = MOST_READS_OUT - len(fleet.reads_out)
    for read in fleet.reads_due:
        if room <= 0:
            return
        # One that is due again while it is out waits for its turn: the answer on its way may be too old.
        if read in fleet.reads_out:
            continue
        if fleet.stopping_at is not None and not isinstance(read, ListRunners):
            continue
        priority = _PRIORITIES.get(type(read), Priority.WATCH)
        opens_at = draft.opens_at(type(read), read.scope, priority)
        if opens_at > draft.now:
            draft.wake((Alarm.POLL, ""), opens_at)
        else:
            draft.call(read)
            room -= 1
