"""A fleet as the API sees it, whether its controller is this process or the stack's Lambda."""

from typing import Protocol

from runyard.config.settings import Settings
from runyard.core.commands import Command, Reply
from runyard.insight.jobs import JobView
from runyard.insight.state import MOST_WAITING_LISTED, State
from runyard.store.database import Database
from runyard.store.history import History


class FleetAccess(Protocol):
    settings: Settings  # those in force
    database: Database
    history: History
    api_token: str

    async def look(self, listed: int = MOST_WAITING_LISTED) -> State:
        """`listed` bounds the waiting jobs in it."""

    async def live_jobs(self, text: str) -> tuple[list[JobView], int]:
        """The oldest that match and how many do, as `insight.jobs.asked_about` finds them."""

    async def command(self, command: Command) -> Reply: ...

    async def catch_up(self) -> None:
        """Returns once `history` has all that has happened so far."""
