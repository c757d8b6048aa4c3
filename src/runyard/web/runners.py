"""Standing runners: an operator's commands, and what the job hook has decided."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Body, HTTPException, Query
from pydantic import BaseModel, Field

from runyard.app.access import FleetAccess
from runyard.config import values
from runyard.config.fields import Label
from runyard.core.commands import AddRunner, Command, Migrate, Reply, TendRunner
from runyard.core.history import AdmissionRecord
from runyard.core.standing import Errand, Supervisor

Text = Annotated[str, Field(max_length=4096)]


class NewRunner(BaseModel):
    scope: Text
    host: Text = ""
    name: Annotated[str, Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,63})?$")] = ""
    labels: Annotated[list[Label], Field(max_length=97)] = []  # GitHub allows 100, and adds three
    supervisor: Supervisor | None = None


def runners_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()

    async def obey(command: Command) -> Reply:
        reply = await access.command(command)
        if not reply.ok:
            raise HTTPException(409, "\n".join(reply.lines))
        return reply

    def scope_of(text: str) -> str:
        read = values.exact_repo if "/" in text.strip("/") else values.org
        try:
            return read(text, access.settings.github.url)
        except ValueError as error:
            raise HTTPException(400, f"{error}.") from None

    @router.post("/runners/add")
    async def add(new: NewRunner) -> Reply:
        return await obey(
            AddRunner(scope_of(new.scope), new.host, new.name, frozenset(new.labels), new.supervisor)
        )

    @router.post("/runners/migrate")
    async def migrate(scope: Annotated[Text, Body()], undo: Annotated[bool, Body()] = False) -> Reply:
        return await obey(Migrate(scope_of(scope), undo))

    @router.post("/runners/{errand}")
    async def tend(
        errand: Literal["drain", "resume", "remove"], runner: Annotated[Text, Body(embed=True)]
    ) -> Reply:
        return await obey(TendRunner(runner, Errand(errand)))

    @router.get("/admissions")
    async def admissions(limit: Annotated[int, Query(ge=1, le=10_000)] = 50) -> list[AdmissionRecord]:
        """The newest first."""
        await access.catch_up()
        return await asyncio.to_thread(access.history.recent_admissions, limit)

    return router
