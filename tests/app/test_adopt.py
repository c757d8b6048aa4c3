import json
import shutil
import tomllib

import pytest

from runyard.app.adoption import search
from runyard.app.adoption.adopting import adopt_runners, undo_adoption
from runyard.cli.adopt import adopt
from runyard.cli.terminal import Failure
from runyard.config import state_files
from runyard.config.errors import ConfigError
from runyard.config.locate import default_config_file, default_state_dir
from runyard.host.errors import HostError
from runyard.host.standing.records import standing_folders
from runyard.host.standing.roll import Roll

MINE = '# Mine\n[github]\nrepos = ["acme/site"]  # the first\n\n[host]\nslots = 8\n'
FLEET_ENV = (
    "FLEET_ADMIT_MODE=enforce\nFLEET_ADMIT_MAX_CONCURRENT=3\nFLEET_TIERS_FLOOR_REPOS=app\nFLEET_KEY=hunter2"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("RUNYARD_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "fleet").mkdir()
    return tmp_path / "fleet"


@pytest.fixture
def config(home):
    default_config_file().parent.mkdir(parents=True)
    default_config_file().write_text(MINE)
    return default_config_file()


def runner(folder, url="https://github.com/Acme/App", **fields):
    (folder / "bin").mkdir(parents=True)
    (folder / "config.sh").touch()
    (folder / "run.sh").touch()
    fields = {"agentId": 7, "agentName": folder.name, "gitHubUrl": url, **fields}
    (folder / ".runner").write_text(json.dumps(fields), encoding="utf-8-sig")
    return folder


def written():
    return tomllib.loads(default_config_file().read_text())


def adopted():
    return sorted(folder.name for folder in standing_folders(default_state_dir()))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fates(report):
    return {(each.key, each.fate) for each in report.settings}


def test_runners_are_found_and_left_as_they_are_and_their_scopes_are_served(fleet):
    runner(fleet / "app")
    runner(fleet / "deep/er/shared", "https://github.com/beta")
    runner(fleet / "app/_work/app/checked-out")
    runner(fleet / "gone/_work/checked-out")
    runner(fleet / "a/b/c/d/too-deep")
    (fleet / "loop").symlink_to(fleet)
    before = contents(fleet)
    assert adopt_runners(None, [fleet, fleet / "app"], None).skipped == []
    assert adopted() == ["app", "shared"]
    assert written() == {"github": {"repos": ["acme/app"], "orgs": ["beta"]}}
    assert contents(fleet) == before


def test_each_bad_folder_is_skipped_with_its_reason_and_stops_no_other(fleet, tmp_path):
    shutil.copytree(runner(fleet / "app"), fleet / "app.bak")
    runner(fleet / "once", ephemeral="True")
    runner(fleet / "elsewhere", "https://git.example.com/acme/app")
    (runner(fleet / "fresh") / ".runner").unlink()
    (runner(fleet / "damaged") / ".runner").write_text("{")
    (tmp_path / "empty").mkdir()
    report = adopt_runners(None, [fleet, tmp_path / "empty", tmp_path / "missing"], None)
    assert adopted() == ["app"]
    assert {each.folder.rpartition("/")[2]: each.reason for each in report.skipped} == {
        "app.bak": "duplicate",
        "once": "ephemeral",
        "elsewhere": "other-github",
        "fresh": "unconfigured",
        "damaged": "unreadable",
        "empty": "no-runner",
        "missing": "unreadable",
    }


def test_the_oldest_runner_of_a_repo_is_its_first_instance(fleet):
    runner(fleet / "extra", agentId=9)
    runner(fleet / "original", agentId=2)
    adopt_runners(None, [fleet], None)
    instances = {each.name: each.instance for each in Roll(default_state_dir()).read()}
    assert instances == {"original": 1, "extra": 2}


def test_a_tree_past_the_limit_is_refused(fleet, monkeypatch):
    monkeypatch.setattr(search, "MAX_FOLDERS", 2)
    for name in "abc":
        runner(fleet / name)
    assert [each.reason for each in adopt_runners(None, [fleet], None).skipped] == ["refused"]


def test_another_github_is_taken_only_by_a_config_that_names_none(fleet):
    runner(fleet / "app", "https://git.example.com/acme/app")
    adopt_runners(None, [fleet], None)
    assert written()["github"]["url"] == "https://git.example.com"
    undo_adoption(None, [fleet])
    assert list(default_config_file().parent.iterdir()) == []
    default_config_file().write_text(MINE)
    assert adopt_runners(None, [fleet], None).adopted == []


def test_fleet_env_is_converted_but_enforces_nothing_and_overwrites_nothing(fleet, config):
    (fleet / "fleet.env").write_text(FLEET_ENV)
    report = adopt_runners(None, [runner(fleet / "app")], None)
    assert written() == {
        "github": {"repos": ["acme/site", "acme/app"]},
        "host": {"slots": 8},
        "admission": {"mode": "observe"},
        "tiers": {"floor_repos": ["acme/app"]},
    }
    assert ("host.slots", "kept") in fates(report)
    assert (report.softened, report.unconverted) == (["admission.mode"], ["FLEET_KEY"])


def test_adopting_twice_changes_nothing_and_one_undo_restores_the_file(fleet, config):
    (fleet / "fleet.env").write_text(FLEET_ENV)
    runner(fleet / "app")
    adopt_runners(None, [fleet], None)
    once = contents(config.parent)
    assert not adopt_runners(None, [fleet], None).adopted[0].new
    assert contents(config.parent) == once
    undo_adoption(None, [fleet])
    assert contents(config.parent) == {config: MINE.encode()}
    assert adopted() == []


def test_undo_leaves_what_the_user_had_or_has_changed(fleet, config):
    (fleet / "fleet.env").write_text(FLEET_ENV)
    runner(fleet / "app")
    runner(fleet / "site", "https://github.com/acme/site")
    adopt_runners(None, [fleet], None)
    config.write_text(
        config.read_text().replace("observe", "enforce").replace('app"]', 'app", "acme/new"]', 1)
    )
    assert ("admission.mode", "kept") in fates(undo_adoption(None, [fleet]))
    assert written() == {
        "github": {"repos": ["acme/site", "acme/new"]},
        "host": {"slots": 8},
        "admission": {"mode": "enforce"},
    }


def test_a_repo_stays_until_its_last_runner_is_given_back_even_if_that_is_gone(fleet):
    for name in ("app", "app-2"):
        adopt_runners(None, [runner(fleet / name)], None)
    undo_adoption(None, [fleet / "app"])
    assert (adopted(), written()["github"]["repos"]) == (["app-2"], ["acme/app"])
    shutil.rmtree(fleet)
    undo_adoption(None, [fleet])
    assert (adopted(), default_config_file().exists()) == ([], False)


def test_undo_keeps_the_address_that_the_users_own_repos_need(fleet):
    adopt_runners(None, [runner(fleet / "app", "https://git.example.com/acme/app")], None)
    file = default_config_file()
    file.write_text(file.read_text().replace('app"]', 'app", "acme/new"]'))
    undo_adoption(None, [fleet])
    assert written() == {"github": {"url": "https://git.example.com", "repos": ["acme/new"]}}


def test_a_bad_value_writes_nothing(fleet, tmp_path):
    (fleet / "fleet.env").write_text("FLEET_CEILING=lots")
    with pytest.raises(ConfigError):
        adopt_runners(None, [runner(fleet / "app")], None)
    assert not (tmp_path / "home").exists()


def test_a_new_config_takes_nothing_from_the_default_one(fleet, config, tmp_path):
    config.write_text(f'state_dir = "{tmp_path}/other"\n[github]\nrepos = ["acme/app"]\n')
    adopt_runners(tmp_path / "new.toml", [runner(fleet / "app")], None)
    assert tomllib.loads((tmp_path / "new.toml").read_text())["github"]["repos"] == ["acme/app"]
    assert adopted() == ["app"]


def test_two_fleet_envs_need_a_choice(fleet):
    for slots in "12":
        (runner(fleet / slots / f"app-{slots}").parent / "fleet.env").write_text(f"FLEET_CEILING={slots}")
    with pytest.raises(HostError):
        adopt_runners(None, [fleet], None)
    adopt_runners(None, [fleet], fleet / "2/fleet.env")
    assert written()["autoscale"] == {"ceiling": 2}


def test_an_agent_keeps_its_own_settings_and_says_what_the_controller_needs(fleet):
    default_state_dir().mkdir(parents=True)
    (default_state_dir() / state_files.INVITATION).touch()
    (fleet / "fleet.env").write_text(FLEET_ENV)
    report = adopt_runners(None, [runner(fleet / "app")], None)
    assert written() == {"host": {"slots": 3}, "admission": {"mode": "observe"}}
    assert {("github.repos", "for-controller"), ("tiers.floor_repos", "for-controller")} < fates(report)


def test_the_command_reports_drains_and_hooks_of_others_and_no_secret(fleet, capsys):
    (fleet / "fleet.env").write_text(FLEET_ENV)
    (runner(fleet / "app") / ".drain").write_text("drained\nrequested_at=1\nby=tiers\n")
    (fleet / "app/.env").write_text("ACTIONS_RUNNER_HOOK_JOB_STARTED=/old/started.sh\n")
    adopt(fleet)
    text = capsys.readouterr().out
    assert "/old/started.sh" in text
    assert "hunter2" not in text
    adopt(fleet, json=True)
    [found] = json.loads(capsys.readouterr().out)["adopted"]
    assert (found["drained_by"], found["hooks"]) == ("tiers", ["/old/started.sh"])
    adopt(fleet, undo=True)
    assert (fleet / "app/.drain").exists()


def test_the_command_fails_when_it_adopts_nothing(fleet):
    with pytest.raises(Failure):
        adopt(fleet)
