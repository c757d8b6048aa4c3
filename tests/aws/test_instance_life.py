import pytest

from runyard.app.instance.life import Listener, Worker, may_power_off

HOUR_S, DAY_S = 3600, 86_400


@pytest.mark.parametrize(
    ("silent_s", "workers", "listeners", "powers_off"),
    [
        pytest.param(599, [], [], False, id="a controller that is only restarting"),
        pytest.param(600, [], [], True, id="abandoned"),
        pytest.param(600, [], [Listener(), Listener()], True, id="idle listeners"),
        pytest.param(DAY_S, [], [Listener(), Listener(assigned_s=1)], False, id="a job on its way"),
        pytest.param(DAY_S, [], [Listener(assigned_s=120)], True, id="a job that never came"),
        pytest.param(5 * DAY_S, [Worker(5 * DAY_S)], [Listener(5 * DAY_S)], False, id="the longest job"),
        pytest.param(6 * DAY_S, [Worker(6 * DAY_S)], [Listener(6 * DAY_S)], True, id="past GitHub's limit"),
        pytest.param(DAY_S, [Worker(DAY_S, orphaned_s=60)], [], False, id="a fresh orphan"),
        pytest.param(DAY_S, [Worker(DAY_S, orphaned_s=HOUR_S)], [], True, id="an old orphan"),
        pytest.param(DAY_S, [Worker(DAY_S, HOUR_S), Worker(1)], [], False, id="a job beside an old orphan"),
    ],
)
def test_an_instance_powers_off_only_with_no_controller_and_no_job(silent_s, workers, listeners, powers_off):
    assert may_power_off(silent_s, workers, listeners) is powers_off
