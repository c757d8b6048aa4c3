import pytest

from runyard.config.errors import ConfigError
from runyard.config.fleet_env import read_fleet_env

EVERYTHING = """\
# Admission
FLEET_ADMIT_MODE=observe
FLEET_ADMIT_MAX_CONCURRENT=3  # one under the peak
export FLEET_ADMIT_MAX_WAIT_S=500
FLEET_ADMIT_MIN_FREE_DISK_GB="40"
FLEET_ADMIT_MIN_PLAIN_FREE_GB='15'
FLEET_SIMULATOR_RUNNERS="*-ios *-ios-*"
FLEET_ADMIT_SIMULATOR_MAX_CONCURRENT=1
FLEET_TIERS_SIMULATOR_CAP=1
FLEET_AGENT_AUTONOMY_S=170

FLEET_CEILING=${FLEET_CEILING:-5}
FLEET_MAX_TOTAL_RUNNERS=50
FLEET_LOAD_PER_CORE=1.5
FLEET_MIN_FREE_DISK_GB=${FLEET_ADMIT_MIN_FREE_DISK_GB}

FLEET_TIERS_MODE=off
FLEET_TIERS_PRIMARY_HOST=Laptop
FLEET_TIERS_STANDBY_HOSTS=studio,mini
FLEET_TIERS_FLOOR_REPOS="App, other/site"
FLEET_TIERS_PRIMARY_ONLY_REPOS="api app"
FLEET_TIERS_PARK=0
FLEET_TIERS_RESUME_AFTER_S=1
FLEET_TIERS_QUEUE_AGE_S=2
FLEET_TIERS_DRAIN_AFTER_S=3
FLEET_TIERS_PRIMARY_STALE_S=4
FLEET_TIERS_SELF_DRAIN_AFTER_S=5
FLEET_TIERS_SELF_RESUME_AFTER_S=6
FLEET_TIERS_SELF_MIN_HOLD_S=7
FLEET_TIERS_SELF_MIN_OPEN_S=8
FLEET_TIERS_ADMIT_RESUME_AFTER_S=9
"""


@pytest.fixture
def read(write):
    return lambda content, scopes=("acme/app",): read_fleet_env(write(content), scopes)


def keys(fleet_env):
    return {".".join(each.key): each.value for each in fleet_env.settings}


@pytest.mark.parametrize("content", [EVERYTHING, "\ufeff" + EVERYTHING.replace("\n", " \r\n")])
def test_every_known_name_is_converted(read, content):
    fleet_env = read(content)
    assert fleet_env.unconverted == fleet_env.notes == []
    assert keys(fleet_env) == {
        "admission.mode": "observe",
        "admission.max_wait_s": 500,
        "host.slots": 3,
        "host.min_free_disk_gb": 40,
        "host.min_plain_free_gb": 15,
        "host.autonomy_s": 170,
        "host.lanes.simulator": {"slots": 1, "runner_names": ["*-ios", "*-ios-*"]},
        "autoscale.ceiling": 5,
        "autoscale.max_total_runners": 50,
        "autoscale.load_per_core": 1.5,
        "autoscale.min_free_disk_gb": 40,
        "tiers.mode": "off",
        "tiers.order": ["laptop", "studio", "mini"],
        "tiers.floor_repos": ["acme/app", "other/site"],
        "tiers.primary_only_repos": ["acme/api", "acme/app"],
        "tiers.park": False,
        "tiers.resume_after_s": 1,
        "tiers.queue_age_s": 2,
        "tiers.drain_after_s": 3,
        "tiers.primary_stale_s": 4,
        "tiers.self_drain_after_s": 5,
        "tiers.self_resume_after_s": 6,
        "tiers.self_min_hold_s": 7,
        "tiers.self_min_open_s": 8,
        "tiers.admit_resume_after_s": 9,
    }


def test_enforce_becomes_observe(read):
    fleet_env = read("FLEET_ADMIT_MODE=enforce\nFLEET_TIERS_MODE=Enforce")
    assert keys(fleet_env) == {"admission.mode": "observe", "tiers.mode": "observe"}
    assert fleet_env.softened == ["admission.mode", "tiers.mode"]


def test_other_names_are_reported_without_their_values_and_nothing_is_run(read, tmp_path):
    fleet_env = read(f"set -a\nFLEET_AGENT_TOKEN=hunter2\nOTHER=$(touch {tmp_path}/ran)\nhunter2")
    assert fleet_env.unconverted == ["FLEET_AGENT_TOKEN", "OTHER"]
    assert "hunter2" not in repr(fleet_env)
    assert not (tmp_path / "ran").exists()


def test_the_last_line_wins_and_an_empty_value_is_unset(read):
    content = "FLEET_CEILING=1\nFLEET_CEILING=2\nFLEET_ADMIT_MODE=observe\nFLEET_ADMIT_MODE="
    assert keys(read(content)) == {"autoscale.ceiling": 2}


def test_the_tiers_cap_serves_for_the_lane_and_a_cap_of_zero_is_no_lane(read):
    start = "FLEET_SIMULATOR_RUNNERS=*-ios\nFLEET_ADMIT_SIMULATOR_MAX_CONCURRENT=0\n"
    assert keys(read(start)) == {}
    assert keys(read(f"{start}FLEET_TIERS_SIMULATOR_CAP=2"))["host.lanes.simulator"]["slots"] == 2


def test_a_bare_repo_takes_the_owner_that_has_it(read):
    found = read("FLEET_TIERS_FLOOR_REPOS=site", ["acme/app", "other/site"])
    assert keys(found) == {"tiers.floor_repos": ["other/site"]}


@pytest.mark.parametrize(
    "line",
    [
        "FLEET_ADMIT_MODE=on",
        "FLEET_ADMIT_MAX_CONCURRENT=0",
        "FLEET_ADMIT_MAX_CONCURRENT=2.5",
        "FLEET_ADMIT_MAX_WAIT_S=10m",
        "FLEET_ADMIT_MAX_WAIT_S=99999999",
        "FLEET_LOAD_PER_CORE=1,5",
        "FLEET_CEILING=$(nproc)",
        "FLEET_CEILING=${FROM_ELSEWHERE}",
        "FLEET_CEILING: 3",
        "fleet_ceiling=3",
        'FLEET_CEILING="3',
        'FLEET_TOKEN="hunter2\nFLEET_CEILING=3\n#"',
        "FLEET_TOKEN=hunter2 FLEET_CEILING=3",
        "FLEET_TIERS_FLOOR_REPOS=app TOKEN=hunter2",
        "FLEET_TIERS_FLOOR_REPOS=whose",
        "FLEET_TIERS_STANDBY_HOSTS=studio",
        "FLEET_TIERS_PARK=maybe",
        'if [ "$(hostname)" = mini ]; then\nFLEET_CEILING=3\nfi',
    ],
)
def test_a_bad_line_is_refused_by_its_number(read, line):
    with pytest.raises(ConfigError) as raised:
        read(f"# settings\n\n{line}\n", ["acme/app", "other/site"])
    assert [where for where, _ in raised.value.errors] == ["line 3"]
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [EVERYTHING.encode("utf-16"), b"#" * 300_000, f"A={'x' * 1000}\nB={'${A}' * 1000}"],
    ids=["utf-16", "huge", "huge-once-expanded"],
)
def test_what_is_not_a_small_utf8_file_is_refused(read, content):
    with pytest.raises(ConfigError):
        read(content)
