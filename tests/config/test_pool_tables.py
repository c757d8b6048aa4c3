import pytest

from runyard.config.errors import ConfigError
from runyard.config.load import load_settings
from runyard.core.pools import Market


@pytest.fixture
def load(tmp_path):
    def load(text):
        (file := tmp_path / "config.toml").write_text(text)
        return load_settings(file)

    return load


def test_an_empty_table_is_up_to_two_large_spot_instances_of_six_slots(load):
    settings = load("[pools.build]")
    [spec], [pool] = settings.policy.pools, settings.aws.pools
    assert (spec.min, spec.max, spec.slots, spec.market) == (0, 2, 6, Market.SPOT)
    assert spec.labels == {"self-hosted", "linux", "x64", "build"}
    assert pool.instance_types == ("m6a.4xlarge", "m6i.4xlarge", "m7i.4xlarge")
    assert (settings.policy.reruns.pools, settings.policy.reruns.max_attempt) == (True, 3)


def test_the_keys_reach_the_planner_and_the_types_decide_the_architecture_and_price(load):
    numbers = {"slots": 3, "min": 1, "max": 4, "idle_s": 90, "burst_idle_s": 30, "monthly_budget_usd": 50}
    words = 'market = "On_Demand"\nlabels = ["big"]\ninstance_types = ["M7G.2xlarge"]\n'
    text = "[pools.build]\n" + words + "".join(f"{key} = {value}\n" for key, value in numbers.items())
    [spec] = load(text).policy.pools
    assert {key: getattr(spec, key) for key in numbers} == numbers
    assert (spec.market, spec.hourly_usd) == (Market.ON_DEMAND, pytest.approx(0.48))
    assert spec.labels == {"self-hosted", "linux", "arm64", "big"}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("pools.a.min = 3", "pools.a.min"),
        ("pools.a.max = 1001", "pools.a.max"),
        ("pools.a.slots = 65", "pools.a.slots"),
        ("pools.a.market = 'cheap'", "pools.a.market"),
        ("pools.a.instance_types = []", "pools.a.instance_types"),
        ("pools.a.instance_types = ['m7g.large', 'm7i.large']", "pools.a.instance_types"),
        (f"pools.a.subnets = {[f'subnet-{number}' for number in range(16)]}", "pools.a.subnets"),
        ("pools.a.region = 'us-east-1'\npools.b.region = 'eu-west-1'", "pools.b.region"),
        ("[pools.a]\n[pools.A]", "pools.A"),
    ],
)
def test_a_pool_that_could_not_run_is_refused_by_its_key(load, text, key):
    with pytest.raises(ConfigError) as refused:
        load(text)
    assert [each for each, _ in refused.value.errors] == [key]
