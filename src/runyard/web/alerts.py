"""Open and recent alerts, and a test of where they are sent."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from runyard.app.access import FleetAccess
from runyard.app.alerts.book import SqlAlertBook
from runyard.app.alerts.post import SETTING, CannotSend, Delivery, post, read_destinations
from runyard.config.settings import AlertKind
from runyard.insight.alerts.life import SAYS, Alert, Stage
from runyard.insight.alerts.text import TEST_MESSAGE
from runyard.web.refusals import refusals


@dataclass(frozen=True, slots=True)
class AlertView:
    kind: AlertKind
    subject: str
    says: str
    detail: str
    fix: str
    opened_at: float
    closed_at: float | None
    unsent: bool  # a URL has failed to take it, and is being tried again


@dataclass(frozen=True, slots=True)
class AlertList:
    open: list[AlertView]  # the newest first
    recent: list[AlertView]  # closed, the last to close first
    is_sending: bool  # whether a file of URLs is set


class Alerts:
    def __init__(self, access: FleetAccess) -> None:
        self._access = access
        self._book = SqlAlertBook(access.database)
        self._testing = asyncio.Lock()

    async def alerts(self, limit: Annotated[int, Query(ge=0, le=500)] = 20) -> AlertList:
        """`limit` bounds the closed ones."""
        current, closed = await asyncio.to_thread(lambda: (self._book.current(), self._book.closed(limit)))
        opened = [_view(alert) for alert in current if alert.stage is Stage.OPEN]
        opened.sort(key=lambda alert: -alert.opened_at)
        return AlertList(opened, [*map(_view, closed)], self._access.settings.alerts.urls_file is not None)

    async def send_test(self) -> list[Delivery]:
        """Sends a message to each URL, and says how that went."""
        try:
            destinations = await asyncio.to_thread(read_destinations, self._access.settings.alerts.urls_file)
        except CannotSend as error:
            raise HTTPException(409, f"Cannot send: {error}.") from None
        if not destinations:
            raise HTTPException(409, f"There is nowhere to send it. Set {SETTING} to a file of Apprise URLs.")
        async with self._testing:
            return await post(dict.fromkeys(destinations, TEST_MESSAGE))


def alerts_router(access: FleetAccess) -> APIRouter:
    router, alerts = APIRouter(), Alerts(access)
    router.get("/alerts")(alerts.alerts)
    router.post("/alerts/test", responses=refusals(409))(alerts.send_test)
    return router


def _view(alert: Alert) -> AlertView:
    return AlertView(
        kind=alert.kind,
        subject=alert.about,
        says=SAYS[alert.kind],
        detail=alert.detail,
        fix=alert.fix,
        opened_at=alert.opened_at or alert.since,
        closed_at=alert.closed_at,
        unsent=alert.is_news and alert.tries > 0,
    )
