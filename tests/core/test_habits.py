from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st

from runyard.core.habits import Habits
from runyard.core.months import month_around


@given(st.datetimes(datetime(2020, 1, 1), datetime(2099, 12, 31), timezones=st.just(UTC)))  # noqa: DTZ001
@example(datetime(2028, 2, 29, 23, 59, 59, tzinfo=UTC))
@example(datetime(2027, 12, 31, 23, 59, 59, tzinfo=UTC))
@example(datetime(2029, 12, 1, tzinfo=UTC))
def test_months_are_the_calendars(moment):
    began = datetime(moment.year, moment.month, 1, tzinfo=UTC)
    following = datetime(moment.year + moment.month // 12, moment.month % 12 + 1, 1, tzinfo=UTC)
    assert month_around(moment.timestamp()) == (began.timestamp(), following.timestamp())


def after(lulls_s, rank=0, boot_s=240):
    habits = Habits()
    for lull_s in lulls_s:
        habits.learn(rank, lull_s)
    return habits.window_s(rank, boot_s)


def test_with_no_history_the_windows_follow_the_boot_time():
    assert (after([]), after([], rank=1)) == (1200, 600)
    assert (after([], boot_s=45), after([], rank=1, boot_s=45)) == (600, 420)


def test_the_window_grows_to_cover_work_that_keeps_coming_back():
    assert after([1500] * 10) == 1800


def test_the_window_shrinks_when_waiting_never_pays():
    assert after([86_400] * 30) <= 120


def test_a_lull_that_is_worth_a_slow_boot_is_not_worth_a_quick_one():
    assert after([3000] * 200) == 3600
    assert after([3000] * 200, boot_s=45) <= 420


def test_old_habits_fade():
    assert after([1500] * 200 + [86_400] * 200) <= 120
