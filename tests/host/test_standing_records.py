import json
import os
import pwd
from dataclasses import replace
from itertools import permutations

import pytest

from runyard.core.standing import Activity, Drain, Supervisor
from runyard.core.tending import Marker
from runyard.host.errors import HostError
from runyard.host.hook.files import MAX_FILE_KB
from runyard.host.standing.files import read_runner
from runyard.host.standing.records import disown, enrol, standing_folders
from runyard.host.standing.restart import restart_if_idle
from runyard.host.standing.roll import Roll
from tests.host.standing_rig import adopt
from tests.support.waiting import until

SOUND = '{"agentId": 7, "agentName": "mini", "gitHubUrl": "https://github.example/acme"}'


def registered(folder, name="mini", url="https://github.example/Acme/App", **more):
    folder.mkdir(parents=True)
    fields = {"agentId": 7, "agentName": name, "gitHubUrl": url, **more}
    (folder / ".runner").write_text(json.dumps(fields), encoding="utf-8-sig")
    return folder


def give_back(state_dir, folder):
    assert disown(state_dir, [runner for runner in Roll(state_dir).read() if runner.folder == folder]) == {}


def instances(state_dir):
    return {runner.name: runner.instance for runner in Roll(state_dir).read()}


def test_a_runner_is_read_as_config_sh_wrote_it(tmp_path):
    folder = registered(tmp_path / "r")
    (folder / ".service").write_text("actions.runner.Acme-App.mini.service\n")
    (folder / ".drain").write_text("drained\r\nrequested_at=12\r\nby=tiers\r\n", encoding="utf-8-sig")
    files = read_runner(folder)
    assert (files.name, files.github_id, files.scope) == ("mini", 7, "acme/app")
    assert (files.github_url, files.ephemeral) == ("https://github.example", False)
    assert (files.supervisor, files.marker) == (Supervisor.SYSTEMD, Marker(Drain.DRAINED, 12, "tiers"))


