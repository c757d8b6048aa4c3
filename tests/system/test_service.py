import json
import os
import pwd
import socket
import subprocess
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomlkit

from runyard.config import state_files
from runyard.sandbox import standin
from tests.support.sandbox import most_at_once
from tests.support.waiting import until
from tests.support.yard import end_processes_under
from tests.system.service_rig import CONTROLLER_USER, JOB_USER, Box


@pytest.fixture
def box():
    if os.geteuid() != 0 or subprocess.run("unshare --mount setpriv true", shell=True).returncode:
        pytest.skip("needs root on Linux, with mount namespaces")
    with tempfile.TemporaryDirectory() as folder:  # other users cannot enter tmp_path
        made = Box(Path(folder).resolve())
        try:
            yield made
        finally:
            print(made.logs)
            end_processes_under(made.root)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def host_table(box, **keys):
    runner_dir = str(standin.install(box.root / "stand-in"))
    return {"name": "box", "slots": 1, "warm": False, "min_free_disk_gb": 0, "runner_dir": runner_dir, **keys}


def configure(box, github, top=None, host=None, **github_keys):
    document = {
        "listen": "127.0.0.1:0",
        **(top or {}),
        "github": {"url": github.url, **github_keys},
        "agents": {"listen": free_address()},
        "host": host_table(box, **(host or {})),
    }
    return box.give(box.home / ".config/runyard/config.toml", f"# Mine\n{tomlkit.dumps(document)}")


def with_token_file(box, github, **keys):
    box.give(box.home / "token", github.token, 0o600)
    return configure(box, github, repos=["acme/app"], token_file="~/token", **keys)


@contextmanager
def held_job(box, github):
    """Queued before the block, for a controller's first poll, and running after it until the file is made."""
    go = box.home / "go"
    yield github.queue_job("acme/app", f"touch {go}.ready; until [ -e {go} ]; do sleep 0.05; done"), go
    until(Path(f"{go}.ready").exists, "the job to run", 60)


def codes(report):
    return {caution["code"] for caution in report["cautions"]}


def files_of(box):
    return {path for path in box.root.rglob("*") if "pids" not in path.parts}


def test_services_take_over_from_up_mid_job_and_keep_the_credential_from_jobs(box, github):
    configure(box, github)
    env = {"GITHUB_TOKEN": github.token, "PATH": "/opt/mine:/usr/bin:/bin"}
    with held_job(box, github) as (first, go):
        up = box.foreground("up", "--repo", "acme/app", **env)

    assert "credential-stored" in codes(box.report("service", "install"))
    assert up.wait(10) == 0
    state = box.root / "var/lib/runyard-controller"
    assert (state / "secrets/token").stat().st_uid == pwd.getpwnam(CONTROLLER_USER).pw_uid
    secrets = [state / "secrets/token", state / "runyard.db", state / state_files.TOKEN]
    assert all(map(Path.exists, secrets))
    secrets += [box.home / ".local/state/runyard" / name for name in ("runyard.db", state_files.TOKEN)]
    checks = [f'[ "$(id -un)" = {JOB_USER} ]', '[ "${PATH%%:*}" = /opt/mine ]', '[ -z "$GITHUB_TOKEN" ]']
    second = github.queue_job("acme/app", " && ".join([*checks, *(f"! cat {file}" for file in secrets)]))
    assert box.foreground("status").wait(30) == 1
    assert box.foreground("up", "--repo", "acme/app", GITHUB_TOKEN=github.token).wait(30) == 1

    box.report("service", "install")  # an upgrade, which restarts both
    assert box.calls.count(["systemctl", "restart", "runyard-agent.service"]) == 2
    assert box.calls.count(["systemctl", "restart", "runyard-controller.service"]) == 2
    until(lambda: [host["used"] for host in box.report("status")["hosts"]] == [1], "one slot to be counted")
    go.touch()
    first, second = github.finished(first), github.finished(second, 90)
    assert (first.conclusion, second.conclusion) == ("success", "success")
    assert most_at_once([first, second]) == 1
    assert first.runner_name.split("-")[1] == second.runner_name.split("-")[1]  # the fleet's id
    assert sum(call[0] == "useradd" for call in box.calls) == 1


def test_on_a_mac_the_agent_is_in_the_login_session_and_neither_upgrade_nor_uninstall_ends_a_job(box, github):
    box.mac = True
    urls = f"# My phone\n{github.url.replace('http', 'json')}/alerts\n"
    box.give(box.home / "urls", urls, 0o600)
    config = with_token_file(box, github, top={"alerts": {"urls_file": "~/urls"}})
    mine = config.read_text()
    with held_job(box, github) as (job, go):
        assert "secret-moved" in codes(box.report("service", "install"))
    assert not any((box.home / name).exists() for name in ("token", "urls"))
    installed = tomllib.loads((box.root / "etc/runyard/controller/config.toml").read_text())
    assert Path(installed["alerts"]["urls_file"]).read_text() == urls
    plist = box.home / "Library/LaunchAgents/runyard-agent.plist"
    assert ["launchctl", "bootstrap", f"gui/{pwd.getpwnam(JOB_USER).pw_uid}", str(plist)] in box.calls

    (box.root / "Library/LaunchDaemons/runyard-controller.plist").write_text("of an older version")
    box.report("service", "install")
    stops = [call[1:] for call in box.calls if {"bootout", "-kp"} & {*call}]
    agent = f"gui/{pwd.getpwnam(JOB_USER).pw_uid}/runyard-agent"
    assert stops == [["bootout", "system/runyard-controller"], ["kickstart", "-kp", agent]]

    afterwards = box.report("service", "uninstall")["afterwards"]
    assert not list(box.root.rglob("*.plist"))
    assert box.sudo("status").returncode == 1
    go.touch()
    assert github.finished(job).conclusion == "success"

    (box.root / "logged-out").touch()
    assert "no-login-session" in codes(box.report("service", "install"))
    assert box.report("why", str(job.id))["jobs"]

    way_back = [line for line in afterwards if line.startswith("  ")]
    subprocess.run(["sh", "-ec", "\n".join(['sudo() { "$@"; }', *way_back])], check=True)
    assert (config.read_text(), (box.home / "token").read_text().strip()) == (mine, github.token)
    assert (box.home / "urls").read_text() == urls


