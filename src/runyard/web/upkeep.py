from fastapi import APIRouter

from runyard.app.access import FleetAccess
from runyard.app.cleanup_report import Upkeep, UpkeepReport


def upkeep_router(access: FleetAccess) -> APIRouter:
    router, report = APIRouter(), UpkeepReport(access)

    @router.get("/upkeep")
    async def upkeep(refresh: bool = False) -> Upkeep:
        """Doctor's findings and cleanup's dry run, as last made. While `refreshing`, ask again."""
        return report.look(refresh)

    return router
