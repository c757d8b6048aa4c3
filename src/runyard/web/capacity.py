"""The capacity settings, and replays of others."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from runyard.app.access import FleetAccess
from runyard.app.settings_edit import Change, SettingsView, Value, edit_settings, settings_view
from runyard.app.whatif.scenarios import Busy, ScenarioRun, Scenarios
from runyard.config.errors import ConfigError
from runyard.config.fields import MOST_SLOTS, Name

Changes = Annotated[dict[str, Value], Field(max_length=500)]


class Proposal(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    changes: Changes = {}
    host_slots: Annotated[dict[Name, Annotated[int, Field(ge=0, le=MOST_SLOTS)]], Field(max_length=1000)] = {}
    days: Annotated[float, Field(gt=0, le=366)] = 7


def capacity_router(access: FleetAccess, scenarios: Scenarios) -> APIRouter:
    router = APIRouter()
    editing = asyncio.Lock()

    @router.get("/settings")
    async def settings() -> SettingsView:
        """The settings that can be changed here, as they are in force."""
        return settings_view(access)

    @router.post("/settings")
    async def change_settings(changes: Annotated[Changes, Body(embed=True)]) -> list[Change]:
        """By key, such as `host.slots`; null is the default. All are saved and applied, or none."""
        try:
            async with editing:
                return await edit_settings(access, changes)
        except ConfigError as error:
            raise _refusal(error) from None

    @router.get("/scenario")
    async def scenario() -> ScenarioRun:
        """The latest replay: its progress, then its result."""
        return scenarios.latest

    @router.post("/scenario")
    async def start_scenario(proposal: Proposal) -> ScenarioRun:
        """Starts a replay of the last `days` on the current settings, and on those with the changes."""
        try:
            scenarios.start(proposal.changes, proposal.host_slots, proposal.days)
        except Busy as error:
            raise HTTPException(409, str(error)) from None
        except ConfigError as error:
            raise _refusal(error) from None
        return scenarios.latest

    @router.post("/scenario/cancel")
    async def cancel_scenario() -> ScenarioRun:
        await scenarios.cancel()
        return scenarios.latest

    return router


def _refusal(error: ConfigError) -> HTTPException:
    lines = (f"{key}: {message}" if key else f"{error.file}: {message}" for key, message in error.errors)
    return HTTPException(400, "\n".join(lines))
