import asyncio
import gzip
import json
import socket
import ssl
import subprocess

import pytest

from runyard.core.calls import NEWEST_RUNS, ListRepos, ListRunners, ListRuns
from runyard.core.facts import Deregistered, RunnersListed
from runyard.core.reasons import Reason
from runyard.github import connection
from runyard.github.client import GitHub
from runyard.github.connection import api_base
from runyard.github.credentials import TokenCredential
from runyard.github.exchange import MAX_PAGES
from runyard.github.pages import CACHED_ITEMS, PAGE_OVERHEAD_ITEMS, Page, PageCache
from tests.github.calls import REPO, answer, deregister, failure, register
from tests.github.scripted import TOKEN, drip, hang_up, reply, say_nothing, scripted_server

pytestmark = pytest.mark.anyio

LIST = ListRunners(REPO)
NONE = {"runners": []}


@pytest.mark.parametrize(
    ("url", "base"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://www.GitHub.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.com:8443", "https://git.example.com:8443/api/v3"),
        ("https://github.com.example.com", "https://github.com.example.com/api/v3"),
    ],
)
def test_each_kind_of_github_has_its_api_address(url, base):
    assert api_base(url) == base


async def test_polls_share_a_connection(scripted):
    github, server = await scripted(reply(200, NONE))
    for _ in range(3):
        await github.perform(LIST)
    assert [request.connection for request in server.requests] == [1, 1, 1]


@pytest.mark.parametrize("death", [hang_up, say_nothing])
async def test_a_read_survives_a_dead_kept_alive_connection(scripted, death):
    github, server = await scripted(reply(200, NONE), death, reply(200, NONE), timeout_s=1)
    await github.perform(LIST)
    assert isinstance(await answer(github, LIST), RunnersListed)
    assert [request.connection for request in server.requests] == [1, 1, 2]


async def test_a_write_does_not_use_a_connection_that_the_server_is_known_to_have_closed(scripted):
    closed = asyncio.Event()

    async def answer_and_hang_up(writer):
        await reply(200, NONE)(writer)
        writer.close()
        await writer.wait_closed()
        closed.set()

    github, server = await scripted(answer_and_hang_up, reply(204))
    await github.perform(LIST)
    await closed.wait()
    assert isinstance(await answer(github, deregister(1)), Deregistered)
    assert [request.connection for request in server.requests] == [1, 2]


