import pytest

from runyard.github.dates import Retirement, clock_ahead_s, runner_retirement
from tests.github.calls import REPO

pytestmark = pytest.mark.anyio


async def test_a_wrong_clock_shows_even_with_a_bad_credential(connect, sandbox):
    sandbox.set_quirks(clock_ahead_s=-3600)
    assert await clock_ahead_s(await connect("revoked")) == pytest.approx(3600, abs=60)


async def test_a_versions_retirement_is_dated_undated_or_unknown(github, sandbox):
    sandbox.set_quirks(version_retires_at={"2.300.0": 2e9})
    assert await runner_retirement(github, REPO, "2.300.0") == Retirement(2e9, 2e9)
    assert await runner_retirement(github, "acme", "2.336.0") == Retirement(None, None)
    sandbox.inject("deprecations", status=404, message="Not Found")
    assert await runner_retirement(github, REPO, "2.300.0") is None
