"""What an agent does next for its standing runners.

For each runner, keep a `Ward`, `see` every look at it, and tell it which chore `began`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from runyard.core.standing import LAPSING, OURS, Activity, Drain, StandingOrders
from runyard.core.values import value

OPERATOR = ""
DEAD_AFTER_S = 60.0  # the runner's own scripts wait up to 35 s between two listeners
UNATTENDED_DEAD_AFTER_S = 2.0
FIRST_BACK_OFF_S = 10.0
LAST_BACK_OFF_S = 600.0
HEALTHY_AFTER_S = 300.0  # a listener takes 240 s to give up on a session conflict
OVERRULED_FOR_S = 600.0

JOBLESS = frozenset((Activity.STARTING, Activity.IDLE))  # the only activities safe to stop in
WORKING = frozenset((Activity.BUSY, Activity.HELD))
# Looking a member up on its enum is slow enough to show in a replay.
_STOPPED, _STARTING, _UNKNOWN = Activity.STOPPED, Activity.STARTING, Activity.UNKNOWN
_NO_DRAIN, _DRAINING, _DRAINED = Drain.NONE, Drain.DRAINING, Drain.DRAINED


@value
class Marker:
    """A `.drain` file."""

    state: Drain
    requested_at: int
    owner: str = OPERATOR


@value
class Glimpse:
    doing: Activity  # STOPPED whenever there is neither a listener nor a Worker; never DEAD
    marker: Marker | None = None
    attended: bool = True  # a service or a script may be about to start its listener


@value
class Mark:
    """Write the marker, unless somebody has changed it since the last look."""

    key: str
    marker: Marker


@value
class Lift:
    """Remove the marker, unless somebody has changed it since the last look."""

    key: str


@value
class Stop:
    """Look once more for a job first, and do nothing if there is one."""

    key: str


@value
class Revive:
    """Look once more first, and do nothing if there is a marker, a listener or a Worker."""

    key: str


Chore = Mark | Lift | Stop | Revive
_UNSEEN = Glimpse(_UNKNOWN)


@dataclass(slots=True)
class Ward:
    """One runner, and what its past looks add up to."""

    dormant: bool = False  # it was stopped when adopted, and has neither run nor been resumed since
    glimpse: Glimpse = _UNSEEN
    restarts: int = 0
    _since: float = 0  # when it last started or stopped
    _resumed: bool = False
    _lifting: bool = False
    _overruled: str | None = None  # the owner of a marker that an operator removed
    _overruled_at: float = 0
    _restarts_in_a_row: int = 0
    _back_off_until: float = 0

    def see(self, glimpse: Glimpse, now: float) -> None:
        old, self.glimpse = self.glimpse, glimpse
        if old.doing is _UNKNOWN or _is_down(old) != _is_down(glimpse):
            self._since = now
        if old.marker and not glimpse.marker:
            if not self._lifting:
                self.dormant, self._overruled, self._overruled_at = False, old.marker.owner, now
            self._resumed, self._lifting, self._since = True, False, now
        if glimpse.marker and glimpse.marker.owner not in OURS:
            self._lifting = False
        if glimpse.doing in JOBLESS or glimpse.doing in WORKING:
            self.dormant = self._resumed = False
            if now - self._since >= HEALTHY_AFTER_S:
                self._restarts_in_a_row = 0

    def began(self, chore: Chore, now: float) -> None:
        self._lifting = isinstance(chore, Lift)
        if isinstance(chore, Revive) and self._resumed:
            self._resumed, self._since = False, now
        elif isinstance(chore, Revive):
            doublings = min(self._restarts_in_a_row, 16)
            self._back_off_until = now + min(FIRST_BACK_OFF_S * 2**doublings, LAST_BACK_OFF_S)
            self._restarts_in_a_row += 1
            self.restarts += 1

    def activity(self, now: float) -> Activity:
        glimpse = self.glimpse
        if not _is_down(glimpse) or glimpse.marker:
            return glimpse.doing
        grace_s = DEAD_AFTER_S if glimpse.attended else UNATTENDED_DEAD_AFTER_S
        return Activity.DEAD if self.dormant or now - self._since >= grace_s else _STARTING

    @property
    def drain(self) -> Drain:
        """By its processes, which a marker can lag behind."""
        if not self.glimpse.marker:
            return _NO_DRAIN
        return _DRAINED if _is_down(self.glimpse) else _DRAINING

    def chore(self, key: str, ordered: str | None, now: float) -> Chore | None:
        """`ordered` is the owner of the drain of ours that it should have."""
        marker = self.glimpse.marker
        # To remove a marker overrules that drain alone, and not one that is ordered next.
        if ordered != self._overruled or now - self._overruled_at >= OVERRULED_FOR_S:
            self._overruled = None
        if not marker:
            if ordered and self._overruled is None:
                return Mark(key, Marker(_DRAINING, int(now), ordered))
            return Revive(key) if self._should_revive(now) else None
        if marker.owner in OURS and marker.owner != ordered:
            return Mark(key, Marker(marker.state, marker.requested_at, ordered)) if ordered else Lift(key)
        if self.glimpse.doing in JOBLESS:
            return Stop(key)
        lags = marker.state is not self.drain and self.glimpse.doing is not _UNKNOWN
        if lags and marker.owner in (*OURS, OPERATOR):
            return Mark(key, Marker(self.drain, marker.requested_at, marker.owner))
        return None

    def _should_revive(self, now: float) -> bool:
        if self.dormant or not _is_down(self.glimpse):
            return False
        return self._resumed or (self.activity(now) is Activity.DEAD and now >= self._back_off_until)


def tend(
    orders: StandingOrders | None,
    wards: Mapping[str, Ward],
    silent_for_s: float,
    autonomy_s: float,
    now: float,
) -> list[Chore]:
    """At most one chore for each runner. With no orders, the drains of ours stay as they are, or lapse."""
    lapsed = silent_for_s >= autonomy_s
    chores = []
    for key, ward in wards.items():
        marker = ward.glimpse.marker
        if orders is not None:
            ordered = orders.drains.get(key)
        else:
            ordered = marker.owner if marker and marker.owner in OURS else None
        if chore := ward.chore(key, None if lapsed and ordered == LAPSING else ordered, now):
            chores.append(chore)
    return chores


def _is_down(glimpse: Glimpse) -> bool:
    return glimpse.doing is _STOPPED
