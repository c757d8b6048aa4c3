"""Reads that have come due, in that order, as far as the budget goes."""

from itertools import islice

from runyard.admission import HOST
from runyard.core.budget import WATCH_RESERVE, Budget, Priority
from runyard.core.calls import (
    IssueToken,
    ListAnnotations,
    ListJobs,
    ListRunners,
    ListRuns,
    Read,
    Register,
    Rerun,
)
from runyard.core.fleet import Fleet
from runyard.core.planner.draft import MOST_READS_OUT, Draft
from runyard.core.timers import Alarm

YIELD_FOR_S = 30.0
FEW_FIRST_LOOKS = 100  # so many keep their place in line, or steady polling would shut a new repo out
_PRIORITIES: dict[type, Priority] = {
    IssueToken: Priority.RUNNERS,
    Rerun: Priority.RUNNERS,
    ListAnnotations: Priority.SPARE,
}


def send_reads(draft: Draft) -> None:
    fleet = draft.fleet
    room = MOST_READS_OUT - len(fleet.reads_out)
    spent: set[tuple[type, Budget, Priority]] = set()
    owed: int | None = None
    surveying: bool | None = None
    for read in fleet.reads_due:
        if room <= 0:
            return
        priority = _PRIORITIES.get(type(read), Priority.WATCH)
        if priority is Priority.WATCH and _is_first_look(fleet, read):
            if surveying is None:
                surveying = _is_surveying(fleet)
            priority = Priority.SURVEY if surveying else priority
        if spent and (type(read), fleet.budget(read.scope), priority) in spent:
            continue
        # One that is due again while it is out waits for its turn: the answer on its way may be too old.
        if read in fleet.reads_out:
            continue
        if fleet.stopping_at is not None and not isinstance(read, ListRunners):
            continue
        if owed is None:
            owed = _registrations_owed(draft)
        if owed and _would_delay_a_job(draft, read, owed):
            draft.wake((Alarm.POLL, ""), draft.now + YIELD_FOR_S)
            continue
        opens_at = draft.opens_at(type(read), read.scope, priority)
        if opens_at > draft.now:
            draft.wake((Alarm.POLL, ""), opens_at)
            if (read.scope, type(read)) not in fleet.troubles:
                spent.add((type(read), fleet.budget(read.scope), priority))
        else:
            draft.call(read)
            room -= 1


def _is_first_look(fleet: Fleet, read: Read) -> bool:
    repo = fleet.repos.get(read.scope)
    return repo is not None and repo.newest_run_id is None and not repo.watches


def _is_surveying(fleet: Fleet) -> bool:
    looks = (
        read
        for read in fleet.reads_due
        if _is_first_look(fleet, read) and (read.scope, type(read)) not in fleet.troubles
    )
    return any(islice(looks, FEW_FIRST_LOOKS, None))


def _registrations_owed(draft: Draft) -> int:
    """The jobs that have a slot, and wait only for GitHub's limit on registrations."""
    fleet = draft.fleet
    if not fleet.queues or draft.any_opens_at(Register, Priority.RUNNERS) <= draft.now:
        return 0
    free = sum(host.caps[HOST] - host.used[HOST] for host in fleet.tiers if host.blocker is None)
    return min(free, sum(map(len, fleet.queues.values())))


def _would_delay_a_job(draft: Draft, read: Read, owed: int) -> bool:
    """Where webhooks arrive, a look for lost ones must not spend the quota that known jobs need this hour."""
    budget, repo = draft.fleet.budget(read.scope), draft.fleet.repos.get(read.scope)
    is_short = draft.now < budget.resets_at and budget.remaining <= owed + budget.limit * WATCH_RESERVE
    return is_short and isinstance(read, ListRuns | ListJobs) and repo is not None and repo.hooked
