"""Waking, retiring and seeing the instances of pools."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from runyard.app.access import FleetAccess
from runyard.app.pools.status import PoolsStatus, pools_status
from runyard.core.commands import Reply, RetireInstance, SleepPool, WakePool
from runyard.store.blocks import DAY_S
from runyard.web.bodies import WHOLE, Body
from runyard.web.refusals import refusals, unless_declined

Name = Annotated[str, Field(max_length=100)]


class PoolToWake(Body):
    pool: Name = ""
    count: Annotated[int, Field(ge=0, le=10**6), WHOLE] = 1


class PoolToSleep(Body):
    pool: Name = ""
    force: bool = False


class InstanceToRetire(Body):
    instance_id: Name
    force: bool = False


def pools_router(access: FleetAccess) -> APIRouter:
    router = APIRouter(prefix="/pools")

    @router.get("/status", responses=refusals(404))
    async def status(
        period_s: Annotated[float, Query(gt=0, le=3660 * DAY_S)] = 30 * DAY_S,
        pool: Annotated[str, Query(max_length=100)] = "",
    ) -> PoolsStatus:
        found = await pools_status(access, period_s, pool.strip().lower())
        if pool and not found.pools:
            raise HTTPException(404, f"There is no pool {pool!r}. See `runyard pool status`.")
        return found

    @router.post("/wake", responses=refusals(409))
    async def wake(asked: PoolToWake) -> Reply:
        return unless_declined(await access.command(WakePool(asked.pool, asked.count)))

    @router.post("/sleep", responses=refusals(409))
    async def sleep(asked: PoolToSleep) -> Reply:
        """With no `pool`, every pool."""
        return unless_declined(await access.command(SleepPool(asked.pool, asked.force)))

    @router.post("/retire", responses=refusals(409))
    async def retire(asked: InstanceToRetire) -> Reply:
        return unless_declined(await access.command(RetireInstance(asked.instance_id, asked.force)))

    return router
