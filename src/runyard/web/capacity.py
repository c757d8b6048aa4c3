"""The capacity settings, and replays of others."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from runyard.app.access import FleetAccess
from runyard.app.settings_edit import Change, SettingsView, edit_settings, settings_view
from runyard.app.whatif.scenarios import Busy, ScenarioRun, Scenarios
from runyard.config.errors import ConfigError
from runyard.config.fields import MOST_SLOTS
from runyard.web.bodies import WHOLE, Body, HostName
from runyard.web.refusals import listed, refusals

LONGEST_TEXT = 256
LONGEST_LIST = 10_000


def _as_one_flaw(given: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Rather than one for each type that it is not."""
    try:
        return validate(given)
    except ValidationError:
        raise ValueError(
            f"use a number, true or false, null, a text of up to {LONGEST_TEXT} characters, "
            f"or a list of up to {LONGEST_LIST:,} such texts"
        ) from None


Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Texts = Annotated[list[Text], Field(max_length=LONGEST_LIST, fail_fast=True)]
Value = Annotated[bool | int | float | Text | Texts | None, WrapValidator(_as_one_flaw)]
Changes = Annotated[dict[Text, Value], Field(max_length=500)]
Slots = Annotated[int, Field(ge=0, le=MOST_SLOTS), WHOLE]


class Edit(Body):
    changes: Changes


class Proposal(Body):
    changes: Changes = Field({})
    host_slots: dict[HostName, Slots] = Field({}, max_length=1000)
    days: Annotated[float, Field(gt=0, le=366)] = 7


def capacity_router(access: FleetAccess, scenarios: Scenarios) -> APIRouter:
    router = APIRouter()
    editing = asyncio.Lock()

    @router.get("/settings")
    async def settings() -> SettingsView:
        """The settings that can be changed here, as they are in force."""
        return settings_view(access)

    @router.post("/settings")
    async def change_settings(edit: Edit) -> list[Change]:
        """By key, such as `host.slots`; null is the default. All are saved and applied, or none."""
        try:
            async with editing:
                return await edit_settings(access, edit.changes)
        except ConfigError as error:
            raise _refusal(error) from None

    @router.get("/scenario")
    async def scenario() -> ScenarioRun:
        """The latest replay: its progress, then its result."""
        return scenarios.latest

    @router.post("/scenario", responses=refusals(409))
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
    flaws = [f"{key}: {message}" if key else message for key, message in error.errors]
    return HTTPException(400, listed(flaws))