async def test_a_connection_that_has_lain_idle_is_not_trusted(scripted, monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_S", 0)
    github, server = await scripted(reply(200, NONE))
    for _ in range(2):
        await github.perform(LIST)
    assert [request.connection for request in server.requests] == [1, 2]


async def test_a_burst_of_calls_takes_turns_on_a_bounded_number_of_connections(scripted):
    github, server = await scripted(reply(200, NONE))
    answers = await asyncio.gather(*(answer(github, LIST) for _ in range(2 * connection.CONNECTIONS)))
    assert {type(each) for each in answers} == {RunnersListed}
    assert len({request.connection for request in server.requests}) <= connection.CONNECTIONS


@pytest.mark.parametrize(("no_proxy", "proxied"), [("other.example", True), ("127.0.0.1", False)])
async def test_the_environments_proxy_is_used_with_its_login(scripted, monkeypatch, no_proxy, proxied):
    monkeypatch.setattr(connection, "LOOPBACK", ())
    async with scripted_server(reply(200, NONE)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        monkeypatch.setenv("no_proxy", no_proxy)
        github, server = await scripted(reply(200, NONE))
        assert isinstance(await answer(github, LIST), RunnersListed)
    logins = [request.headers["proxy-authorization"] for request in proxy.requests]
    assert (logins, len(server.requests)) == ((["Basic bWU6cEBzcw=="], 0) if proxied else ([], 1))


@pytest.mark.parametrize("zipped", [False, True])
async def test_an_answer_is_read_up_to_its_limit_and_refused_past_it(scripted, monkeypatch, zipped):
    monkeypatch.setattr(connection, "MOST_ANSWER_BYTES", 2**20)
    bodies = (json.dumps(NONE).encode().ljust(size) for size in (2**20, 2**20 + 1))
    github, _ = await scripted(
        *(
            reply(200, gzip.compress(body), content_encoding="gzip") if zipped else reply(200, body)
            for body in bodies
        )
    )
    assert isinstance(await answer(github, LIST), RunnersListed)
    assert "limit of 1 MiB" in (await failure(github, LIST)).detail


async def test_https_is_kept_alive_and_needs_a_trusted_certificate(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [*make.split(), "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    credential = TokenCredential("the token", lambda: TOKEN)
    async with scripted_server(reply(200, NONE), tls=tls) as server:
        async with GitHub(server.url, credential) as github:
            assert (await failure(github, LIST)).reason is Reason.GITHUB_UNREACHABLE
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with GitHub(server.url, credential) as github:
            for _ in range(2):
                assert isinstance(await answer(github, LIST), RunnersListed)
    assert [request.connection for request in server.requests] == [1, 1]


async def test_a_delete_is_not_repeated_on_a_broken_connection(scripted):
    github, server = await scripted(hang_up, reply(204))
    assert (await failure(github, deregister(1))).reason is Reason.GITHUB_UNREACHABLE
    assert len(server.requests) == 1


@pytest.mark.parametrize("stall", [drip, say_nothing, hang_up])
async def test_a_server_that_never_finishes_is_unreachable(scripted, stall):
    github, _ = await scripted(stall, timeout_s=0.3)
    assert (await failure(github, LIST)).reason is Reason.GITHUB_UNREACHABLE


async def test_a_closed_port_is_unreachable_in_the_same_words_each_time():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        async with GitHub(url, TokenCredential("the token", lambda: TOKEN), timeout_s=2) as github:
            spent, failed = await github.perform(LIST)
            assert (spent.counted, failed.problem.reason) == (0, Reason.GITHUB_UNREACHABLE)
            assert await failure(github, ListRuns("acme/other")) == failed.problem


async def test_a_call_can_be_cancelled(scripted):
    github, _ = await scripted(say_nothing)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(github.perform(LIST), 0.05)


@pytest.mark.parametrize("status", [301, 307])
async def test_a_write_follows_a_renamed_repository_and_keeps_the_old_name(scripted, status):
    moved = "/api/v3/repositories/7/actions/runners/generate-jitconfig"
    created = {"runner": {"id": 5}, "encoded_jit_config": "blob"}
    github, server = await scripted(reply(status, location=moved), reply(201, created))
    registered = await answer(github, register())
    assert (registered.call.scope, registered.github_id) == (REPO, 5)
    followed = server.requests[1]
    assert (followed.method, followed.path) == ("POST", moved)
    assert followed.headers["authorization"] == f"Bearer {TOKEN}"
    assert json.loads(followed.body) == {
        "name": "Runner-1",
        "runner_group_id": 1,
        "labels": ["linux", "self-hosted"],
    }


@pytest.mark.parametrize("by", ["redirect", "link"])
async def test_nothing_is_sent_to_another_origin(scripted, by):
    async with scripted_server(reply(200, NONE)) as other:
        there = f"{other.url}/api/v3/next"
        lure = (
            reply(302, location=there)
            if by == "redirect"
            else reply(200, NONE, link=f'<{there}>; rel="next"')
        )
        github, _ = await scripted(lure)
        assert (await failure(github, LIST)).reason is Reason.GITHUB_ERROR
        assert other.requests == []


@pytest.mark.parametrize(
    "loop", [reply(302, location="/again"), reply(200, NONE, link='</again>; rel="next"')]
)
async def test_endless_pages_and_redirects_end(scripted, loop):
    github, server = await scripted(loop)
    assert (await failure(github, LIST)).reason is Reason.GITHUB_ERROR
    assert len(server.requests) <= MAX_PAGES


async def test_an_item_that_slips_to_the_next_page_is_listed_once(scripted):
    page = {"runners": [{"id": 1, "name": "a"}]}
    github, _ = await scripted(reply(200, page, link='</more>; rel="next"'), reply(200, page))
    assert len((await answer(github, LIST)).runners) == 1


@pytest.mark.parametrize(
    "junk",
    [
        reply(200, b"<html>Sign in to the guest network</html>"),
        reply(200, b""),
        reply(200, {"runners": [{"id": TOKEN}]}),
        reply(200, b"not gzip", content_encoding="gzip"),
        reply(304),
        reply(302, location="http://127.0.0.1:port/"),
        reply(403, b"<html>Blocked</html>"),
        reply(503, b"<html>Maintenance</html>"),
        reply(400, {"message": f"What is {TOKEN}?\n" * 100}),
    ],
)
async def test_a_malformed_answer_is_a_short_error_without_the_token(scripted, junk):
    github, _ = await scripted(junk)
    problem = await failure(github, LIST)
    assert problem.reason is Reason.GITHUB_ERROR
    assert TOKEN not in problem.detail
    assert len(problem.detail) < 250


async def test_a_404_that_is_not_githubs_does_not_mean_that_the_runner_is_gone(scripted):
    github, _ = await scripted(reply(404, b"<html>No such site</html>"))
    assert (await failure(github, deregister(1))).reason is Reason.GITHUB_ERROR


async def test_a_reset_is_measured_on_githubs_clock(scripted):
    headers = {"x_ratelimit_limit": 5000, "x_ratelimit_remaining": 0, "x_ratelimit_reset": 1_000_000_090}
    limited = [
        reply(403, {"message": f"API rate limit exceeded. Request ID {request}"}, **headers, date=date)
        for request, date in enumerate(["Sun, 09 Sep 2001 01:46:40 GMT", "Sun, 09 Sep 2001 01:47:40 GMT"])
    ]
    github, _ = await scripted(*limited)
    (spent, first), (_, second) = await github.perform(LIST), await github.perform(LIST)
    assert (spent.quota.resets_in_s, first.retry_after_s, second.retry_after_s) == (90, 90, 30)
    assert first.problem == second.problem


async def test_the_anonymous_quota_in_a_rejection_is_not_ours(scripted):
    headers = {"x_ratelimit_limit": 60, "x_ratelimit_remaining": 59, "x_ratelimit_reset": 0}
    github, _ = await scripted(reply(401, {"message": "Bad credentials"}, **headers))
    assert (await github.perform(LIST))[0].quota is None


async def test_an_etag_is_not_used_with_another_token(scripted):
    tokens = iter(["old", "new"])
    github, server = await scripted(
        reply(200, NONE, etag='"1"'),
        reply(401, {"message": "Bad credentials"}),
        reply(200, NONE, etag='"2"'),
        credential=TokenCredential("the token", lambda: next(tokens)),
    )
    for _ in range(3):
        await github.perform(LIST)
    assert [request.headers.get("if-none-match") for request in server.requests] == [None, '"1"', None, '"2"']


async def test_archived_repositories_are_left_out(scripted):
    repos = [
        {"full_name": f"acme/{name}", "private": True, "archived": name == "old"} for name in ("old", "new")
    ]
    github, _ = await scripted(reply(200, repos))
    assert (await answer(github, ListRepos("acme"))).private == {"acme/new"}


def test_a_full_cache_forgets_the_page_that_was_read_least_recently():
    page = Page((1, 2), None, "etag", TOKEN)
    cache = PageCache(2 * (2 + PAGE_OVERHEAD_ITEMS))
    for url in ("polled", "polled", "finished"):
        cache.put(("acme", url), page)
    cache.get(("acme", "polled"))
    cache.put(("acme", "new"), page)
    assert [url for url in ("polled", "finished", "new") if cache.get(("acme", url))] == ["polled", "new"]


def test_a_page_that_goes_unread_is_forgotten_though_there_is_room():
    cache = PageCache(keep_s=0)
    for url in ("finished", "new"):
        cache.put(("acme", url), Page((), None, "etag", TOKEN))
    assert [url for url in ("finished", "new") if cache.get(("acme", url))] == ["new"]


async def test_other_listings_do_not_crowd_out_a_repositorys_newest_runs(scripted):
    run = {"id": 1, "status": "queued", "created_at": "2026-01-01T00:00:00Z", "repository": {"private": True}}
    github, server = await scripted(
        reply(200, {"workflow_runs": [run] * NEWEST_RUNS}, etag='"1"'), reply(304)
    )
    await github.perform(ListRuns(REPO))
    github.exchange(REPO).cache.put(("acme", "other"), Page((0,) * (CACHED_ITEMS - 10), None, "etag", TOKEN))
    spent, listed = await github.perform(ListRuns(REPO))
    assert (server.requests[1].headers["if-none-match"], spent.counted, len(listed.runs)) == ('"1"', 0, 1)
