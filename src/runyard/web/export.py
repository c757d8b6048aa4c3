"""Reports as CSV, in which no cell is a formula to a spreadsheet."""

import asyncio
import csv
import io
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import to_jsonable_python

from runyard.app.access import FleetAccess
from runyard.insight.analytics.decisions import Only, Topic
from runyard.insight.analytics.times import By, Order
from runyard.replay.trace.cells import write_text
from runyard.store.blocks import DAY_S
from runyard.web.analytics import Analytics, Cursor, PeriodS

MOST_ROWS = 10_000
MOST_DECISIONS = 1500


class Csv(Response):
    media_type = "text/csv"


def export_router(access: FleetAccess) -> APIRouter:
    router, reports = APIRouter(prefix="/export", default_response_class=Csv), Analytics(access)

    @router.get("/times.csv")
    async def times(period_s: PeriodS = DAY_S, by: By = By.REPO, order: Order = Order.JOBS) -> Csv:
        return await _csv("times", (await reports.times(period_s, by, order, MOST_ROWS)).groups)

    @router.get("/bill.csv")
    async def bill(period_s: PeriodS = DAY_S) -> Csv:
        return await _csv("bill", (await reports.bill(period_s)).lines)

    @router.get("/decisions.csv")
    async def decisions(
        request: Request,
        period_s: PeriodS = DAY_S,
        topic: Topic | None = None,
        only: Only | None = None,
        before: Cursor = None,
    ) -> Csv:
        """The newest 1,500. If there are older ones, the header `Link` has their address."""
        log = await reports.decisions(period_s, (topic,) if topic else (), only, before, MOST_DECISIONS)
        answer = await _csv("decisions", log.decisions)
        if log.older:
            older = request.url.include_query_params(before=log.older)
            answer.headers["link"] = f'<{older.path}?{older.query}>; rel="next"'
        return answer

    return router


async def _csv(name: str, records: Sequence[object]) -> Csv:
    text = await asyncio.to_thread(_written, records)
    return Csv(text, headers={"content-disposition": f'attachment; filename="runyard-{name}.csv"'})


def _written(records: Sequence[object]) -> str:
    as_text = cache(write_text)  # most cells repeat
    rows = [dict(_cells(record, as_text)) for record in to_jsonable_python(records)]
    out = io.StringIO()
    writer = csv.DictWriter(
        out, list({key: None for row in rows for key in row}), quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def _cells(
    record: dict[str, Any], as_text: Callable[[str], str], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, as_text, f"{prefix}{name}_")
        elif name == "at":
            yield name, datetime.fromtimestamp(value, UTC).isoformat(timespec="seconds")
        elif isinstance(value, str):
            yield prefix + name, as_text(value)
        elif value is not None:
            yield prefix + name, value