def test_an_up_that_ran_as_root_hands_its_jobs_and_adopted_runners_to_the_job_user(box, github):
    (box.root / "token").write_text(github.token)
    (box.root / "token").chmod(0o600)
    top, host = {"state_dir": str(box.root / "old")}, {"run_as": JOB_USER}
    config = configure(box, github, top, host, repos=["acme/app"], token_file=str(box.root / "token"))
    github.add_repo("acme/old")
    standing = box.give(box.home / "standing")
    registered = {"agentId": 1, "agentName": "old", "gitHubUrl": f"{github.url}/acme/old"}
    box.give(standing / ".runner", json.dumps(registered))
    box.give(standing / ".service", "actions.runner.acme-old.a,ALL,b.service\n")
    box.report("adopt", standing, "--config", config)
    with held_job(box, github) as (job, go):
        up = box.foreground("up", "--config", config, user="root")
    next_job = github.queue_job("acme/app")

    done = box.sudo("service", "install")
    assert done.returncode == 0, done.stderr + box.logs
    commands = (
        rf"{box.root}/tools/systemctl {verb} actions.runner.acme-old.a\,ALL\,b.service"
        for verb in ("stop", "restart")
    )
    assert f"[sudoers-needed]\n  {JOB_USER} ALL=(root) NOPASSWD: {', '.join(commands)}\n" in done.stdout
    (standing / ".service").unlink()
    assert up.wait(10) == 0
    go.touch()
    assert github.finished(job).conclusion == "success"
    assert github.finished(next_job, 90).conclusion == "success"
    box.give(standing / "bin/Runner.Listener", "")
    box.report("hooks", "install", "--apply")
    hook = box.root / "old/host/hook"
    assert "agent.toml" in (hook / "variables.sh").read_text()
    assert {path.lstat().st_uid for path in hook.rglob("*")} == {pwd.getpwnam(JOB_USER).pw_uid}
    assert box.report("adopt", standing, "--undo")["released"] == [str(standing)]
    assert tomllib.loads(config.read_text())["github"]["repos"] == ["acme/app"]


def test_another_machine_gets_one_service_and_a_stale_join_string_is_refused(box, github, new_yard):
    yard = new_yard(webhooks=True, host={"slots": 0}, agents={"listen": free_address()}).start()
    stale, join = (yard.report("host", "invite", "box")["join"] for _ in range(2))
    box.give(box.home / ".config/runyard/config.toml", tomlkit.dumps({"host": host_table(box)}))
    assert box.sudo("service", "install", "--join", stale).returncode == 1
    box.report("service", "install", "--join", join)
    [unit] = (box.root / "etc/systemd/system").iterdir()
    assert join not in unit.read_text()
    assert ("box", "connected") in [(host["name"], host["link"]) for host in yard.report("host", "list")]
    assert github.finished(github.queue_job("acme/app"), 90).conclusion == "success"


def test_a_dry_run_finds_the_gh_login_and_shows_every_file_but_no_secret(box, github):
    box.give(box.home / "bin/gh", f"#!/bin/sh\necho {github.token}\n", 0o755)
    box.give(
        box.home / ".profile", "echo Welcome\nexport PATH=$HOME/bin:$PATH https_proxy=http://a:hunter2@x\n"
    )
    box.give(box.home / "hook-secret", "hunter2", 0o600)
    configure(box, github, host={"env": {"KEY": "hunter2"}}, webhook_secret_file="../../hook-secret")
    before = files_of(box)
    report = box.report("service", "install", "--repo", "acme/app", "--dry-run")
    assert "credential-stored" in codes(report)
    shown = json.dumps(report)
    assert all(text in shown for text in ("# Mine", "acme/app", "KillMode=process", "secrets/webhook-secret"))
    assert github.token not in shown
    assert "hunter2" not in shown
    assert files_of(box) == before


@pytest.mark.parametrize("fault", ["jobs-as-root", "open-credential", "no-repo"])
def test_a_setup_that_is_unsafe_or_serves_nothing_is_refused_before_any_change(box, github, fault):
    if fault == "no-repo":
        configure(box, github)
    else:
        with_token_file(box, github, host={"run_as": "root" if fault == "jobs-as-root" else JOB_USER})
    if fault == "open-credential":
        os.chown(box.home / "token", 0, 0)
        (box.home / "token").chmod(0o644)
    before = files_of(box)
    done = box.sudo("service", "install")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert files_of(box) == before