def test_a_single_use_runner_is_read_as_github_wrote_it(tmp_path):
    fields = {
        "AgentId": "168",
        "AgentName": "x",
        "GitHubUrl": "https://github.example/acme",
        "Ephemeral": "True",
    }
    (tmp_path / ".runner").write_text(json.dumps(fields))
    assert (read_runner(tmp_path).github_id, read_runner(tmp_path).scope) == (168, "acme")
    assert read_runner(tmp_path).ephemeral


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        (".runner", ""),
        (".runner", "[]"),
        (".runner", '{"agentName": 3}'),
        (".runner", "[" * 100_000),
        (".runner", SOUND.replace("7", "1e999")),
        (".runner", SOUND.replace("mini", "\\ud800")),
        (".runner", SOUND.replace("mini", "\\u001b[2J")),
        (".runner", SOUND.replace("/acme", "")),
        (".runner", SOUND + " " * MAX_FILE_KB * 1024),
        (".service", "ssh.service"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_is_not_a_runners_is_named_in_the_error(tmp_path, filename, text):
    folder = registered(tmp_path / "r")
    (folder / filename).write_text(text)
    with pytest.raises(HostError, match=f"{folder}/{filename}"):
        adopt(tmp_path / "state", folder)
    assert standing_folders(tmp_path / "state") == []


def test_adopting_writes_nothing_into_the_folder_and_can_be_repeated_and_undone(tmp_path):
    folder, state_dir = registered(tmp_path / "r"), tmp_path / "state"
    (tmp_path / "link").symlink_to(folder)
    changed_at = folder.stat().st_ctime_ns
    adopt(state_dir, folder)
    adopt(state_dir, tmp_path / "link")
    assert standing_folders(state_dir) == [folder]
    give_back(state_dir, folder)
    assert standing_folders(state_dir) == []
    assert folder.stat().st_ctime_ns == changed_at


@pytest.mark.skipif(os.geteuid() != 0, reason="it is about root")
def test_root_does_not_trust_or_take_over_a_list_that_jobs_can_edit(open_folder):
    state_dir, nobody = open_folder / "state", pwd.getpwnam("nobody")
    state_dir.mkdir()
    os.chown(state_dir, nobody.pw_uid, nobody.pw_gid)
    assert adopt(state_dir, registered(open_folder / "r")).uid == 0
    assert {path.stat().st_uid for path in state_dir.rglob("*")} == {nobody.pw_uid}
    assert [runner.uid for runner in Roll(state_dir).read()] == [nobody.pw_uid]


def test_a_copy_of_an_adopted_runner_is_refused(tmp_path):
    adopt(tmp_path / "state", registered(tmp_path / "r"))
    others = [registered(tmp_path / "copy"), registered(tmp_path / "other", "other")]
    assert list(enrol(tmp_path / "state", map(read_runner, others))) == [tmp_path / "copy"]
    assert standing_folders(tmp_path / "state") == [tmp_path / "r", tmp_path / "other"]


@pytest.mark.parametrize("names", list(permutations(["app", "app-2", "app-5"])))
def test_instances_follow_suffixes_whatever_the_order_of_adoption(tmp_path, names):
    for name in names:
        adopt(tmp_path / "state", registered(tmp_path / name, name))
    assert instances(tmp_path / "state") == {"app": 1, "app-2": 2, "app-5": 5}


def test_other_instances_keep_their_order_of_adoption_and_a_scope_keeps_a_first(tmp_path):
    state_dir = tmp_path / "state"
    for name in "zyxw":
        adopt(state_dir, registered(tmp_path / name, name))
    adopt(state_dir, registered(tmp_path / "lib", "lib-3", "https://github.example/acme/lib"))
    give_back(state_dir, tmp_path / "y")
    assert instances(state_dir) == {"z": 1, "x": 3, "w": 4, "lib-3": 1}
    give_back(state_dir, tmp_path / "z")
    assert instances(state_dir) == {"x": 1, "w": 4, "lib-3": 1}


def test_a_running_agent_follows_adoption_and_disowning_which_lifts_only_our_drains(yard):
    yard.tending("ours", "theirs")
    yard.adopted("late")
    yard.shows("late", activity=Activity.IDLE, adopted=True, instance=3)
    (yard.home("theirs") / ".drain").touch()
    yard.drain("ours")
    for name in ("ours", "theirs"):
        yard.shows(name, drain=Drain.DRAINED)
        give_back(yard.state_dir, yard.home(name))
    until(lambda: len(yard.reports[-1].standing) == 1, "the agent to let them go")
    yard.comes_online("ours")
    assert yard.marker("ours") is None
    assert yard.marker("theirs") is not None
    assert not yard.pid("theirs")


@pytest.mark.parametrize("supervisor", list(Supervisor))
def test_a_restart_touches_only_a_runner_that_is_idle_and_not_drained(yard, supervisor):
    home = yard.adopted("r", supervisor)
    first, job = yard.pid("r"), yard.occupy("r")
    restart_if_idle(home)
    yard.finish("r", job)
    (home / ".drain").touch()
    restart_if_idle(home)
    assert yard.pid("r") == first

    (home / ".drain").unlink()
    (home / ".env").write_text("COLOUR=teal\n")
    until(lambda: restart_if_idle(home) == "restarted", "the runner to be idle")
    yard.finish("r", yard.occupy("r", 'test "$COLOUR" = teal'))


def test_giving_back_names_a_runner_that_was_drained_meanwhile_and_does_not_start(tmp_path, monkeypatch):
    state_dir, folder = tmp_path / "state", registered(tmp_path / "r")
    adopt(state_dir, folder)
    runners, remove = [replace(each, dormant=False) for each in Roll(state_dir).read()], Roll.remove

    def remove_after_a_drain(roll, *folders):
        (folder / ".drain").write_text("drained\nrequested_at=12\nby=runyard\n")
        remove(roll, *folders)

    def refuse(_control):
        raise HostError("its unit is masked")

    monkeypatch.setattr(Roll, "remove", remove_after_a_drain)
    monkeypatch.setattr("runyard.host.standing.control.Control.start_if_stopped", refuse)
    assert disown(state_dir, runners) == {folder: "it was given back, but did not start: its unit is masked"}
    assert standing_folders(state_dir) == []
