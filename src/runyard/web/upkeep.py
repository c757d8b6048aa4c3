from fastapi import APIRouter

from runyard.app.upkeep.report import Upkeep, UpkeepReport


def upkeep_router(report: UpkeepReport) -> APIRouter:
    router = APIRouter()

    @router.get("/upkeep")
    async def upkeep(refresh: bool = False) -> Upkeep:
        """Doctor's findings and cleanup's dry run, as last made. While `refreshing`, ask again."""
        return report.look(refresh)

    return router
