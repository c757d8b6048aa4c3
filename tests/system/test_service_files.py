import os
import plistlib
import pwd
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.app.service import checks, configs, probe
from runyard.app.service.units import Role, Service, launchd_plist, systemd_unit
from runyard.config.extras import how_to_get
from runyard.config.load import ConfigError, load_settings
from runyard.host.account import Account
from runyard.host.writers import first_writable

AWKWARD = 'a b %h $HOME "c" \\ <&>'
SOMEONE = Account("someone", 2**30, 2**30, "/", "/bin/sh")


@pytest.mark.parametrize("role", Role)
def test_systemd_reads_the_unit_as_it_is_meant(role, tmp_path, require):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    program = tmp_path / "my python 100%$X"
    program.symlink_to(sys.executable)
    unit = tmp_path / "runyard-test.service"
    unit.write_text(
        systemd_unit(Service(role, "daemon", (str(program), AWKWARD), tmp_path), tmp_path / "env")
    )
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    dump = subprocess.run(
        verify, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    )
    assert "KillMode: process" in dump.stdout
    assert "Restart: always" in dump.stdout
    assert r'"a b %h \$HOME \"c\" \\ <&>"' in dump.stdout


@pytest.mark.parametrize("role", Role)
def test_launchd_keeps_the_service_alive_and_its_jobs_too(role, tmp_path):
    text = launchd_plist(Service(role, "_runyard", ("/bin/x", AWKWARD), tmp_path), {}, tmp_path / "log")
    keys = plistlib.loads(text.encode())
    assert keys["ProgramArguments"] == ["/bin/x", AWKWARD]
    assert keys["AbandonProcessGroup"] is keys["KeepAlive"] is keys["RunAtLoad"] is True
    assert keys["EnvironmentVariables"] == {"RUNYARD_LOG_FILE": keys["StandardErrorPath"]}
    assert keys["ProcessType"] == "Interactive"
    assert ("SoftResourceLimits" in keys) == (role is Role.AGENT)
    assert ("UserName" in keys) == (role is Role.CONTROLLER)


def test_code_that_another_user_can_change_or_swap_is_found(tmp_path):
    file = tmp_path / "venv/lib/module.py"
    file.parent.mkdir(parents=True)
    file.touch(0o644)
    (tmp_path / "link").symlink_to(file)
    assert first_writable(SOMEONE, [file.parent, tmp_path / "link"]) is None
    for opened in (file, tmp_path / "venv"):
        opened.chmod(0o777)
        assert first_writable(SOMEONE, [file.parent]) == opened
        assert first_writable(SOMEONE, [tmp_path / "link"]) == opened
        opened.chmod(0o755)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs jobs as another user")
def test_root_keeps_no_state_where_jobs_could_swap_it(tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    shutil.chown(theirs, "nobody")
    (tmp_path / "link").symlink_to(theirs)
    for folder in (theirs, theirs / "a/state", tmp_path / "link/state"):
        with pytest.raises(CannotStart, match=str(theirs)), state_dir.claim(folder, "nobody"):
            pass
    assert not list(theirs.rglob("lock"))
    with state_dir.claim(tmp_path / "state", "nobody"), state_dir.claim(theirs, "root"):
        assert (tmp_path / "state/lock").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs jobs as another user")
def test_root_keeps_no_state_behind_a_link_that_jobs_could_replace(tmp_path):
    shared, state = tmp_path / "shared", tmp_path / "state"
    for folder, mode in ((shared, 0o1777), (state, 0o711)):
        folder.mkdir()
        folder.chmod(mode)
    (link := shared / "link").symlink_to(state)
    with state_dir.claim(link, "nobody"):
        os.lchown(link, pwd.getpwnam("nobody").pw_uid, -1)
    for folder in (link, link / "below"):
        with pytest.raises(CannotStart, match=f"change {link},"), state_dir.claim(folder, "nobody"):
            pass


def test_a_runyard_that_sudo_would_not_find_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [each.code for each in checks.missing_command()] == ["not-on-path"]
    (tmp_path / "runyard").symlink_to(Path(sysconfig.get_path("scripts"), "runyard"))
    assert not list(checks.missing_command())


@pytest.mark.parametrize(
    ("receipt", "command"),
    [
        ("pipx_metadata.json", "pipx install"),
        ("uv-receipt.toml", "uv tool install"),
        ("pip", "-m pip install"),
        ("nothing", "uv pip install --python"),
    ],
)
def test_an_extra_is_got_with_the_tool_that_installed_runyard(tmp_path, monkeypatch, receipt, command):
    (tmp_path / receipt).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr("runyard.config.extras.find_spec", lambda name: (tmp_path / name).exists())
    assert command in how_to_get("aws")
    assert "'.[aws]'" in how_to_get("aws")


def test_a_path_keeps_its_order_and_names_the_tools_that_are_lost(tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "only-here").touch(0o755)
    path, [lost] = checks.lasting_path(SOMEONE, f"/opt/tools/bin:.::{tmp_path}:/usr/bin")
    assert [*map(Path, path.split(":")[:2])] == [Path("/opt/tools/bin"), Path("/usr/bin")]
    assert (lost.code, "only-here" in lost.says) == ("tools-lost", True)
    assert [each.code for each in checks.missing_tools("/nowhere")] == ["tools-missing"]


def test_the_stores_password_goes_to_the_controller_alone_and_never_into_a_config(tmp_path):
    config, passfile = tmp_path / "config.toml", tmp_path / "my pgpass"
    passfile.touch(0o600)
    passfile.write_text("a:*:*:*:other\n*:*:*:*:sesame\n")

    def secrets(rest):
        config.write_text(f'host.run_as = "root"\nstore.url = "postgresql://{rest}"')
        return list(probe.store_secrets(load_settings(config)))

    for rest in ("runyard:sesame@db/ci", "db/ci?password=sesame"):
        with pytest.raises(ConfigError, match="passfile") as raised:
            secrets(rest)
        assert "sesame" not in str(raised.value)

    [secret] = secrets(f"runyard@db:5432/ci?passfile={tmp_path}/my%20pgpass&sslmode=require")
    assert (secret.file, secret.text) == (passfile, passfile.read_text().strip())
    reading = probe.Reading(
        config, config.read_text(), tmp_path, "box", None, None, True, None, [], [], [secret], {}
    )
    url = configs.controller_draft(reading, Path("/data")).get(configs.STORE_URL)
    assert url == "postgresql://runyard@db:5432/ci?passfile=/data/secrets/passfile&sslmode=require"
    assert "postgresql" not in configs.agent_draft(reading, tmp_path, "ci", "/bin").text
