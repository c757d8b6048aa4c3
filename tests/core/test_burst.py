"""A burst that GitHub's limits, and not the slots, hold back."""

import pytest

from benchmarks.burst import burst
from runyard.sandbox.model import Limits


@pytest.mark.parametrize(
    "limits",
    [Limits(), Limits(jit_is_content=True), Limits(primary_per_hour=400)],
    ids=["points", "content", "a quota that polling could use up"],
)
def test_a_burst_is_served_about_as_fast_as_the_limits_allow_and_breaks_none(limits):
    figures = burst(limits, hosts=40, repos=75, jobs=375)
    assert (figures["over a rate limit (calls)"], figures["failed (jobs)"]) == (0, 0)
    assert figures["last job starts (s)"] < figures["the limits allow (s)"] + 90
