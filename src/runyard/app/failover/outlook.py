"""The live fleet, as the leader has it, for whichever controller is asked."""

import asyncio
import time
from dataclasses import asdict, replace
from typing import Any, get_args

from pydantic import TypeAdapter

from runyard.app.failover.relay import Relay
from runyard.controller.archive import Archive
from runyard.controller.loop import LAPSED, Controller
from runyard.core.commands import Command, Reply
from runyard.core.journal import Unwritable
from runyard.core.reasons import Health, Reason
from runyard.insight.jobs import JobView, asked_about
from runyard.insight.standing import TierTimer, tier_timers
from runyard.insight.state import MOST_WAITING_LISTED, ProblemView, State, VerdictView, fleet_state
from runyard.insight.wording import HEADLINES, explain
from runyard.store.database import StoreError

STATE_KEPT_S = 1.0  # a page asks for several things at once, and a large fleet's state is costly
HEARD_WITHIN_S = 8.0
SUBJECT = "the leader"

_COMMANDS = {kind.__name__: kind for kind in get_args(Command)}


class Outlook:
    """On a follower, `look` gives its trouble as a problem of the fleet, and the others raise it."""

    def __init__(self, controller: Controller, archive: Archive, relay: Relay) -> None:
        self._controller = controller
        self._archive = archive
        self._relay = relay
        self._heard: tuple[State, list[TierTimer]] = (self.state(), [])
        self._heard_at = 0.0
        self._trouble = ""
        self._asking = asyncio.Lock()
        relay.offer(self._whole, self._find, self._obey, self._flush)

    def state(self, listed: int = MOST_WAITING_LISTED) -> State:
        controller = self._controller
        # A store that hangs gives no error.
        is_held_up = controller.leading.is_set() and not controller.is_working
        problem = controller.store_problem or (LAPSED if is_held_up else None)
        return fleet_state(controller.fleet, controller.clock.now(), problem, listed)

    def timers(self) -> list[TierTimer]:
        """On a follower, as of the last `look`."""
        return tier_timers(self._controller.fleet) if self._controller.leading.is_set() else self._heard[1]

    async def look(self, listed: int) -> State:
        if self._controller.leading.is_set():
            return self.state(listed)
        await self._hear()
        state = replace(self._heard[0], waiting=self._heard[0].waiting[:listed])
        if not self._trouble:
            return state
        why = replace(
            explain(Reason.STORE_UNWRITABLE, self._trouble),
            says="This is out of date, since no leader answers",
            fix="A takeover needs up to 10 s. If it lasts longer, check the database",
        )
        verdict = VerdictView(Health.UNKNOWN, HEADLINES[Health.UNKNOWN], SUBJECT)
        return replace(state, verdict=verdict, problems=[ProblemView(SUBJECT, why), *state.problems])

    async def live_jobs(self, text: str) -> tuple[list[JobView], int]:
        return await self._relay.ask(self._find, text)

    async def command(self, command: Command) -> Reply:
        if self._controller.leading.is_set():
            return await self._controller.command(command)
        reply = await self._relay.ask(self._obey, (type(command).__name__, asdict(command)), changes=True)
        self._heard_at = 0
        return reply

    async def catch_up(self) -> None:
        await self._relay.ask(self._flush, None)

    async def _hear(self) -> None:
        async with self._asking:
            if time.monotonic() < self._heard_at + STATE_KEPT_S:
                return
            try:
                self._heard = await asyncio.wait_for(self._relay.ask(self._whole, None), HEARD_WITHIN_S)
                self._trouble = ""
            except (StoreError, Unwritable, TimeoutError) as error:
                self._trouble = str(error) or "the store does not answer"
            self._heard_at = time.monotonic()

    async def _whole(self, _: None) -> tuple[State, list[TierTimer]]:
        return self.state(), self.timers()

    async def _find(self, text: str) -> tuple[list[JobView], int]:
        return asked_about(self._controller.fleet, text, MOST_WAITING_LISTED)

    async def _obey(self, named: tuple[str, dict[str, Any]]) -> Reply:
        """By name, since several commands have the same fields."""
        return await self._controller.command(TypeAdapter(_COMMANDS[named[0]]).validate_python(named[1]))

    async def _flush(self, _: None) -> bool:
        return await self._archive.flush()
