from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runyard.core import tending
from runyard.core.standing import LAPSING, LASTING, OURS, Activity, Drain, StandingOrders
from runyard.core.tending import OPERATOR, Glimpse, Lift, Mark, Marker, Revive, Stop, Ward, tend

KEY = "acme/app:r"
AUTONOMY_S = 180
NO_DRAINS = StandingOrders()


def drain(owner=LAPSING):
    return StandingOrders({KEY: owner})


class Runner:
    """One runner on which every chore works at once."""

    def __init__(self, doing=Activity.IDLE, marker=None, dormant=False, attended=True):
        self.doing, self.marker, self.attended = doing, marker, attended
        self.ward, self.now, self.starts = Ward(dormant), 1000.0, True

    def turn(self, orders, silent_for_s=0):
        self.ward.see(Glimpse(self.doing, self.marker, self.attended), self.now)
        chores = tend(orders, {KEY: self.ward}, silent_for_s, AUTONOMY_S, self.now)
        for chore in chores:
            self.ward.began(chore, self.now)
            if isinstance(chore, Mark | Lift):
                self.marker = getattr(chore, "marker", None)
            else:
                self.doing = Activity.IDLE if isinstance(chore, Revive) and self.starts else Activity.STOPPED
        return chores

    def settle(self, orders, silent_for_s=0, after_s=0):
        self.now += after_s
        return [type(chore) for _ in range(6) for chore in self.turn(orders, silent_for_s)]


def drained(owner):
    return Runner(Activity.STOPPED, Marker(Drain.DRAINED, 5, owner))


def test_an_idle_runner_is_marked_before_it_is_stopped():
    runner = Runner()
    assert runner.settle(drain()) == [Mark, Stop, Mark]
    assert runner.marker == Marker(Drain.DRAINED, 1000, LAPSING)


@pytest.mark.parametrize("doing", [Activity.BUSY, Activity.HELD, Activity.UNKNOWN])
def test_a_runner_that_may_have_a_job_is_only_marked(doing):
    runner = Runner(doing)
    assert runner.settle(drain()) == [Mark]
    assert runner.ward.drain is Drain.DRAINING


def test_with_no_orders_no_drain_is_made_or_lifted():
    assert Runner().settle(None) == drained(LAPSING).settle(None) == drained(LASTING).settle(None) == []


@pytest.mark.parametrize("orders", [None, drain()])
def test_a_lapsing_drain_ends_with_the_controllers_silence(orders):
    runner = drained(LAPSING)
    assert runner.settle(orders, AUTONOMY_S - 1) == []
    assert runner.settle(orders, AUTONOMY_S) == [Lift, Revive]
    assert runner.settle(drain()) == [Mark, Stop, Mark]
    assert runner.ward.restarts == 0


def test_a_drain_of_ours_changes_owner_without_a_restart():
    runner = drained(LAPSING)
    assert runner.settle(drain(LASTING)) == [Mark]
    assert runner.settle(drain(LASTING), AUTONOMY_S) == []


@pytest.mark.parametrize("orders_meanwhile", [drain(), NO_DRAINS])
def test_a_deleted_marker_overrules_its_order_until_that_is_withdrawn_or_for_a_while(orders_meanwhile):
    runner = drained(LAPSING)
    runner.settle(drain())
    runner.marker = None
    assert runner.settle(drain()) == [Revive]
    assert runner.settle(orders_meanwhile) == []
    wait_s = tending.OVERRULED_FOR_S if orders_meanwhile.drains else 0
    assert runner.settle(drain(), after_s=wait_s) == [Mark, Stop, Mark]


@pytest.mark.parametrize("owner", [OPERATOR, LAPSING])
def test_a_deleted_marker_does_not_overrule_a_drain_of_another_kind(owner):
    runner = drained(owner)
    runner.settle(drain())
    runner.marker = None
    runner.settle(drain(LASTING))
    assert runner.marker.owner == LASTING


def test_a_missing_listener_is_dead_only_after_the_grace():
    runner = Runner(Activity.STOPPED)
    assert runner.settle(None) == runner.settle(None, after_s=tending.DEAD_AFTER_S - 1) == []
    assert runner.ward.activity(runner.now) is Activity.STARTING
    assert runner.ward.activity(runner.now + 1) is Activity.DEAD
    assert runner.settle(None, after_s=1) == [Revive]
    assert runner.ward.restarts == 1


def test_restarts_that_fail_back_off_up_to_a_limit():
    runner = Runner(Activity.STOPPED, attended=False)
    runner.starts = False
    times = [runner.now for _ in range(2500) if runner.settle(None, after_s=1)]
    assert [later - earlier for earlier, later in pairwise(times)] == [
        10,
        20,
        40,
        80,
        160,
        320,
        600,
        600,
        600,
    ]


def test_a_runner_adopted_while_stopped_is_not_started_by_a_drain_of_ours_and_its_end():
    runner = Runner(Activity.STOPPED, dormant=True)
    chores = runner.settle(drain()) + runner.settle(NO_DRAINS) + runner.settle(NO_DRAINS, after_s=9999)
    assert Revive not in chores
    assert runner.ward.activity(runner.now) is Activity.DEAD


_MARKERS = st.none() | st.builds(
    Marker,
    st.sampled_from([Drain.DRAINING, Drain.DRAINED]),
    st.just(5),
    st.sampled_from([*OURS, OPERATOR, "tiers"]),
)
_STEPS = st.tuples(
    st.sampled_from(sorted(set(Activity) - {Activity.DEAD})),
    _MARKERS,
    st.sampled_from([None, NO_DRAINS, drain(), drain(LASTING)]),
    st.sampled_from([0, AUTONOMY_S]),
)


@given(st.lists(_STEPS, min_size=1, max_size=12))
def test_no_history_stops_a_job_doubles_a_listener_or_takes_anothers_drain(steps):
    runner = Runner()
    for doing, marker, orders, silent_for_s in steps:
        runner.doing, runner.marker, runner.now = doing, marker, runner.now + 100
        chores = runner.settle(orders, silent_for_s)
        if doing in (Activity.BUSY, Activity.HELD, Activity.UNKNOWN):
            assert not {Stop, Revive} & set(chores)
        if marker and marker.owner == OPERATOR:
            assert replace(runner.marker, state=marker.state) == marker
        if marker and marker.owner == "tiers":
            assert runner.marker == marker
        assert runner.settle(orders, silent_for_s) == []
