"""Standing runners: an operator's commands, and what the job hook has decided."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from runyard.app.access import FleetAccess
from runyard.config import values
from runyard.config.fields import Label
from runyard.core.commands import AddRunner, Migrate, Reply, TendRunner
from runyard.core.history import AdmissionRecord
from runyard.core.standing import Errand, Supervisor
from runyard.web.bodies import Body, RunnerName
from runyard.web.refusals import refusals, unless_declined

Text = Annotated[str, Field(max_length=4096)]
_LABEL_LENGTH = Field(json_schema_extra={"minLength": 1, "maxLength": values.MAX_LABEL_LENGTH})


class NewRunner(Body):
    scope: Text
    host: Text = ""
    name: RunnerName = ""
    # GitHub allows 100, and adds three.
    labels: list[Annotated[Label, _LABEL_LENGTH]] = Field([], max_length=97)
    supervisor: Annotated[Supervisor, Field(strict=False)] | None = None


class Migration(Body):
    scope: Text
    undo: bool = False


class NamedRunner(Body):
    runner: Text


def runners_router(access: FleetAccess) -> APIRouter:
    router = APIRouter()

    def scope_of(text: str) -> str:
        read = values.exact_repo if "/" in text.strip("/") else values.org
        try:
            return read(text, access.settings.github.url)
        except ValueError as error:
            raise HTTPException(400, f"{error}.") from None

    @router.post("/runners/add", responses=refusals(409))
    async def add(new: NewRunner) -> Reply:
        command = AddRunner(scope_of(new.scope), new.host, new.name, frozenset(new.labels), new.supervisor)
        return unless_declined(await access.command(command))

    @router.post("/runners/migrate", responses=refusals(409))
    async def migrate(asked: Migration) -> Reply:
        return unless_declined(await access.command(Migrate(scope_of(asked.scope), asked.undo)))

    def offer(errand: Errand) -> None:
        @router.post(f"/runners/{errand}", name=errand.value, responses=refusals(409))
        async def tend(asked: NamedRunner) -> Reply:
            return unless_declined(await access.command(TendRunner(asked.runner, errand)))

    for errand in ("drain", "resume", "remove"):
        offer(Errand(errand))

    @router.get("/admissions")
    async def admissions(limit: Annotated[int, Query(ge=1, le=10_000)] = 50) -> list[AdmissionRecord]:
        """The newest first."""
        await access.catch_up()
        return await asyncio.to_thread(access.history.recent_admissions, limit)

    return router
