"""Inviting, listing, draining and removing hosts."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Depends, HTTPException

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.app.hosts import Declined, HostEntry, Invite
from runyard.core.commands import DrainHost, Reply, ResumeHost
from runyard.web.bodies import Body, HostName
from runyard.web.refusals import refusals, unless_declined


class NamedHost(Body):
    name: HostName


class HostToRemove(NamedHost):
    force: bool = False


async def _explain_refusals() -> AsyncIterator[None]:
    try:
        yield
    except Declined as error:
        raise HTTPException(409, str(error)) from None


def hosts_router(access: FleetAccess) -> APIRouter:
    router = APIRouter(prefix="/hosts", dependencies=[Depends(_explain_refusals)], responses=refusals(409))

    @router.post("/drain")
    async def drain(host: NamedHost) -> Reply:
        return unless_declined(await access.command(DrainHost(host.name)))

    @router.post("/resume")
    async def resume(host: NamedHost) -> Reply:
        return unless_declined(await access.command(ResumeHost(host.name)))

    if isinstance(access, Daemon):  # the Lambda has no hosts of its own

        @router.get("")
        async def list_hosts() -> list[HostEntry]:
            return await access.hosts.entries()

        @router.post("/invite")
        async def invite(host: NamedHost) -> Invite:
            return await access.hosts.invite(host.name)

        @router.post("/remove")
        async def remove(host: HostToRemove) -> Reply:
            return unless_declined(await access.hosts.remove(host.name, host.force))

    return router
