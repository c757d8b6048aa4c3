"""A GitHub App as a credential: one installation for each owner, each with tokens that last an hour."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import quote

from runyard.core.reasons import Reason
from runyard.github.connection import Connection
from runyard.github.errors import GitHubError, refusal
from runyard.github.payloads import Identified, IssuedToken, decode
from runyard.github.replies import Reply
from runyard.github.token_fetch import TokenFetch

RENEW_AFTER = 0.9  # of a token's life
UNKNOWN_APP = b"Integration not found"


class AppCredential:
    is_app = True

    def __init__(self, source: str, sign: Callable[[float], str]) -> None:
        """`sign` makes the App's JWT for a moment on GitHub's clock."""
        self.source = source
        self._sign = sign
        self._clock_offset_s = 0.0
        self._tokens: dict[str, tuple[str, float]] = {}  # by owner, with the time to renew
        self._fetches: dict[str, TokenFetch] = {}

    async def token(self, connection: Connection, owner: str, rejected: str | None = None) -> str:
        token, renew_at = self._tokens.get(owner, ("", 0))
        if token != rejected and time.time() < renew_at:
            return token
        return await self._fetches.setdefault(owner, TokenFetch(self._issue))(connection, owner)

    async def call(self, connection: Connection, method: str, path: str, body: object = None) -> bytes:
        """As the App itself, and not as one of its installations."""
        reply = await self._as_app(connection, method, path, body)
        if not reply.is_success:
            raise refusal(reply, source=self.source, needs="to exist, and to have a webhook")
        return reply.body

    async def _issue(self, connection: Connection, owner: str) -> str:
        # Looked up each time, because reinstalling the App gives the installation a new id.
        installation = await self._installation(connection, owner)
        reply = await self._as_app(connection, "POST", f"/app/installations/{installation}/access_tokens")
        if not reply.is_success:
            raise self._refusal(reply, owner)
        issued = decode(IssuedToken, reply.body)
        life_s = issued.expires_at.timestamp() - reply.sent_at
        self._tokens[owner] = (issued.token, time.time() + life_s * RENEW_AFTER)
        return issued.token

    async def _installation(self, connection: Connection, owner: str) -> int:
        for kind in ("orgs", "users"):
            reply = await self._as_app(connection, "GET", f"/{kind}/{quote(owner)}/installation")
            if reply.is_success:
                return decode(Identified, reply.body).id
            if reply.status != 404:
                break
            if UNKNOWN_APP in reply.body:
                raise GitHubError(
                    Reason.BAD_CREDENTIAL, f"there is no {self.source}; correct [github.app] id"
                )
        raise self._refusal(reply, owner)

    async def _as_app(self, connection: Connection, method: str, path: str, body: object = None) -> Reply:
        # GitHub rejects a JWT from a clock that is a minute fast, and its rejection tells us the time.
        for _ in range(2):
            jwt = await asyncio.to_thread(self._sign, time.time() + self._clock_offset_s)
            reply = await connection.send(method, connection.base + path, jwt, body=body)
            self._clock_offset_s = reply.sent_at - time.time()
            if reply.status != 401:
                break
        return reply

    def _refusal(self, reply: Reply, owner: str) -> GitHubError:
        needs = f"{self.source} to be installed on {owner}"
        error = refusal(reply, source=f"the id or private key of {self.source}", needs=needs)
        if error.problem.reason is Reason.NOT_FOUND:
            # Not to be taken for an answer about the runner or run that the caller is after.
            return GitHubError(Reason.MISSING_PERMISSION, f"needs {needs}")
        return error
