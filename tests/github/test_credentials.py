import asyncio
import time
from email.utils import formatdate

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from runyard.config.settings import AppSettings, GitHubSettings
from runyard.core.calls import ListRepos, ListRuns
from runyard.core.facts import Registered, RunsListed
from runyard.core.reasons import Reason
from runyard.github.credentials import CredentialError, find_credential
from tests.github.calls import REPO, answer, failure, register
from tests.github.scripted import reply

pytestmark = pytest.mark.anyio

POLL = ListRuns(REPO)


@pytest.fixture(autouse=True)
def gh(tmp_path, monkeypatch):
    """`gh(script)` installs a stand-in. The developer's own gh is never on the path."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "gh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "gh").chmod(0o755)

    return install


@pytest.fixture
def from_file(sandbox, tmp_path):
    def credential(content):
        (tmp_path / "token").write_bytes(content)
        return find_credential(GitHubSettings(sandbox.url, token_file=tmp_path / "token"))

    return credential


@pytest.fixture
def from_app(sandbox, tmp_path):
    def credential(accounts=("acme",), *, app_id=None, edit_key=lambda pem: pem, **options):
        app = sandbox.add_app(list(accounts), **options)
        (tmp_path / "key.pem").write_text(edit_key(app.private_key))
        settings = AppSettings(app_id or str(app.id), tmp_path / "key.pem")
        return find_credential(GitHubSettings(sandbox.url, app=settings, token_file=tmp_path / "unread"))

    return credential


async def test_a_file_outranks_the_environment_which_outranks_gh(sandbox, from_file, gh, monkeypatch):
    async def found():
        return await find_credential(GitHubSettings(sandbox.url)).token(None, "acme")

    gh('echo "$1-$2$3=$4"')
    monkeypatch.setenv("GITHUB_TOKEN", "")
    assert await found() == f"auth-token--hostname={sandbox.url.removeprefix('http://')}"
    monkeypatch.setenv("GITHUB_TOKEN", "environment\n")
    assert await found() == "environment"
    assert await from_file(b"file").token(None, "acme") == "file"


@pytest.mark.parametrize("script", [None, "echo 'not logged in' >&2; exit 1", "true"])
async def test_without_any_credential_the_error_names_the_ways_to_give_one(sandbox, gh, script):
    if script:
        gh(script)
    with pytest.raises(CredentialError, match=r"gh auth login.*GITHUB_TOKEN.*token_file"):
        find_credential(GitHubSettings(sandbox.url))


@pytest.mark.parametrize("saved", ["{}\n", "\ufeff{}\r\n", "  {} \n\n"])
async def test_a_token_file_works_as_editors_save_it(sandbox, connect, from_file, saved):
    github = await connect(from_file(saved.format(sandbox.token).encode()))
    assert isinstance(await answer(github, POLL), RunsListed)


@pytest.mark.parametrize(
    "content",
    [
        b" \n",
        b"s3cret\ns3cret",
        b"Bearer s3cret",
        "“s3cret”".encode(),
        "s3cret".encode("utf-16"),
        b"s3cret" * 20_000,
    ],
    ids=["empty", "two lines", "space", "curly quotes", "utf-16", "huge"],
)
async def test_an_unusable_token_is_refused_without_being_shown(from_file, tmp_path, content):
    with pytest.raises(CredentialError) as refused:
        from_file(content)
    assert str(tmp_path / "token") in str(refused.value)
    assert "s3cret" not in str(refused.value)


async def test_a_missing_token_file_is_not_made_up_for_by_the_environment(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", sandbox.token)
    with pytest.raises(CredentialError, match="token_file"):
        find_credential(GitHubSettings(sandbox.url, token_file=tmp_path / "absent"))


async def test_a_rotated_token_is_picked_up_when_the_old_is_rejected(sandbox, connect, from_file, tmp_path):
    github = await connect(from_file(sandbox.token.encode()))
    sandbox.revoke_token(sandbox.token)
    assert (await failure(github, POLL)).reason is Reason.BAD_CREDENTIAL
    assert len(sandbox.calls()) == 1
    (tmp_path / "token").unlink()
    assert (await failure(github, POLL)).reason is Reason.BAD_CREDENTIAL
    (tmp_path / "token").write_text(sandbox.add_token())
    assert isinstance(await answer(github, register()), Registered)


async def test_a_new_gh_login_is_asked_for_once_by_many_rejected_calls(sandbox, connect, gh, tmp_path):
    gh("echo stale")
    github = await connect(find_credential(GitHubSettings(sandbox.url)))
    gh(f"echo asked >> '{tmp_path}/log'; echo {sandbox.token}")
    answers = await asyncio.gather(*(answer(github, POLL) for _ in range(8)))
    assert all(isinstance(each, RunsListed) for each in answers)
    assert (tmp_path / "log").read_text() == "asked\n"


async def test_an_app_gets_one_token_for_each_owner(sandbox, connect, from_app):
    sandbox.add_repo("dana/diary", org=False)
    github = await connect(
        from_app(["acme", "dana"], edit_key=lambda pem: "\ufeff" + pem.replace("\n", "\r\n"))
    )
    listed = await asyncio.gather(*(answer(github, ListRepos(owner)) for owner in ["acme", "dana"] * 3))
    assert [each.private for each in listed] == [{REPO}, {"dana/diary"}] * 3
    assert len(sandbox.calls("access_tokens")) == 2
    assert [(await github.perform(ListRepos(owner)))[0].counted for owner in ("acme", "dana")] == [0, 0]


async def test_an_apps_token_is_renewed_before_it_expires(sandbox, connect, from_app, monkeypatch):
    github = await connect(from_app())
    await github.perform(POLL)
    now = time.time
    monkeypatch.setattr(
        "runyard.github.installations.time", type("Clock", (), {"time": lambda: now() + 3400})
    )
    assert isinstance(await answer(github, POLL), RunsListed)
    assert [call.status for call in sandbox.calls("access_tokens")] == [201, 201]
    assert [call.status for call in sandbox.calls("actions/runs")] == [200, 200]


async def test_a_token_that_expires_between_issue_and_use_is_replaced_once(sandbox, connect, from_app):
    github = await connect(from_app())
    sandbox.inject("generate-jitconfig", 401, message="Bad credentials")
    assert isinstance(await answer(github, register()), Registered)
    assert len(sandbox.calls("access_tokens")) == 2

    sandbox.inject("actions/runs", 401, times=None, message="Bad credentials")
    assert (await failure(github, POLL)).reason is Reason.BAD_CREDENTIAL
    assert len(sandbox.calls("actions/runs")) == 2


async def test_an_app_that_is_unknown_or_not_installed_is_told_apart(connect, from_app):
    assert (await failure(await connect(from_app(app_id="1")), POLL)).reason is Reason.BAD_CREDENTIAL
    assert (await failure(await connect(from_app(["other"])), POLL)).reason is Reason.MISSING_PERMISSION


async def test_an_app_signs_by_githubs_clock_once_it_knows_it(scripted, from_app):
    date = formatdate(1_000_000_000, usegmt=True)
    github, server = await scripted(
        reply(401, {"message": "In the future"}, date=date), credential=from_app()
    )
    await github.perform(POLL)
    signed = server.requests[1].headers["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(signed, options={"verify_signature": False})
    assert claims["iat"] < 1_000_000_000 < claims["exp"] <= 1_000_000_600


async def test_a_key_file_works_as_editors_save_it(connect, from_app):
    github = await connect(from_app(edit_key=lambda pem: "\ufeff" + pem.replace("\n", "\r\n") + " \r\n\r\n"))
    assert (await answer(github, POLL)).runs == ()


def _public(pem):
    key = serialization.load_pem_private_key(pem.encode(), None).public_key()
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def _encrypted(pem):
    key = serialization.load_pem_private_key(pem.encode(), None)
    locked = serialization.BestAvailableEncryption(b"passphrase")
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked).decode()


@pytest.mark.parametrize("spoil", [lambda pem: pem[:300], lambda _: "a client secret", _public, _encrypted])
async def test_a_key_that_cannot_sign_is_refused_at_once(from_app, spoil):
    with pytest.raises(CredentialError, match=r"key\.pem"):
        from_app(edit_key=spoil)
