import os
import subprocess
import sys
from pathlib import Path

import pytest

from runyard.core.standing import Activity, Drain, Errand, Supervisor, Task
from runyard.host.account import job_account
from runyard.host.hook.site import HookSite
from runyard.host.standing import supervisors
from runyard.host.standing.records import standing_folders
from tests.host.rig import OURSELVES
from tests.host.standing_rig import SCOPE, key
from tests.support.waiting import until


def script_config(yard, script):
    """A config.sh that logs its call, runs `script`, and then takes the registration from `prepare`."""
    config = yard.program / "config.sh"
    take = f'cp {yard.folder}/prepared/"$ACTIONS_RUNNER_INPUT_NAME"/.[a-z]* .'
    config.write_text(f'#!/bin/sh\necho "$*" >> {yard.folder}/configured\n{script}\n{take}\n')
    config.chmod(0o755)


def prepare(yard, name):
    folder = yard.folder / "prepared" / name
    folder.mkdir(parents=True)
    yard.github.register_standing(folder, SCOPE, name, ("self-hosted", name))


def adding(yard, **fields):
    return {"scope": SCOPE, "github_url": yard.github.url, "registration_token": "s3cret"} | fields


def test_a_new_runner_goes_beside_its_model_is_named_after_it_and_inherits_the_hooks(yard):
    script_config(yard, 'test "$ACTIONS_RUNNER_INPUT_TOKEN" = s3cret || exit 1')
    prepare(yard, "mini-2")
    yard.tending("mini")
    HookSite(yard.state_dir, job_account(OURSELVES)).install(yard.home("mini"))
    assert yard.ask(Errand.ADD, "mini", **adding(yard)).key == key("mini-2")
    yard.shows("mini-2", activity=Activity.IDLE, instance=2, hooked=True, folder=str(yard.home("mini-2")))
    assert yard.wrote("configured") == "--unattended"
    assert (yard.home("mini-2") / "bin/Runner.Listener").stat().st_nlink == 1
    assert not [path for path in yard.state_dir.rglob("*.json") if "s3cret" in path.read_text()]


def test_without_the_right_to_install_a_service_the_agent_supervises_the_new_runner(yard, monkeypatch):
    monkeypatch.setattr(supervisors, "is_root", lambda: False)
    script_config(yard, "")
    prepare(yard, "mini-2")
    yard.tending("mini", supervisor=Supervisor.SYSTEMD)
    (yard.services / "sudo-refuses").touch()
    assert "sudo" in yard.ask(Errand.ADD, **adding(yard, supervisor=Supervisor.SYSTEMD)).error
    assert not yard.ask(Errand.ADD, "mini", **adding(yard)).error
    added = yard.shows("mini-2", activity=Activity.IDLE, supervisor=Supervisor.AGENT)
    assert Path(added.folder).is_relative_to(yard.state_dir)


def test_a_hook_that_cannot_be_installed_is_a_warning_and_the_runner_works(yard):
    script_config(yard, "ln -s elsewhere .env")
    prepare(yard, "mini-2")
    yard.tending("mini")
    HookSite(yard.state_dir, job_account(OURSELVES)).install(yard.home("mini"))
    result = yard.ask(Errand.ADD, "mini", **adding(yard))
    assert (result.key, result.error) == (key("mini-2"), "")
    assert f"hooks install {yard.home('mini-2')}" in result.warning
    yard.comes_online("mini-2")


def test_a_long_name_is_cut_before_its_suffix(yard):
    script_config(yard, "")
    prepare(yard, "m" * 62 + "-2")
    yard.tending("m" * 64)
    assert yard.ask(Errand.ADD, "m" * 64, **adding(yard)).key == key("m" * 62 + "-2")


def test_a_task_is_done_once_also_across_a_restart_and_a_failed_add_leaves_nothing(yard):
    script_config(yard, 'echo "refused $ACTIONS_RUNNER_INPUT_TOKEN"; exit 1')
    yard.start(yard.program)
    result = yard.ask(Errand.ADD, **adding(yard))
    assert "refused" in result.error
    assert "s3cret" not in result.error
    yard.stop()
    yard.start(yard.program)
    yard.settles()
    assert yard.result(yard.standing.tasks[0]) == result
    assert yard.wrote("configured") == "--unattended"
    assert not list((yard.state_dir / "host/standing/runners").iterdir())
    assert yard.order(tasks=()).results == ()

    (record,) = (yard.state_dir / "host/standing/tasks").iterdir()
    os.utime(record, (1, 1))
    yard.ask(Errand.DRAIN, "nobody")
    assert not record.exists()


@pytest.mark.parametrize("registers", [True, False])
def test_an_add_that_the_agents_death_cut_short_is_finished_or_undone(yard, registers):
    script_config(yard, f"kill -9 $PPID; sleep 1; {'' if registers else 'exit 1'}")
    prepare(yard, "studio-app")
    script = "import sys; from tests.host.standing_rig import serve_add; serve_add(*sys.argv[1:])"
    command = [sys.executable, "-c", script, yard.state_dir, yard.program, yard.github.url]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], timeout=60).returncode == -9

    yard.start(yard.program)
    task = Task("add", Errand.ADD, **adding(yard))
    yard.order(tasks=(task,))
    assert bool(yard.result(task).error) is not registers
    assert list((yard.state_dir / "host/standing/runners").iterdir()) == standing_folders(yard.state_dir)
    assert len(yard.reports[-1].standing) == registers
    assert yard.wrote("configured") == "--unattended"


@pytest.mark.parametrize("supervisor", list(Supervisor))
def test_removing_an_adopted_runner_spares_its_job_and_then_its_folder(yard, supervisor):
    yard.tending("r", supervisor=supervisor)
    job = yard.occupy("r")
    assert yard.ask(Errand.REMOVE, "r").error
    yard.drain("r")
    yard.finish("r", job)
    yard.shows("r", drain=Drain.DRAINED)

    assert not yard.ask(Errand.REMOVE, "r").error
    until(lambda: not yard.reports[-1].standing, "the runner to go")
    assert sorted(os.listdir(yard.home("r"))) == ["_diag", "_work", "bin"]
    assert not os.listdir(yard.services / "units")
