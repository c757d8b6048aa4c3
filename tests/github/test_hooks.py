import asyncio

import pytest

from runyard.config.settings import AppSettings, GitHubSettings
from runyard.core.reasons import Reason
from runyard.github import hooks
from runyard.github.credentials import find_credential
from runyard.github.errors import GitHubError
from runyard.github.signature import signed
from tests.github.calls import REPO

pytestmark = pytest.mark.anyio

SECRET = "the secret"


@pytest.fixture
async def listener():
    """The URL of a receiver that answers 200 to JSON signed with SECRET, and 401 to all else."""

    async def receive(reader, writer):
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = await reader.readexactly(int(headers["content-length"]))
        good = body[:1] == b"{" and signed(SECRET.encode(), body, headers.get("x-hub-signature-256"))
        writer.write(
            b"HTTP/1.1 %d X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % (200 if good else 401)
        )
        writer.close()

    async with await asyncio.start_server(receive, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/webhook"


@pytest.fixture
def as_app(sandbox, connect, tmp_path):
    def client(**options):
        app = sandbox.add_app(["acme"], **options)
        (tmp_path / "key").write_text(app.private_key)
        settings = GitHubSettings(sandbox.url, app=AppSettings(str(app.id), tmp_path / "key"))
        return connect(find_credential(settings))

    return client


async def delivered(sandbox, count):
    async with asyncio.timeout(30):  # on the sandbox's own loop, where alone it may be asked
        while sum(each.status is not None for each in sandbox.deliveries()) < count:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("scope", [REPO, "acme"])
async def test_a_hook_is_made_once_mended_and_removed_beside_another(github, sandbox, listener, scope):
    theirs = {"name": "web", "config": {"url": f"{listener}/theirs"}, "active": False}
    await github.exchange(scope).write(
        "POST", f"/{'repos' if '/' in scope else 'orgs'}/{scope}/hooks", "", theirs
    )
    before, url = sandbox.hooks(), f"{listener}?key=hidden"
    await hooks.ensure_webhook(github, scope, url, "an old secret")
    await delivered(sandbox, 1)
    await hooks.ensure_webhook(github, scope, url, SECRET)
    sandbox.add_repo("other/app")
    sandbox.queue_job("other/app")
    sandbox.queue_job(REPO)
    await delivered(sandbox, 3)
    assert await hooks.webhook_health(github, scope) == [hooks.HookHealth(listener, True, (200, 200, 401))]
    assert [await hooks.remove_webhook(github, scope, url) for _ in range(2)] == [True, False]
    assert sandbox.hooks() == before


async def test_an_apps_parked_hook_is_pointed_here_and_parked_again(as_app, sandbox, listener):
    github = await as_app(webhook_url=hooks.parked_url(sandbox.url))
    await delivered(sandbox, 1)
    assert await hooks.webhook_health(github, REPO) == []
    for _ in range(2):
        await hooks.ensure_app_webhook(github, listener, SECRET)
    sandbox.queue_job(REPO)
    await delivered(sandbox, 3)
    assert await hooks.webhook_health(github, REPO) == [hooks.HookHealth(listener, True, (200, 200, 404))]
    assert [await hooks.remove_app_webhook(github, listener) for _ in range(2)] == [True, False]
    assert sandbox.hooks()[0].url == hooks.parked_url(sandbox.url)


async def test_an_app_with_no_hook_or_one_in_use_is_refused_and_left_alone(as_app, sandbox, listener):
    for present, reason in [(None, Reason.MISSING_PERMISSION), (f"{listener}/theirs", Reason.NAME_TAKEN)]:
        github = await as_app(webhook_url=present)
        with pytest.raises(GitHubError) as refused:
            await hooks.ensure_app_webhook(github, listener, SECRET)
        assert refused.value.problem.reason is reason
        assert not await hooks.remove_app_webhook(github, listener)
    assert [(hook.url, hook.secret) for hook in sandbox.hooks()] == [(present, "")]


async def test_a_credential_that_may_not_write_hooks_is_told_what_it_needs(connect, sandbox, listener):
    github = await connect(sandbox.add_token({"repository_hooks": "read"}))
    with pytest.raises(GitHubError, match="Webhooks: write"):
        await hooks.ensure_webhook(github, REPO, listener, SECRET)
