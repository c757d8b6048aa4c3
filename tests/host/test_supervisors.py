"""Where systemd and launchd answer in ways that the stand-ins for them do not."""

import os

import pytest

from runyard.core.standing import Supervisor
from runyard.host.account import account_of
from runyard.host.errors import HostError
from runyard.host.standing import supervisors

PLIST = "/Users/ci/Library/LaunchAgents/actions.runner.acme.mini.plist"


@pytest.fixture
def answer(monkeypatch):
    """Every command gets the answer of the given function. Returns the list of those that were run."""

    def install(respond):
        calls = []

        def run(*command, **_):
            calls.append(" ".join(map(str, command)))
            return respond(calls[-1]) or ""

        monkeypatch.setattr(supervisors, "run", run)
        monkeypatch.setattr(supervisors, "is_root", lambda: True)
        return calls

    return install


def test_removing_a_masked_unit_does_not_delete_what_it_is_masked_with(answer):
    calls = answer(lambda command: "/dev/null\n" if "FragmentPath" in command else "")
    supervisors.uninstall_unit("actions.runner.acme.mini.service")
    assert [call.split()[1] for call in calls] == ["show", "disable", "daemon-reload"]


def test_a_runner_with_a_space_in_its_name_gets_the_unit_that_its_svc_sh_expects(
    answer, tmp_path, monkeypatch
):
    monkeypatch.setattr(supervisors, "_UNITS", tmp_path)
    (tmp_path / "svc.sh").write_text('SVC_NAME="actions.runner.acme.my mini.service"\n')
    calls = answer(lambda _: "")
    supervisors.install_service(Supervisor.SYSTEMD, tmp_path, account_of(os.geteuid()))
    assert calls[-1] == "systemctl enable actions.runner.acme.my_mini.service"


@pytest.mark.parametrize(
    ("refusal", "looks"),
    [("36: Operation now in progress", 3), ("5: Input/output error", 3), ("3: No such process", 1)],
)
def test_a_launchd_stop_is_over_only_when_the_service_is_unloaded(answer, refusal, looks):
    loaded = [True] * looks

    def launchctl(command):
        if "bootout" in command:
            raise HostError(f"Boot-out failed: {refusal}")
        if not (loaded and loaded.pop()):
            raise HostError("Could not find service")

    answer(launchctl)
    supervisors.launchd_stop(PLIST, 501)
    assert loaded == []


def test_a_launchd_stop_that_leaves_the_service_loaded_fails_with_what_launchctl_said(answer, monkeypatch):
    def launchctl(command):
        if "bootout" in command:
            raise HostError("Boot-out failed: 1: Operation not permitted")

    answer(launchctl)
    monkeypatch.setattr(supervisors, "_UNLOAD_WITHIN_S", 0)
    with pytest.raises(HostError, match="not permitted"):
        supervisors.launchd_stop(PLIST, 501)
