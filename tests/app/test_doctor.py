import asyncio
import json
import os
import threading
import time
from collections import Counter
from types import SimpleNamespace

import httpx2
import pytest
from fastapi import FastAPI

from runyard.app.doctor import examination, machine
from runyard.app.service import places
from runyard.app.upkeep.report import UpkeepReport
from runyard.cli.doctor import doctor
from runyard.config.load import load_settings
from runyard.host.hook.rollout import Request, roll_out
from runyard.sandbox import standin
from runyard.web.upkeep import upkeep_router
from tests.host.standing_rig import adopt
from tests.support.sandbox import running_sandbox
from tests.support.yard import Yard
from tests.system.standing import Installed

WORKFLOW = "on: push\njobs:\n  a:\n    runs-on: [self-hosted]\n    steps:\n      - run: fastlane beta\n"
POOL = {"burst": {"instance_types": ["c7i.large"], "region": "us-east-1"}}


@pytest.fixture
def yard(tmp_path, monkeypatch):
    with running_sandbox("acme/app") as sandbox:
        monkeypatch.setenv("GITHUB_TOKEN", sandbox.token)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        monkeypatch.setattr(places, "ROOT", tmp_path / "root")
        with Yard(tmp_path, sandbox) as yard:
            yield yard


@pytest.fixture
def examine(yard, capsys):
    def run(config=yard.config_file):
        exit_code = 0
        try:
            doctor(config=config, json=True)
        except SystemExit as ended:
            exit_code = ended.code
        findings = json.loads(capsys.readouterr().out)["findings"]
        assert all(each["fix"] for each in findings if each["level"] != "ok")
        return exit_code, {each["code"]: each["level"] for each in findings if each["level"] != "ok"}

    return run


def test_a_sound_fleet_passes_and_nothing_is_written(yard, examine):
    before = sorted(yard.folder.rglob("*"))
    assert examine() == (0, {})
    assert sorted(yard.folder.rglob("*")) == before


def test_tools_are_looked_for_on_the_path_of_the_running_agent(yard, examine):
    (yard.folder / "bin").mkdir()
    (yard.folder / "bin/fastlane").touch(0o755)
    yard.env["PATH"] += f":{yard.folder}/bin"
    yard.sandbox.put_files("acme/app", {".github/workflows/ci.yml": WORKFLOW})
    yard.start()
    assert examine() == (0, {})


def test_many_faults_are_each_named(yard, examine):
    sandbox, secret = yard.sandbox, yard.folder / "secret"
    secret.write_text("a secret that is long enough")
    (yard.folder / "stand-in/bin/Runner.Listener.deps.json").write_text('"Runner.Listener/2.1.0"')
    sandbox.put_files("acme/app", {".github/workflows/ci.yml": WORKFLOW + "# ~/.cache/ms-playwright\n"})
    sandbox.set_quirks(clock_ahead_s=100, version_retires_at={"2.1.0": time.time() - 1000})
    (yard.folder / "browsers/__dirlock").mkdir(parents=True)
    os.utime(yard.folder / "browsers/__dirlock", (1, 1))
    for name, extra in (("a", ""), ("b", "ACTIONS_RUNNER_HOOK_JOB_STARTED=/gone.sh")):
        folder = standin.install(yard.folder / name)
        sandbox.register_standing(folder, "acme/app", name)
        (folder / ".env").write_text(f"PLAYWRIGHT_BROWSERS_PATH={yard.folder}/browsers\n{extra}\n")
        adopt(yard.state_dir, folder)
    yard.configure(
        github={"webhook_secret_file": secret, "repos": ["acme/app", "acme/gone"]},
        host={"min_free_disk_gb": 10**6, "env": {"PATH": str(yard.folder)}},
        admission={"mode": "enforce"},
    )

    exit_code, found = examine()

    assert exit_code == 1
    faults = {"not-found", "runner-outdated", "disk-low", "hook-broken", "tool-missing"}
    warnings = {"clock-skew", "webhook-missing", "hook-missing", "browsers-shared", "browsers-named"}
    assert found.keys() >= faults | warnings | {"stale-dirlock"}
    assert "check-failed" not in found


