import asyncio
import json

import httpx2
import pytest
from fastapi import FastAPI

from runyard.app.daemon import run_daemon
from runyard.app.lint import report as lint_report
from runyard.app.lint.report import LintReport
from runyard.cli.lint import lint
from runyard.cli.terminal import Failure
from runyard.config.load import load_settings
from runyard.web.lint import lint_router
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import Yard

FILE = ".github/workflows/a,b.yml"
WORKFLOW = 'on: push\njobs:\n  a:\n    runs-on: [self-hosted, "100%\\n::error::"]\n    timeout-minutes: 30\n'


@pytest.fixture
def yard(tmp_path, monkeypatch):
    with running_sandbox("acme/app") as github, Yard(tmp_path, github) as yard:
        github.put_files("acme/app", {FILE: WORKFLOW})
        for name in ("GITHUB_TOKEN", "no_proxy"):
            monkeypatch.setenv(name, yard.env[name])
        yield yard


def test_a_checkout_gets_one_escaped_annotation_and_an_exit_code(yard, capsys):
    file = yard.folder / "checkout" / FILE
    file.parent.mkdir(parents=True)
    file.write_text(WORKFLOW)
    with pytest.raises(SystemExit) as ended:
        lint(file.parent, annotations=True, config=yard.config_file)
    annotation, _ = capsys.readouterr().out.splitlines()
    assert ended.value.code == 1
    assert annotation.startswith("::error file=.github/workflows/a%2Cb.yml,line=4,title=unmatched-label::")
    assert "100%25" in annotation

    file.write_text("on: push\njobs: {a: {runs-on: '${{ vars.RUNNER }}'}}")
    lint(file.parent, json=True, config=yard.config_file)
    assert [each["level"] for each in json.loads(capsys.readouterr().out)] == ["notice"]


def test_the_fleet_is_linted_with_no_controller_and_an_unread_repository_is_named(yard, capsys):
    yard.configure(github={"repos": ["acme/*", "acme/absent"]})
    with pytest.raises(Failure, match="acme/absent") as failure:
        lint(fleet=True, json=True, config=yard.config_file)
    assert failure.value.exit_code == 2
    [finding] = json.loads(capsys.readouterr().out)
    assert (finding["repo"], finding["file"], finding["rule"]) == ("acme/app", FILE, "unmatched-label")


def test_a_running_controller_says_which_hosts_there_are(yard, capsys):
    def rules():
        with pytest.raises(SystemExit):
            lint(fleet=True, json=True, config=yard.config_file)
        return {each["rule"] for each in json.loads(capsys.readouterr().out)}

    yard.sandbox.put_files("acme/app", {".github/workflows/broken.yml": "["})
    yard.configure(agents={"listen": "127.0.0.1:0"})
    assert rules() == {"unreadable-file", "unverified-label"}
    yard.start()
    until(lambda: any(host["labels"] for host in yard.state()["hosts"]), "the host to report")
    assert rules() == {"unreadable-file", "unmatched-label"}


@pytest.mark.anyio
async def test_the_api_answers_at_once_and_reads_again_only_when_asked(yard, monkeypatch):
    async def settled(**query):
        answer = (await client.get("/lint", params=query)).json()
        while answer["refreshing"]:
            await asyncio.sleep(0.02)
            answer = (await client.get("/lint")).json()
        return {repo["repo"]: len(repo["findings"]) for repo in answer["repos"]}, bool(answer["problem"])

    monkeypatch.setattr(lint_report, "REFRESH_AT_MOST_EVERY_S", 0)
    app = FastAPI()
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")
    async with run_daemon(load_settings(yard.config_file)) as daemon, client:
        app.include_router(lint_router(LintReport(daemon)))
        first = (await client.get("/lint")).json()
        assert (first["refreshing"], first["repos"]) == (True, [])
        assert await settled() == ({"acme/app": 1}, False)
        yard.sandbox.put_files("acme/app", {FILE: None})
        assert await settled() == ({"acme/app": 1}, False)
        assert await settled(refresh=True) == ({"acme/app": 0}, False)

        monkeypatch.setattr(lint_report, "QUOTA_LEFT_FOR_JOBS", 2)
        yard.sandbox.put_files("acme/app", {FILE: WORKFLOW})
        while not daemon.state().quotas:
            await asyncio.sleep(0.02)
        assert await settled(refresh=True) == ({"acme/app": 0}, True)
