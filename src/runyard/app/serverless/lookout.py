"""A Lambda fleet's alerts, which a stint raises and sends beside its work, and keeps in the table."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress

import structlog

from runyard.app.alerts.post import SEND_WITHIN_S, Destination, destinations_in
from runyard.app.alerts.raising import raise_alerts, send_alerts
from runyard.app.serverless import published
from runyard.app.watch.versions import RetirementDates
from runyard.aws.account import Account
from runyard.aws.stack.secrets import ALERTS, read_secret
from runyard.aws.table import Table
from runyard.config.settings import Settings
from runyard.core.history import Decision, Entry
from runyard.core.reasons import Reason
from runyard.insight.alerts.life import Alert, Stage
from runyard.insight.state import State

log = structlog.get_logger()

LOOK_EVERY_S = 15.0
CLOSED_KEPT = 100
LAST_LOOK_S = SEND_WITHIN_S + 5  # within what is left of a lease that is no longer renewed


class TableAlertBook:
    """One item has them all. Each method may raise one of `AWS_ERRORS`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._saving = threading.Lock()  # a save outlives a look that is called off

    def current(self) -> list[Alert]:
        return [alert for alert in published.read_alerts(self._table) if alert.is_current]

    def closed(self, limit: int) -> list[Alert]:
        return _last_closed(published.read_alerts(self._table), limit)

    def save(self, alerts: Sequence[Alert]) -> None:
        with self._saving:
            newest = {alert.id: alert for alert in (*published.read_alerts(self._table), *alerts)}.values()
            recent = _last_closed([*newest], CLOSED_KEPT)
            published.write_alerts(
                self._table, [each for each in newest if each.is_current or each in recent]
            )


def _last_closed(alerts: list[Alert], limit: int) -> list[Alert]:
    closed = (alert for alert in alerts if alert.stage is Stage.CLOSED)
    return sorted(closed, key=lambda alert: alert.closed_at or 0, reverse=True)[:limit]


class Lookout:
    """A look runs aside, since a URL may take longer to answer than a relief or a command can wait."""

    def __init__(self, account: Account, settings: Settings) -> None:
        self._account = account
        self._settings = settings
        self._book = TableAlertBook(Table(account))
        self._dates = RetirementDates()
        self._capped: list[Entry] = []
        self._looking: asyncio.Task[None] | None = None
        self._due_at = 0.0

    @property
    def is_done(self) -> bool:
        return self._looking is None or self._looking.done()

    def note(self, entry: Entry) -> None:
        if isinstance(entry, Decision) and entry.reason is Reason.RERUN_CAP:
            self._capped.append(entry)

    async def watch(self, state: State) -> None:
        if self.is_done and state.now >= self._due_at:
            self._due_at = state.now + LOOK_EVERY_S
            self._looking = asyncio.create_task(self._look(state, may_send=True))

    def give_up(self) -> None:
        self._due_at = float("inf")
        if self._looking:
            self._looking.cancel()

    async def look_last(self, state: State, time_left_s: float) -> None:
        """With too little time to send them, the news is left to the next stint."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(time_left_s, LAST_LOOK_S)):
                await self._look(state, may_send=time_left_s >= LAST_LOOK_S)

    async def _look(self, state: State, may_send: bool) -> None:
        try:
            await raise_alerts(self._book, state, self._capped, self._dates.known, self._settings.alerts)
            if may_send:
                await send_alerts(self._book, self._destinations, state.now)
                await self._dates.refresh(self._settings, state)
        except Exception:  # the fleet matters more than word of it
            log.exception("alerts failed")

    def _destinations(self) -> list[Destination]:
        return destinations_in(read_secret(self._account, ALERTS) or "")
