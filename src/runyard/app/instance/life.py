"""When an instance has no more reason to run. The watchdog does the looking and the acting."""

from collections.abc import Iterable
from dataclasses import dataclass

ABANDONED_AFTER_S = 600.0  # ten renewals of the orders; a controller's restart takes far less
# GitHub fails a job some ten minutes after its listener has gone, but it may be in mid-deploy.
ORPHAN_GRACE_S = 3600.0
LONGEST_JOB_S = 5 * 86_400 + ORPHAN_GRACE_S  # GitHub's own limit, and time to wind up
ARRIVES_WITHIN_S = 120.0  # from a job's message to its Worker


@dataclass(frozen=True, slots=True)
class Worker:
    age_s: float
    orphaned_s: float = 0  # since it was first seen without its listener

    @property
    def is_spent(self) -> bool:
        """Whatever it is doing, GitHub no longer counts that as a job."""
        return self.orphaned_s >= ORPHAN_GRACE_S or self.age_s >= LONGEST_JOB_S


@dataclass(frozen=True, slots=True)
class Listener:
    assigned_s: float | None = None  # since a job's message came, if one has


def may_power_off(silent_s: float, workers: Iterable[Worker], listeners: Iterable[Listener]) -> bool:
    """While there is a controller, this is left to it, since it alone can deregister runners."""
    return (
        silent_s >= ABANDONED_AFTER_S
        and all(worker.is_spent for worker in workers)
        and all(each.assigned_s is None or each.assigned_s >= ARRIVES_WITHIN_S for each in listeners)
    )
