"""The daemon's watch, through the real Apprise, to a receiver on loopback."""

import asyncio
import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from fastapi import FastAPI
from structlog.testing import capture_logs

from runyard.app.alerts.post import CannotSend, Destination, post, read_destinations
from runyard.app.tasks import in_background
from runyard.app.watch import rounds
from runyard.app.watch.rounds import Watch
from runyard.app.watch.versions import RetirementDates
from runyard.config.errors import ConfigError
from runyard.insight.alerts.text import TEST_MESSAGE
from runyard.web.alerts import alerts_router
from tests.insight.fleets import Access, set_up
from tests.store.conftest import sqlite_only
from tests.support.fleet import Scene
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
AT_ONCE = "[alerts]\nhost_down_s = 0\nclear_after_s = 0\n"


@pytest.fixture
def receiver(monkeypatch):
    """It keeps each path and message that it takes, and refuses the paths in `refusing`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path not in server.refusing:
                server.taken.append((self.path, body["type"]))
            self.send_response(500 if self.path in server.refusing else 200)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.refusing, server.url = [], set(), f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def client_of(access):
    app = FastAPI()
    app.include_router(alerts_router(access))
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")


async def look(access, after_s=60):
    """Each time as a new controller."""
    access.scene.run_for(after_s)
    await Watch(access).alert()


@sqlite_only
async def test_each_url_gets_an_alert_once_though_one_fails_at_first_and_none_is_shown(
    database, receiver, tmp_path
):
    urls = f"\ufeff# chat\r\n{receiver.url}/secret-a \r\n\r\n{receiver.url}/secret-b\r\n"
    (tmp_path / "urls").write_bytes(urls.encode())
    access = Access(database, Scene(), f'{AT_ONCE}urls_file = "urls"')
    set_up(access.scene, False)
    receiver.refusing = {"/secret-b"}
    with capture_logs() as logged:
        await look(access)
        shown = await client_of(access).get("/alerts")
        assert [(each["kind"], each["unsent"]) for each in shown.json()["open"]] == [("host-down", True)]
        receiver.refusing = set()
        await look(access)
        await look(access)
    assert receiver.taken == [("/secret-a", "warning"), ("/secret-b", "warning")]
    assert [(line["event"], line.get("line")) for line in logged] == [("alert", None), ("alert not sent", 4)]
    with database.reading() as connection:
        stored = connection.exec_driver_sql("SELECT * FROM alerts").all()
    assert "secret" not in f"{logged} {shown.text} {stored}"


async def test_with_no_url_an_alert_is_still_shown_and_logged(database):
    access = Access(database, Scene(), AT_ONCE)
    with capture_logs() as logged:
        for up in (False, True):
            set_up(access.scene, up)
            await look(access)
            await look(access)
    assert [line["event"] for line in logged] == ["alert", "alert over"]
    shown = (await client_of(access).get("/alerts")).json()
    assert (shown["open"], [each["subject"] for each in shown["recent"]]) == ([], ["one"])
    assert (await client_of(access).post("/alerts/test")).status_code == 409


@sqlite_only
async def test_a_test_message_says_which_line_is_wrong(database, receiver, tmp_path):
    (tmp_path / "urls").write_text(
        f"{receiver.url}/secret # chat\nnonsense-secret\n{receiver.url} {receiver.url}"
    )
    answer = await client_of(Access(database, Scene(), '[alerts]\nurls_file = "urls"')).post("/alerts/test")
    assert [(each["line"], bool(each["error"])) for each in answer.json()] == [
        (1, False),
        (2, True),
        (3, True),
    ]
    assert (receiver.taken, "secret" in answer.text) == ([("/secret", "success")], False)


@sqlite_only
async def test_a_file_of_urls_that_cannot_be_used_is_reported_at_the_start(database, monkeypatch):
    monkeypatch.setattr(rounds, "LOOK_EVERY_S", 3600)
    with capture_logs() as logged:
        async with in_background(*rounds.watchers(Access(database, None, '[alerts]\nurls_file = "absent"'))):
            await asyncio.to_thread(until, lambda: logged, "the complaint")
    assert [line["event"] for line in logged] == ["alerts cannot be sent"]


async def test_a_receiver_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/?rto=3600"
        [delivery] = await post({Destination(1, url): TEST_MESSAGE}, within_s=0.2)
    assert delivery.error


@pytest.mark.parametrize("content", [None, b"", "json://a".encode("utf-16"), b"x" * 10**6], ids=range(4))
def test_a_file_that_holds_no_urls_is_an_error(tmp_path, content):
    if content is not None:
        (tmp_path / "urls").write_bytes(content)
    with pytest.raises(CannotSend, match="urls_file"):
        read_destinations(tmp_path / "urls")


@sqlite_only
def test_a_url_in_place_of_the_file_is_refused_and_not_repeated(database):
    with pytest.raises(ConfigError) as refusal:
        Access(database, None, '[alerts]\nurls_file = "slack://xoxb-1"\noff = ["nonsense"]')
    assert [key.partition("[")[0] for key, _ in refusal.value.errors] == ["alerts.urls_file", "alerts.off"]
    assert "xoxb" not in str(refusal.value)


@sqlite_only
async def test_github_is_asked_once_when_it_retires_a_version(database, monkeypatch):
    with running_sandbox("acme/app") as github:
        monkeypatch.setenv("GITHUB_TOKEN", github.token)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        access, dates = Access(database, Scene(), f'[github]\nurl = "{github.url}"'), RetirementDates()
        state = await access.look()
        state = replace(state, hosts=[replace(state.hosts[0], runner_version="2.330.0")])
        github.set_quirks(version_retires_at={"2.330.0": 2_000_000_000})
        for _ in range(2):
            await dates.refresh(access.settings, state)
        assert (dates.known, len(github.calls("deprecations"))) == ({"2.330.0": 2_000_000_000}, 1)
