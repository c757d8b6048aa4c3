import json
import os
import subprocess
from pathlib import Path

import pytest

from runyard.cli.changed_jobs import changed_jobs
from runyard.cli.terminal import Failure
from runyard.workflows.changes import compare
from runyard.workflows.reader import read_workflow
from tests.support.yard import RUNYARD

FILE = ".github/workflows/ci.yml"
BASE = """\
on: {push: {paths: [src]}}
env: {CI: true}
jobs:
  changes:
    runs-on: own
    steps:
      - uses: dorny/paths-filter@v3
        with: {filters: 'web: [web/**]', base: main}
  web:
    needs: changes
    if: needs.changes.outputs.web
    runs-on: &runner [own, big]
    continue-on-error: true
    steps:
      - {uses: actions/setup-node@v4, with: {node-version: 20}}
      - {id: e2e, if: needs.changes.outputs.e2e, run: make e2e}
  api:
    runs-on: *runner
"""
ALL = ["api", "changes", "web"]
EDITED = BASE.replace("make e2e", "make all")


@pytest.mark.parametrize(
    ("old", "new", "jobs", "steps"),
    [
        ("jobs:\n", "# a comment\n\n'jobs':\n", [], []),
        ("[src]", "[lib]", [], []),
        ("web/**", "app/**", [], []),
        ("needs.changes.outputs", "vars", [], []),
        ("needs: changes", "needs: [changes]", [], []),
        ("version: 20", "version: '20'", [], []),
        ("*runner", "[Big, own]", [], []),
        ("  api:\n    runs-on: *runner\n", "", [], []),
        ("base: main", "base: next", ["changes"], []),
        ("version: 20", "version: 20, if: x", ["web"], []),
        ("error: true", "error: 1", ["web"], []),
        ("make e2e", "make all", ["web"], ["web/e2e"]),
        ("    needs: changes\n", "", ["web"], []),
        ("    needs: changes\n", "    needs: changes\n    env: {A: b}\n", ["web"], []),
        ("[own, big]", "[own]", ["api", "web"], []),
        ("  api:", "  rest:", ["rest"], []),
        ("CI: true", "CI: false", ALL, ["web/e2e"]),
        ("jobs:", "permissions: {}\njobs:", ALL, ["web/e2e"]),
        ("jobs:", "defaults: {run: {shell: sh}}\njobs:", ALL, ["web/e2e"]),
    ],
)
def test_an_edit_forces_the_jobs_whose_definition_it_changes(old, new, jobs, steps):
    assert old in BASE
    forced = compare(read_workflow(BASE.encode()), read_workflow(BASE.replace(old, new).encode()))
    assert (forced.jobs, forced.steps) == (jobs, steps)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    (root / FILE).parent.mkdir(parents=True)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments):
        identity = ["-c", "user.name=ci", "-c", "user.email=ci@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=root, env=env, check=True, capture_output=True)

    git("init")
    for tag, text in (("without", None), ("broken", "jobs: ["), ("base", BASE), ("edited", EDITED)):
        if text:
            (root / FILE).write_text(text)
            git("add", FILE)
        git("commit", "--allow-empty", "-m", tag)
        git("tag", tag)
    return root


@pytest.fixture
def forced(history, monkeypatch, capsys):
    monkeypatch.chdir(history / ".github")
    for name in ("GITHUB_OUTPUT", "GITHUB_EVENT_PATH"):
        monkeypatch.delenv(name, raising=False)

    def ask(file=FILE, base="base", **options):
        changed_jobs(Path(file), base=base, json=True, **options)
        answer = json.loads(capsys.readouterr().out)
        return answer["jobs"], answer["reason"]

    return ask


def test_the_file_is_named_from_here_from_the_root_or_in_full(forced, history):
    assert forced("workflows/ci.yml") == forced(FILE) == forced(history / FILE) == (["web"], "compared")


@pytest.mark.parametrize("base", ["without", "broken", "0" * 40, "", "HEAD~9", "--all"])
def test_an_unreadable_base_forces_all(forced, base):
    assert forced(base=base) == (ALL, "unreadable-base")


@pytest.mark.parametrize("head", ["without", "broken", "--all"])
def test_an_unreadable_head_is_an_error(forced, head):
    with pytest.raises(Failure) as failure:
        forced(head=head)
    assert failure.value.exit_code == 2


def test_the_label_and_a_full_dispatch_force_all_from_the_event_or_a_flag(forced, tmp_path, monkeypatch):
    def on(event):
        (tmp_path / "event.json").write_text(json.dumps(event))
        return forced()

    assert forced(label=("ci:full",)) == (ALL, "full-label")
    assert forced(full=True) == (ALL, "full-dispatch")
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    assert on({"pull_request": {"labels": [{"name": "bug"}, {"name": "ci:full"}]}}) == (ALL, "full-label")
    assert on({"inputs": {"full": "true"}}) == (ALL, "full-dispatch")
    assert on({"inputs": {"full": "false"}}) == on({"inputs": None}) == (["web"], "compared")


def test_the_command_adds_its_outputs_to_those_of_the_step(history, tmp_path):
    output = tmp_path / "output"
    output.write_text("earlier=1\n")
    env = {**os.environ, "GITHUB_OUTPUT": str(output), "GITHUB_EVENT_PATH": ""}
    subprocess.run([*RUNYARD, "changed-jobs", FILE, "--base", "HEAD^1"], cwd=history, env=env, check=True)
    assert output.read_text() == 'earlier=1\njobs=["web"]\nsteps=["web/e2e"]\nall=false\nreason=compared\n'
