import pytest

from runyard.config.scenario import load_scenario
from runyard.replay.trace import TraceJob
from runyard.replay.whatif.play import play
from runyard.replay.whatif.setup import Known, setup_of

T0 = 1_800_000_000
SCENARIO = """
host.in_process = false
pools.ec2 = {slots = 2, growth = "classic", warm = false}
replay = {webhooks = true, ignore_labels = true}
"""


@pytest.fixture
def up_s(tmp_path):
    (file := tmp_path / "scenario.toml").write_text(SCENARIO)

    def replay(spans, *changes):
        jobs = [
            TraceJob(number, number, "acme/app", "ci", "test", (), T0 + at, T0 + at, T0 + until, "success")
            for number, (at, until) in enumerate(spans, 1)
        ]
        return play(setup_of(load_scenario(file, changes), Known()), jobs).figures.instance_hours * 3600

    return replay


def test_an_idle_instance_lasts_until_its_next_check(up_s):
    assert up_s([(0, 100)]) == pytest.approx(240 + 100 + 1200, abs=20)
    assert up_s([(0, 100)], "replay.pools.ec2.idle_check_s=600") == pytest.approx(240 + 1800, abs=5)


def test_scattered_jobs_keep_a_second_instance_from_emptying(up_s):
    spans = [(0, 600)] * 3 + [(at, at + 30) for at in range(1200, 6000, 40)]
    assert up_s(spans, "replay.pools.ec2.scatter=true") > up_s(spans) + 3600
