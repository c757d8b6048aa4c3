"""Where the right to call GitHub comes from."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from runyard.config.settings import AppSettings, GitHubSettings
from runyard.core.reasons import Reason
from runyard.github.connection import Connection
from runyard.github.errors import GitHubError
from runyard.github.installations import AppCredential
from runyard.github.token_fetch import TokenFetch

GH_TIMEOUT_S = 20
SECRET_FILE_BYTES = 64 * 1024
# GitHub takes a JWT that was issued in its past and ends within ten minutes.
JWT_BACKDATED_S = 60
JWT_LIFE_S = 300


class CredentialError(GitHubError):
    """A credential or secret cannot be had on this machine. The message names the fix."""

    def __init__(self, detail: str) -> None:
        super().__init__(Reason.BAD_CREDENTIAL, detail)


class Credential(Protocol):
    source: str  # for messages, such as "the token in GITHUB_TOKEN"
    is_app: bool  # and so has one hourly quota for each owner

    async def token(self, connection: Connection, owner: str, rejected: str | None = None) -> str:
        """A token for this owner's repositories; if it can be had, a newer one than `rejected`."""


class TokenCredential:
    is_app = False

    def __init__(self, source: str, read: Callable[[], str]) -> None:
        """`read` is called now, and again whenever GitHub rejects the token."""
        self.source = source
        self._read = read
        self._token = self._read_checked()
        self._fetch = TokenFetch(self._reread)

    async def token(self, connection: Connection, owner: str, rejected: str | None = None) -> str:
        return await self._fetch() if self._token == rejected else self._token

    async def _reread(self) -> str:
        self._token = await asyncio.to_thread(self._read_checked)
        return self._token

    def _read_checked(self) -> str:
        token = self._read().strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise CredentialError(
                f"{self.source} has a space, a line break or another character that no token has; "
                "give the token alone"
            )
        return token


def find_credential(settings: GitHubSettings) -> Credential:
    if settings.app:
        _sign_jwt(settings.app, time.time())  # so that a bad key is found now
        return AppCredential(f"GitHub App {settings.app.id}", partial(_sign_jwt, settings.app))
    if path := settings.token_file:
        return TokenCredential(f"the token in {path}", partial(read_secret_file, path, "[github] token_file"))
    if token := os.environ.get("GITHUB_TOKEN", "").strip():
        return TokenCredential("the token in GITHUB_TOKEN", lambda: token)
    host = urlsplit(settings.url).netloc
    return TokenCredential("the token from `gh auth token`", partial(_borrow_from_gh, host))


def read_secret_file(path: Path, setting: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(SECRET_FILE_BYTES + 1)
        if len(content) > SECRET_FILE_BYTES:
            raise CredentialError(f"{path} is over {SECRET_FILE_BYTES // 1024} KiB; correct {setting}")
        text = content.decode("utf-8-sig").strip()
    except OSError as error:
        raise CredentialError(f"cannot read {path} ({error.strerror}); correct {setting}") from None
    except UnicodeDecodeError:
        raise CredentialError(f"{path} ({setting}) is not UTF-8; save it as plain text") from None
    if not text:
        raise CredentialError(f"{path} is empty; fill it in, or correct {setting}")
    return text


def _borrow_from_gh(host: str) -> str:
    ways = "set GITHUB_TOKEN, or set [github] token_file"
    try:
        gh = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GH_TIMEOUT_S,
        )
    except OSError:
        raise CredentialError(f"no GitHub credential: install gh and run `gh auth login`, {ways}") from None
    except subprocess.TimeoutExpired:
        raise CredentialError(f"`gh auth token` did not answer: unlock the keychain, {ways}") from None
    if gh.returncode or not gh.stdout.strip():
        raise CredentialError(f"no GitHub credential: run `gh auth login --hostname {host}`, {ways}")
    return gh.stdout.decode(errors="replace")


def _sign_jwt(app: AppSettings, now: float) -> str:
    import jwt  # slow to import, and most users have a token

    pem = read_secret_file(app.private_key_file, "[github.app] private_key_file")
    claims = {"iss": app.id, "iat": int(now) - JWT_BACKDATED_S, "exp": int(now) + JWT_LIFE_S}
    try:
        return jwt.encode(claims, _rsa_key(pem), algorithm="RS256")
    # An encrypted key is a TypeError, and a public one an AttributeError.
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise CredentialError(
            f"{app.private_key_file} is not an unencrypted RSA private key; "
            "generate one on the App's settings page"
        ) from None


@lru_cache(maxsize=1)  # checking a key takes a hundred times as long as signing with it
def _rsa_key(pem: str) -> Any:
    from jwt.algorithms import RSAAlgorithm

    return RSAAlgorithm(RSAAlgorithm.SHA256).prepare_key(pem)
