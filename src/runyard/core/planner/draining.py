"""Which standing runners should be drained, given their roles and their hosts' stances."""

import bisect
from operator import attrgetter

from runyard import admission
from runyard.core.actions import Tend
from runyard.core.model import Host, Role, Standing
from runyard.core.planner.draft import Draft
from runyard.core.planner.tiers import HEAR_HOSTS_S, is_settling
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.core.standing import Activity
from runyard.core.timers import Alarm

_RANK = attrgetter("rank")
# Each runner of a scope is judged whenever one changes, and a look-up on an enum is slow enough to show.
_OUTSIDE, _PRIMARY, _OVERFLOW = Role.OUTSIDE, Role.PRIMARY, Role.OVERFLOW
_MIGRATED, _FALLBACK = Role.MIGRATED, Role.FALLBACK
_OFF, _STARTING, _IDLE = Mode.OFF, Activity.STARTING, Activity.IDLE
_ALWAYS_ONLINE = (Role.FLOOR, Role.SOLE)
_STANDBY = (Role.OVERFLOW, *_ALWAYS_ONLINE)
_SHED = (Reason.SELF_DRAIN, Reason.PARKED, Reason.ADOPTED)
_CAN_WAIT = (Reason.SELF_DRAIN, Reason.PARKED, Reason.OVERFLOW, Reason.MIGRATED, Reason.FALLBACK)
_DRAINED_FOR_GOOD = (Reason.OVERFLOW, Reason.MIGRATED, Reason.FALLBACK)
# GitHub deletes a runner after 14 days offline. Going by the clock needs no memory, and can miss two turns.
AIR_EVERY_S = 4 * 86_400.0
AIR_FOR_S = 60.0

Wish = tuple[bool, Reason]  # whether to drain, and why
_ASLEEP: Wish = True, Reason.OVERFLOW
_AWAKE: Wish = False, Reason.TIER_AWAKE
_HAS_ROOM: Wish = False, Reason.HAS_ROOM


def drain_and_resume(draft: Draft) -> None:
    settling = is_settling(draft)
    if settling:
        draft.wake((Alarm.SETTLED, ""), draft.fleet.started_at + HEAR_HOSTS_S)
    airing = _is_airing(draft)
    for scope in draft.fleet.retend:
        runners = sorted(draft.fleet.standing_in.get(scope, {}).values(), key=_RANK)
        twins = _Twins(runners)
        for runner in runners:
            if runner.host is None or (wish := _wish(draft, runner, runner.host, twins, settling)) is None:
                continue
            drain, reason = wish
            if airing and reason in _DRAINED_FOR_GOOD and runner.host.closed is None:
                drain, reason = False, Reason.AIRING
            if (reason if drain else None) is runner.wanted:
                continue
            # To stop an idle runner now would race with GitHub's dispatch of the job that is queued for it.
            newly = drain and runner.wanted is None and runner.activity is _IDLE
            if not (newly and reason in _CAN_WAIT and draft.fleet.awaited(runner)):
                draft.add(Tend(runner.key, drain, reason))


def _is_airing(draft: Draft) -> bool:
    began_at = draft.now // AIR_EVERY_S * AIR_EVERY_S
    airing = draft.now < began_at + AIR_FOR_S
    if draft.fleet.standing:
        draft.wake((Alarm.AIRING, ""), began_at + (AIR_FOR_S if airing else AIR_EVERY_S))
    return airing


class _Twins:
    """Runners that an earlier tier's can drain onto: online, with all its labels, and not being drained."""

    def __init__(self, runners: list[Standing]) -> None:
        self.leaned_on: set[str] = set()
        self._runners = runners  # by rank
        self._found: dict[tuple[int, frozenset[str] | None], Standing | None] = {}

    def lean(self, runner: Standing) -> bool:
        rank, labels = kind = runner.rank, runner.labels
        if kind not in self._found:
            later = self._runners[bisect.bisect_right(self._runners, rank, key=_RANK) :]
            twins = (each for each in later if labels and each.fits(labels) and _can_be_twin(each))
            self._found[kind] = next(twins, None)
        if twin := self._found[kind]:
            self.leaned_on.add(twin.key)
        return twin is not None


def _can_be_twin(runner: Standing) -> bool:
    host = runner.host
    if host is None or host.closed is not None or host.stance.closed or runner.role not in _STANDBY:
        return False
    back = runner.activity is not _STARTING and not runner.drained_by_us
    return runner.wanted is None and back and runner.is_open


def _wish(draft: Draft, runner: Standing, host: Host, twins: _Twins, settling: bool) -> Wish | None:
    """None leaves it as it is, for want of knowledge."""
    if runner.removal is not None:
        return True, Reason.REMOVING
    if host.closed is not None and draft.fleet.is_drained(host):
        return True, Reason.HOST_DRAINED
    if runner.registered is None or settling:
        return None
    if runner.role is _MIGRATED:
        return True, Reason.MIGRATED
    if runner.role is _FALLBACK:
        return True, Reason.FALLBACK
    if host.report is not None and host.report.off_hours:
        return True, Reason.OFF_HOURS
    if draft.policy.tiers.mode is _OFF or runner.role is _OUTSIDE:
        return False, Reason.NOT_TIERED
    if runner.drained_by_another:
        return False, Reason.OPERATOR
    return _by_tier(draft, runner, host, twins)


def _by_tier(draft: Draft, runner: Standing, host: Host, twins: _Twins) -> Wish:
    tiers, stance = draft.policy.tiers, host.stance
    may_lean = runner.scope not in tiers.primary_only_repos
    if stance.closed:
        drain = runner.role is not _PRIMARY or (may_lean and twins.lean(runner)) or tiers.park
        return (True, Reason.CANNOT_ADMIT) if drain else (False, Reason.NEEDED)
    if runner.role in _ALWAYS_ONLINE:
        return False, Reason.NEEDED
    if runner.role is _OVERFLOW and stance.critical:
        return True, Reason.MEMORY_PRESSURE
    if runner.demand and runner.awaits_job and tiers.mode is Mode.ENFORCE:
        return False, Reason.JOB_QUEUED
    if runner.key in twins.leaned_on:
        return False, Reason.NEEDED
    if not stance.awake:
        return _ASLEEP

    if stance.shedding and _sheds(runner, host):
        if may_lean and twins.lean(runner):
            return True, Reason.SELF_DRAIN
        return (True, Reason.PARKED) if tiers.park else (False, Reason.NEEDED)
    if may_lean and (runner.drained_by_us or runner.activity is _STARTING):
        twins.lean(runner)  # until it is back
    return _HAS_ROOM if runner.role is _PRIMARY else _AWAKE


def _sheds(runner: Standing, host: Host) -> bool:
    """Shedding keeps drained runners drained. It drains more only while the lane is full at this moment."""
    stance = host.stance
    if not _is_in(runner, stance.shedding):
        return False
    if runner.wanted in _SHED or runner.released:
        return True
    # A runner with a backlog of its own is never idle, and would keep the slot from a parked one for good.
    return _is_in(runner, stance.full) and (stance.starving or runner.activity is _IDLE)


def _is_in(runner: Standing, lanes: frozenset[str]) -> bool:
    return bool(lanes) and (admission.HOST in lanes or not lanes.isdisjoint(runner.lanes))
