from fastapi import APIRouter

from runyard.app.lint.report import FleetLint, LintReport


def lint_router(report: LintReport) -> APIRouter:
    router = APIRouter()

    @router.get("/lint")
    async def lint(refresh: bool = False) -> FleetLint:
        """The findings as last read. While `refreshing`, ask again for newer ones."""
        return report.look(refresh)

    return router
