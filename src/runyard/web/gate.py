"""Who is asking, and whether they may.

A browser sends a host's cookies to every port of it, and a job can listen on one. So a cookie alone only
reads. A write also needs the proof that the cookie was derived from, which is kept in the page's own
storage, and that is apart for each port.
"""

import asyncio
import hmac
import secrets
import time
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from runyard.app.access import FleetAccess
from runyard.store.keys import KeyKind, Keys, digest
from runyard.web.fence import READS

LINK_LASTS_S = 300
LOGIN_LASTS_S = 30 * 86400
PROOF_HEADER = "x-runyard-proof"

_BEARER = HTTPBearer(auto_error=False, description="The file `token` in state_dir, or a read-only token.")
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]


class Right(Enum):
    READ = auto()
    OPERATE = auto()  # a browser
    OWN = auto()  # the file `token`, which alone may hand out access


@dataclass(frozen=True, slots=True)
class Login:
    cookie: str
    proof: str  # empty if it is read-only


class Gate:
    def __init__(self, access: FleetAccess) -> None:
        self.keys = Keys(access.database)
        self._token = access.api_token
        # So that two fleets on one machine do not overwrite each other's.
        self.cookie_name = f"runyard-{digest(f'cookie {access.api_token}')[:8]}"

    async def admit(self, request: Request, bearer: Bearer) -> Right:
        """A dependency. Anything but a read needs more than `Right.READ`."""
        right = await (self._of_token(bearer.credentials) if bearer else self.of_browser(request))
        if right is None:
            detail = "Send `Authorization: Bearer` with the content of the file `token` in state_dir."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if request.method in READS:
            return right
        if right is Right.READ:
            raise HTTPException(403, "This access is read-only. Run `runyard dashboard` for one that is not.")
        proof = request.headers.get(PROOF_HEADER, "")
        if right is Right.OPERATE and not _same(digest(proof), request.cookies[self.cookie_name]):
            raise HTTPException(403, "This login was made at another address. Run `runyard dashboard` again.")
        return right

    async def admit_owner(self, bearer: Bearer) -> None:
        if bearer is None or not _same(bearer.credentials, self._token):
            raise HTTPException(
                403, "Only the file `token` in state_dir may do this. Use `runyard dashboard`."
            )

    async def of_browser(self, request: Request) -> Right | None:
        cookie = request.cookies.get(self.cookie_name)
        return await asyncio.to_thread(self._of_cookie, cookie) if cookie else None

    def new_link(self) -> str:
        """Its path. This and the three below block."""
        secret = secrets.token_urlsafe()
        self.keys.add(secret, KeyKind.LINK, time.time(), LINK_LASTS_S)
        return f"/login?key={secret}"

    def log_in_by_link(self, secret: str) -> Login | None:
        if not self.keys.spend(secret, KeyKind.LINK, time.time()):
            return None
        proof = secrets.token_urlsafe()
        self.keys.add(digest(proof), KeyKind.OPERATOR, time.time(), LOGIN_LASTS_S)
        return Login(digest(proof), proof)

    def log_in_by_token(self, token: str) -> Login | None:
        if (name := self.keys.name_of(token, KeyKind.TOKEN, time.time())) is None:
            return None
        cookie = secrets.token_urlsafe()
        self.keys.add(cookie, KeyKind.VIEWER, time.time(), LOGIN_LASTS_S, name)
        return Login(cookie, "")

    def log_out(self, request: Request) -> None:
        for kind in (KeyKind.OPERATOR, KeyKind.VIEWER):
            self.keys.spend(request.cookies.get(self.cookie_name, ""), kind, time.time())

    async def _of_token(self, token: str) -> Right | None:
        if _same(token, self._token):
            return Right.OWN
        name = await asyncio.to_thread(self.keys.name_of, token, KeyKind.TOKEN, time.time())
        return None if name is None else Right.READ

    def _of_cookie(self, cookie: str) -> Right | None:
        for kind, right in ((KeyKind.OPERATOR, Right.OPERATE), (KeyKind.VIEWER, Right.READ)):
            if self.keys.name_of(cookie, kind, time.time()) is not None:
                return right
        return None


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())
