"""Ending instances.

One is first dismissed, which closes it to jobs and has its idle runners removed in the usual careful way. It
is ended only when it holds no runner, since a job can reach it through nothing else.
"""

import math

from runyard import admission
from runyard.core.actions import Dismiss, Inquire
from runyard.core.cloud import EndInstance
from runyard.core.model import Host
from runyard.core.planner.draft import Draft
from runyard.core.planner.keeping import idle_window_s
from runyard.core.reasons import Reason
from runyard.core.rental import Instance, Pool

HEAR_WITHIN_S = 90.0  # after our restart, or after we found it in the cloud's list
SILENT_FOR_S = 300.0
UNFIT_FOR_S = 300.0
INQUIRE_EVERY_S = 60.0
RECLAIMED_WITHIN_S = 300.0
OUTCOMES_WITHIN_S = 120.0
_KEEPS_BOOT_LOG = (Reason.NEVER_REPORTED, Reason.INSTANCE_UNFIT)


def shrink(draft: Draft, pool: Pool, worth: int) -> float:
    """Keeps `worth` instances, idle or not. Returns when to look again."""
    fleet, now = draft.fleet, draft.now
    staying = [instance for instance in pool.instances.values() if instance.leaving is None]
    left = len(staying)
    keep, over_budget = max(pool.least(now), worth), pool.is_over_budget(now)
    look_at = pool.woken_until if now < pool.woken_until else math.inf
    for place, instance in reversed(list(enumerate(staying))):
        surplus = pool.retired or left > pool.spec.max
        if instance.is_steady and not surplus:
            continue
        host = fleet.hosts[instance.rented.id]
        at, reason = _overdue(host, instance)
        if surplus:
            at, reason = now, Reason.POOL_REMOVED
        elif instance.idle_since is not None and left > keep and at > now:
            window_s = 0 if over_budget else idle_window_s(pool, place)
            at, reason = min((at, reason), (instance.idle_since + window_s, Reason.INSTANCE_IDLE))
        if now >= at:
            draft.add(Dismiss(host.name, reason))
            left -= 1
        else:
            look_at = min(look_at, at)
    leaving = [instance for instance in pool.instances.values() if instance.leaving and not instance.ending]
    return min([look_at, *(_end(draft, fleet.hosts[each.rented.id], each) for each in leaving)])


def _overdue(host: Host, instance: Instance) -> tuple[float, Reason]:
    if instance.ready_at is None:
        deadline = instance.rented.launched_at + instance.pool.spec.boot_deadline_s
        heard_by = instance.known_since + min(HEAR_WITHIN_S, instance.pool.spec.boot_deadline_s)
        return max(deadline, heard_by), Reason.NEVER_REPORTED
    if host.silent_since is not None:
        return host.silent_since + SILENT_FOR_S, Reason.INSTANCE_UNFIT
    since = instance.unfit_since
    return math.inf if since is None else since + UNFIT_FOR_S, Reason.INSTANCE_UNFIT


def _end(draft: Draft, host: Host, instance: Instance) -> float:
    now, reason = draft.now, instance.leaving
    assert reason is not None
    # An instance that AWS itself ends in its first hour is free, so it is left to AWS.
    left_to_cloud = instance.warned_at is not None and reason is not Reason.FORCED
    not_before = max(
        instance.retry_at, (instance.warned_at or 0) + RECLAIMED_WITHIN_S if left_to_cloud else 0
    )
    if now < not_before:
        return not_before
    if reason is not Reason.FORCED and (host.runners or host.used[admission.HOST] or not host.up):
        if host.silent_since is None:
            return math.inf
        # Unknown is not idle. But runners start only on our order, so one that was given none has no job.
        silent_at = host.silent_since + (SILENT_FOR_S if instance.ready_at is not None else 0)
        if now < silent_at:
            return silent_at
        if host.runners:
            if now >= instance.inquired_at + INQUIRE_EVERY_S:
                draft.add(Inquire(host.name))
                return now + INQUIRE_EVERY_S
            return instance.inquired_at + INQUIRE_EVERY_S
    if reason is not Reason.FORCED and host.up and host.report and host.report.outcomes:
        # It holds tests' outcomes until they are stored, and sends a long file in parts.
        until = (draft.since(f"unsent {host.name}", holds=True) or now) + OUTCOMES_WITHIN_S
        if now < until:
            return until
    draft.add(EndInstance(instance.pool.name, host.name, reason, reason in _KEEPS_BOOT_LOG))
    return math.inf
