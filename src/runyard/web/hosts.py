"""Inviting, listing, draining and removing hosts."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.app.hosts import Declined, HostEntry, Invite
from runyard.config import values
from runyard.core.commands import DrainHost, Reply, ResumeHost


async def _host_name(name: Annotated[str, Body(embed=True)]) -> str:
    try:
        return values.name(name)
    except ValueError as error:
        raise HTTPException(400, f"{error}.") from None


async def _explain_refusals() -> AsyncIterator[None]:
    try:
        yield
    except Declined as error:
        raise HTTPException(409, str(error)) from None


HostName = Annotated[str, Depends(_host_name)]


def hosts_router(access: FleetAccess) -> APIRouter:
    router = APIRouter(prefix="/hosts", dependencies=[Depends(_explain_refusals)])

    @router.post("/drain")
    async def drain(host: HostName) -> Reply:
        return _done(await access.command(DrainHost(host)))

    @router.post("/resume")
    async def resume(host: HostName) -> Reply:
        return _done(await access.command(ResumeHost(host)))

    return router


def members_router(daemon: Daemon) -> APIRouter:
    router = APIRouter(prefix="/hosts", dependencies=[Depends(_explain_refusals)])

    @router.get("")
    async def list_hosts() -> list[HostEntry]:
        return await daemon.hosts.entries()

    @router.post("/invite")
    async def invite(host: HostName) -> Invite:
        return await daemon.hosts.invite(host)

    @router.post("/remove")
    async def remove(host: HostName, force: Annotated[bool, Body()] = False) -> Reply:
        return _done(await daemon.hosts.remove(host, force))

    return router


def _done(reply: Reply) -> Reply:
    if not reply.ok:
        raise Declined("\n".join(reply.lines))
    return reply
