"""Logging a browser in and out, and handing out links and read-only tokens."""

import asyncio
import secrets
import time
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from runyard.core.commands import Reply
from runyard.store.keys import Token
from runyard.web.bodies import Body, TokenName
from runyard.web.gate import LINK_LASTS_S, LOGIN_LASTS_S, Gate, Login
from runyard.web.refusals import refusals
from runyard.web.rendering import render


class NamedToken(Body):
    name: TokenName


@dataclass(frozen=True, slots=True)
class Link:
    path: str
    lasts_s: int


@dataclass(frozen=True, slots=True)
class NewToken:
    name: str
    token: str


def login_router(gate: Gate) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def welcome(login: Login | None, refusal: str) -> Response:
        if login is None:
            return HTMLResponse(await render("login.html", refusal=refusal), 401)
        response = HTMLResponse(await render("login.html", login=login))
        response.set_cookie(gate.cookie_name, login.cookie, LOGIN_LASTS_S, httponly=True, samesite="lax")
        return response

    @router.get("/login")
    async def by_link(request: Request, key: Annotated[str, Query(max_length=500)] = "") -> Response:
        if not key:
            return HTMLResponse(await render("login.html"))
        login = await asyncio.to_thread(gate.log_in_by_link, key)
        if login is None and await gate.of_browser(request):
            return RedirectResponse("/", 303)
        return await welcome(login, "That link has been used, or has expired.")

    @router.post("/login")
    async def by_token(request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        login = await asyncio.to_thread(gate.log_in_by_token, form.get("token", [""])[0].strip())
        return await welcome(login, "That is not a read-only token of this fleet, or it has been revoked.")

    @router.post("/logout")
    async def log_out(request: Request) -> Response:
        await asyncio.to_thread(gate.log_out, request)
        response = RedirectResponse("/login", 303)
        response.delete_cookie(gate.cookie_name)
        return response

    return router


def access_router(gate: Gate) -> APIRouter:
    """The routes are not async, so they run off the event loop."""
    router = APIRouter(dependencies=[Depends(gate.admit_owner)])

    @router.post("/logins/link")
    def new_link() -> Link:
        """A login link that works once."""
        return Link(gate.new_link(), LINK_LASTS_S)

    @router.post("/logins/end")
    def end_logins() -> Reply:
        """Logs every browser out. Tokens stay."""
        return Reply(True, (f"Logins and unused links ended: {gate.keys.end_logins()}.",))

    @router.get("/tokens")
    def list_tokens() -> list[Token]:
        return gate.keys.tokens()

    @router.post("/tokens/create", responses=refusals(409))
    def create_token(asked: NamedToken) -> NewToken:
        """A read-only token. It is shown this once."""
        name, token = asked.name, f"ryr_{secrets.token_urlsafe()}"
        if not gate.keys.add_token(token, name, time.time()):
            raise HTTPException(409, f"There is a token named {name}. Revoke it, or choose another name.")
        return NewToken(name, token)

    @router.post("/tokens/revoke", responses=refusals(409))
    def revoke_token(asked: NamedToken) -> Reply:
        if not gate.keys.revoke_token(name := asked.name):
            raise HTTPException(409, f"No token is named {name}. See `runyard dashboard token list`.")
        return Reply(True, (f"{name} is revoked, with the logins that were made with it.",))

    return router
