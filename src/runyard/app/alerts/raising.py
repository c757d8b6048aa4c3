"""Raising alerts and sending them, for the daemon and the Lambda alike. It needs no SQL."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import structlog

from runyard.app.alerts.post import CannotSend, Destination, post
from runyard.config.settings import AlertSettings
from runyard.core.budget import back_off_s
from runyard.core.history import Entry
from runyard.insight.alerts.life import SAYS, Alert, AlertBook, Stage, advance
from runyard.insight.alerts.rules import Retirements, findings
from runyard.insight.alerts.text import message
from runyard.insight.state import State

log = structlog.get_logger()

RETRY_S = (15.0, 900.0)
MOST_TRIES = 100  # about a day


async def raise_alerts(
    book: AlertBook, state: State, entries: Iterable[Entry], retirements: Retirements, limits: AlertSettings
) -> None:
    """Opens and closes them. What the book raises is passed on, and the next call makes up for it."""
    current = await asyncio.to_thread(book.current)
    stages = {alert.id: alert.stage for alert in current}
    if changed := advance(current, findings(state, entries, retirements, limits), limits, state.now):
        await asyncio.to_thread(book.save, changed)
    for alert in changed:
        fields = {"alert": alert.kind.value, "subject": alert.about, "says": SAYS[alert.kind]}
        if alert.stage is Stage.CLOSED:
            log.info("alert over", **fields)
        elif alert.stage is Stage.OPEN and stages.get(alert.id) is not Stage.OPEN:
            log.warning("alert", **fields, evidence=alert.detail, fix=alert.fix)


async def send_alerts(book: AlertBook, where: Callable[[], Sequence[Destination]], now: float) -> None:
    """Never at once with `raise_alerts`. `where` is asked only for news, and may raise `CannotSend`."""
    due = [
        alert for alert in await asyncio.to_thread(book.current) if alert.is_news and alert.retry_at <= now
    ]
    if not due:
        return
    try:
        destinations = await asyncio.to_thread(where)
    except CannotSend as error:
        log.error("alert not sent", evidence=str(error))
        await asyncio.to_thread(book.save, [_to_retry(alert, now) for alert in due])
        return
    untold = {each: [alert for alert in due if each.digest not in alert.told] for each in destinations}
    letters = {each: message(alerts) for each, alerts in untold.items() if alerts}
    reached = set()
    for destination, delivery in zip(letters, await post(letters), strict=True):
        if delivery.error:
            log.error("alert not sent", line=delivery.line, service=delivery.service, evidence=delivery.error)
        else:
            reached.add(destination.digest)
    told = [replace(alert, told=tuple(sorted({*alert.told, *reached}))) for alert in due]
    everyone = {each.digest for each in destinations}
    await asyncio.to_thread(
        book.save,
        [
            replace(alert, is_news=False) if everyone <= {*alert.told} else _to_retry(alert, now)
            for alert in told
        ],
    )


def _to_retry(alert: Alert, now: float) -> Alert:
    tries = alert.tries + 1
    return replace(alert, tries=tries, retry_at=now + back_off_s(tries, *RETRY_S), is_news=tries < MOST_TRIES)
