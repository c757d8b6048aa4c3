"""Changing the settings of a running controller, and replaying others."""

import codecs
import os
import re
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import Yard

COMMENT = "# kept by hand"


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    """Its file is as an editor on Windows saves it, and the command line names a second repo."""
    tables = {"host": {"lanes": {"Sim.18": {"slots": 1, "labels": ["ios"]}}}}
    with (
        running_sandbox("acme/app", "acme/api") as sandbox,
        Yard(tmp_path_factory.mktemp("yard"), sandbox, webhooks=True, **tables) as running,
    ):
        text = running.config_file.read_text().replace("slots = 2", f"slots = 2  {COMMENT}")
        running.config_file.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
        yield running.start("--repo", "acme/api")


def change(yard, changes):
    return yard.api("/api/settings", "POST", json={"changes": changes})


def in_force(yard):
    return {each["key"]: each["value"] for each in yard.api("/api/settings").json()["settings"]}


def test_a_change_is_saved_with_the_comments_applied_at_once_and_audited(yard):
    wanted = {"host.slots": 3, "host.lanes.sim.18.slots": 2, "tiers.mode": "observe", "tiers.order": ["yard"]}

    answer = change(yard, wanted).raise_for_status().json()

    assert {each["key"]: each["new"] for each in answer} == wanted
    assert wanted.items() <= in_force(yard).items()
    assert f"slots = 3  {COMMENT}\r\n".encode() in yard.config_file.read_bytes()
    until(lambda: yard.state()["hosts"][0]["slots"] == 3, "the third slot")
    assert [repo["name"] for repo in yard.state()["repos"]] == ["acme/api", "acme/app"]
    (audited,) = yard.api("/api/analytics/changes").json()["changes"]
    assert "host.slots: 2 -> 3" in audited["detail"]

    assert change(yard, {"tiers.mode": None}).json() == [
        {"key": "tiers.mode", "old": "observe", "new": "off"}
    ]


def test_an_edit_by_hand_is_audited_once_too(yard):
    def audited():
        found = yard.api("/api/analytics/decisions", params={"topic": "settings"}).json()["decisions"]
        return [each["detail"] for each in found if "warm" in each["detail"]]

    yard.config_file.write_bytes(yard.config_file.read_bytes().replace(b"warm = false", b"warm = true"))
    until(audited, "the edit to be taken up")
    change(yard, {"host.warm": False})

    assert audited() == ["host.warm: true -> false", "host.warm: false -> true"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"host.slots": -1},
        {"host.slots": 1.5},
        {"host.slots": 10**9},
        {"admission.mode": "on\n[host]"},
        {"host.run_as": "root"},
        {"host.env.PATH": "/tmp"},
        {"github.token_file": "other"},
        {"pools.new.max": 1},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_wrong_value_or_another_key_changes_nothing(yard, wrong):
    before = yard.config_file.read_bytes(), in_force(yard)

    answer = change(yard, {"autoscale.max_per_repo": 9} | wrong)

    assert answer.status_code == 400
    assert next(iter(wrong)) in answer.json()["detail"]
    assert (yard.config_file.read_bytes(), in_force(yard)) == before


def test_a_file_that_is_gone_is_named_as_the_cause_and_is_not_made_anew(yard):
    aside = yard.config_file.rename(yard.folder / "aside")
    try:
        assert "is gone" in yard.api("/api/settings").json()["read_only"]
        assert (change(yard, {"host.slots": 5}).status_code, yard.config_file.exists()) == (400, False)
    finally:
        aside.rename(yard.config_file)


def test_one_replay_runs_at_a_time_at_low_priority_and_can_be_cancelled(yard):
    def start(**proposal):
        return yard.api("/api/scenario", "POST", json=proposal)

    def ended():
        return (run := yard.api("/api/scenario").json())["status"] != "running" and run

    def children():
        found = psutil.Process(yard.process.pid).children()
        return [each for each in found if "runyard.app.whatif.child" in each.cmdline() and each.nice() == 19]

    assert start(changes={"state_dir": "/"}).status_code == 400
    assert [start().status_code, start().status_code] == [200, 409]
    (child,) = until(children, "the replay's process")
    assert yard.api("/api/scenario/cancel", "POST").json()["status"] == "cancelled"
    assert not child.is_running()

    start(changes={"host.slots": -1})
    assert "host.slots" in until(ended, "the refusal", 120)["error"]


def test_the_browser_is_opened_with_no_secret_in_its_arguments(yard, tmp_path):
    opener = tmp_path / "opener"
    opener.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    opener.chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if name not in ("SUDO_USER", "SSH_CONNECTION")}
    env = kept | {"BROWSER": str(opener), "DISPLAY": ":99", "HOME": str(tmp_path), "XDG_CACHE_HOME": ""}

    link = subprocess.run(yard.command("dashboard"), env=env, capture_output=True, text=True).stdout.strip()

    (page,) = tmp_path.rglob("login.html")
    assert (tmp_path / "arguments").read_text().strip() == page.as_uri()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert link in page.read_text()
    assert yard.request("GET", link.removeprefix(yard.url)).status_code == 200


def test_a_read_only_token_is_made_listed_and_revoked_by_command(yard):
    token = yard.run("dashboard", "token", "create", "prometheus").stdout.strip()
    headers = {"authorization": f"Bearer {token}"}

    assert yard.request("GET", "/metrics", headers=headers).status_code == 200
    assert [each["name"] for each in yard.report("dashboard", "token", "list")] == ["prometheus"]
    assert yard.run("dashboard", "token", "revoke", "prometheus").returncode == 0
    assert yard.request("GET", "/metrics", headers=headers).status_code == 401
    assert token not in yard.log


def limitless(schema, components):
    """The texts, lists and numbers in a request that have no upper limit."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    limits = {"maxLength", "pattern", "enum", "maxItems", "maximum"}
    if schema.get("type") in ("string", "array", "integer", "number") and not limits & schema.keys():
        yield schema
    for part in (*schema.get("anyOf", ()), *schema.get("properties", {}).values(), schema.get("items")):
        yield from limitless(part, components) if part else ()


def test_every_input_has_a_limit_and_the_manual_lists_what_is_described(yard):
    description = yard.api("/api/openapi.json").json()
    components, listed = description["components"]["schemas"], {}
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text()
    for request, takes in re.findall(r"^\| `((?:GET|POST) /\S+)` \|(.*?)\|", manual, re.M):
        listed[request] = set(re.findall(r"`(\w+)`", takes))
    described = {}
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            inputs = {each["name"]: each["schema"] for each in operation.get("parameters", ())}
            if body := operation.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                inputs |= components[name]["properties"]
            assert [each for schema in inputs.values() for each in limitless(schema, components)] == [], path
            described[f"{method.upper()} {path}"] = set(inputs)
    assert listed == described
