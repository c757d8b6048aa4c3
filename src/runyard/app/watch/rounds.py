"""What the daemon keeps an eye on besides its jobs: hosts' vitals for the charts, and alerts."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from runyard.app.access import FleetAccess
from runyard.app.alerts.book import SqlAlertBook
from runyard.app.alerts.post import CannotSend, post, read_destinations
from runyard.app.alerts.raising import raise_alerts, send_alerts
from runyard.app.watch.versions import RetirementDates
from runyard.core.journal import Unwritable
from runyard.insight.alerts.rules import RECENT_S
from runyard.insight.analytics.series import samples_of
from runyard.store.database import StoreError
from runyard.store.samples import add_samples

log = structlog.get_logger()

LOOK_EVERY_S = 15.0
ASK_VERSIONS_EVERY_S = 120.0
WAITING_LOOKED_AT = 100
DECISIONS_LOOKED_AT = 200


def watchers(daemon: FleetAccess) -> list[Coroutine[Any, Any, None]]:
    """None of them ever ends or fails."""
    watch = Watch(daemon)
    return [
        _every(LOOK_EVERY_S, watch.sample),
        _every(LOOK_EVERY_S, watch.alert),
        _every(LOOK_EVERY_S, watch.check_urls, at_once=True),
        _every(ASK_VERSIONS_EVERY_S, watch.ask_versions),
    ]


class Watch:
    def __init__(self, access: FleetAccess) -> None:
        self._access = access
        self._book = SqlAlertBook(access.database)
        self._dates = RetirementDates()
        self._urls_checked: object = None

    async def sample(self) -> None:
        state = await self._access.look(0)
        await asyncio.to_thread(add_samples, self._access.database, state.now, samples_of(state))

    async def alert(self) -> None:
        access = self._access
        state, limits = await access.look(WAITING_LOOKED_AT), access.settings.alerts
        since = state.now - RECENT_S
        entries = await asyncio.to_thread(access.history.decisions, ["no-rerun"], since, DECISIONS_LOOKED_AT)
        await raise_alerts(self._book, state, entries, self._dates.known, limits)
        await send_alerts(self._book, lambda: read_destinations(limits.urls_file), state.now)

    async def ask_versions(self) -> None:
        await self._dates.refresh(self._access.settings, await self._access.look(0))

    async def check_urls(self) -> None:
        """Whenever the file changes, so that a mistake in it shows before the first alert is lost to it."""
        file = self._access.settings.alerts.urls_file
        stamp = await asyncio.to_thread(_stamp, file)
        if stamp == self._urls_checked:
            return
        self._urls_checked = stamp
        try:
            checked = await post(dict.fromkeys(await asyncio.to_thread(read_destinations, file)))
        except CannotSend as error:
            log.error("alerts cannot be sent", evidence=str(error))
            return
        for each in checked:
            if each.error:
                log.error("alerts cannot be sent", file=str(file), line=each.line, evidence=each.error)


async def _every(every_s: float, look: Callable[[], Awaitable[None]], at_once: bool = False) -> None:
    """Most wait first, so that hosts have reported."""
    await asyncio.sleep(0 if at_once else every_s)
    while True:
        try:
            with suppress(Unwritable, StoreError):  # the controller says what ails the store
                await look()
        except Exception:  # jobs must not stop for the sake of a chart
            log.exception("watch failed")
        await asyncio.sleep(every_s)


def _stamp(file: Path | None) -> object:
    try:
        return file and (file, file.stat().st_ctime_ns)
    except OSError:
        return file
