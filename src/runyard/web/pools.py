"""Waking, retiring and seeing the instances of pools."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Query

from runyard.app.access import FleetAccess
from runyard.app.pools.status import PoolsStatus, pools_status
from runyard.core.commands import PoolCommand, Reply, RetireInstance, SleepPool, WakePool

MONTH_S = 30 * 86_400.0

Name = Annotated[str, Body(max_length=100)]
Force = Annotated[bool, Body()]


def pools_router(access: FleetAccess) -> APIRouter:
    router = APIRouter(prefix="/pools")

    async def obey(command: PoolCommand) -> Reply:
        reply = await access.command(command)
        if not reply.ok:
            raise HTTPException(409, "\n".join(reply.lines))
        return reply

    @router.get("/status")
    async def status(
        period_s: Annotated[float, Query(gt=0, allow_inf_nan=False)] = MONTH_S,
        pool: Annotated[str, Query(max_length=100)] = "",
    ) -> PoolsStatus:
        found = await pools_status(access, period_s, pool.strip().lower())
        if pool and not found.pools:
            raise HTTPException(404, f"There is no pool {pool!r}. See `runyard pool status`.")
        return found

    @router.post("/wake")
    async def wake(count: Annotated[int, Body(ge=0, le=10**6)] = 1, pool: Name = "") -> Reply:
        return await obey(WakePool(pool, count))

    @router.post("/sleep")
    async def sleep(pool: Name = "", force: Force = False) -> Reply:
        return await obey(SleepPool(pool, force))

    @router.post("/retire")
    async def retire(instance_id: Name, force: Force = False) -> Reply:
        return await obey(RetireInstance(instance_id, force))

    return router