def test_runners_that_are_alike_share_a_finding_and_each_cache_has_its_size(yard, capsys):
    for name in "ab":
        folder = standin.install(yard.folder / name)
        yard.sandbox.register_standing(folder, "acme/app", name)
        (folder / ".env").write_text(f"PLAYWRIGHT_BROWSERS_PATH={folder}/_browsers\n")
        (folder / "_browsers/chromium-1").mkdir(parents=True)
        (folder / "_browsers/chromium-1/chrome").write_bytes(bytes(2**20))
        adopt(yard.state_dir, folder)
    doctor(config=yard.config_file, json=True)
    codes = Counter(each["code"] for each in json.loads(capsys.readouterr().out)["findings"])
    assert (codes["standing"], codes["browser-cache"], codes["browsers-shared"]) == (1, 2, 0)


def test_a_runner_that_has_not_restarted_since_it_got_the_hook_is_named(yard, examine):
    with Installed(yard.folder / "old", yard.sandbox) as runner:
        adopt(yard.state_dir, runner.start().folder)
        request = Request(apply=True, restart=False, remove=False, replace=False)
        roll_out(load_settings(yard.config_file), [], request)
        os.utime(runner.folder / ".env", (0, time.time() + 5))  # a start time is good only to a second
        assert examine() == (3, {"hook-not-loaded": "warning"})


def test_a_check_that_fails_or_hangs_stops_no_other(yard, examine, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(examination, "CHECK_WITHIN_S", 3)
    monkeypatch.setattr(machine, "vitals_at", lambda _: release.wait())
    monkeypatch.setattr(machine, "missing_libraries", lambda *_: 1 / 0)
    yard.sandbox.set_quirks(clock_ahead_s=100)
    assert examine() == (3, {"timed-out": "unknown", "check-failed": "unknown", "clock-skew": "warning"})
    release.set()


def test_an_agents_service_is_checked_with_no_credential(yard, examine, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("PATH", f"{yard.folder}:/usr/bin:/bin")
    (yard.folder / "systemctl").touch(0o755)
    places.at("/run/systemd/system").mkdir(parents=True)
    config = places.places().agent_config
    config.parent.mkdir(parents=True)
    config.write_text(yard.config_file.read_text())
    assert examine(config) == (1, {"service-down": "fault", "workflows-unread": "unknown"})


def test_containers_and_postgresql_are_checked_in_place_of_this_machines_own(yard, examine):
    hook = {"ACTIONS_RUNNER_HOOK_JOB_STARTED": "/in-the-image.sh"}
    yard.sandbox.put_files("acme/app", {".github/workflows/ci.yml": WORKFLOW + "# ~/.cache/ms-playwright\n"})
    yard.configure(
        host={"containers": {"image": "ci", "socket": str(yard.folder / "no.sock")}, "env": hook},
        store={"url": f"postgresql:///runyard?host={yard.folder}"},
    )
    assert examine()[1] == {"in-image": "unknown", "engine-unreachable": "warning", "store-unusable": "fault"}


def test_the_stack_is_compared_with_the_config(yard, aws, examine):
    yard.configure(pools=POOL)
    assert examine() == (1, {"stack-missing": "fault"})
    aws.bare_stack("other", serverless=True)
    assert examine()[1].keys() >= {"stack-controller", "pool-undeployed"}

    yard.configure(aws={"controller": "lambda"}, host={"min_free_disk_gb": 10**6})
    found = examine()[1]
    assert found.keys() >= {"cloud-error", "pool-undeployed"}  # the Lambda has never run
    assert found.keys().isdisjoint({"stack-controller", "disk-low", "check-failed"})
    assert not yard.state_dir.exists()


@pytest.mark.anyio
async def test_the_dashboard_gets_both_reports_from_the_background(yard):
    async def no_state(_):
        return None

    (yard.state_dir / "host/work/acme/app/1").mkdir(parents=True)
    app = FastAPI()
    app.include_router(
        upkeep_router(UpkeepReport(SimpleNamespace(settings=load_settings(yard.config_file), look=no_state)))
    )
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app") as client:
        answer = (await client.get("/upkeep")).json()
        assert answer["refreshing"]
        async with asyncio.timeout(60):
            while answer["refreshing"]:
                await asyncio.sleep(0.05)
                answer = (await client.get("/upkeep")).json()
    assert {each["level"] for each in answer["findings"]} == {"ok"}
    assert [item["fate"] for item in answer["cleanup"]["items"]] == ["recent"]
