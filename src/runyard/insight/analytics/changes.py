"""What each change of the settings did: the jobs queued before it, beside those queued after."""

import math
from dataclasses import dataclass

from sqlalchemy import Connection

from runyard.insight.analytics.periods import Period, minutes, place
from runyard.insight.analytics.times import Figures, figures
from runyard.store import rollups
from runyard.store.blocks import DAY_S, DAYS
from runyard.store.database import Database
from runyard.store.decisions import Source, newest_events, next_settings_change

COMPARED_S = 7 * DAY_S  # so that both sides have every day of the week
CHANGES_PER_PAGE = 3
TOGETHER_S = 1.0


@dataclass(frozen=True, slots=True)
class Share:
    name: str  # empty for jobs whose host is not known
    is_pool: bool
    jobs: int
    share: float  # of the time that jobs ran
    held_minutes: float


@dataclass(frozen=True, slots=True)
class Side:
    """It reaches to the neighbouring change, or to the midnight (UTC) a week or more away."""

    since: float
    until: float
    figures: Figures
    hosts: list[Share]  # the greatest first


@dataclass(frozen=True, slots=True)
class Change:
    at: float
    detail: str
    before: Side
    after: Side


@dataclass(frozen=True, slots=True)
class Changes:
    period: Period
    changes: list[Change]  # the newest first
    older: float | None  # as `before`, this gives the next page


def changes(database: Database, period: Period, before: float | None = None) -> Changes:
    with database.reading() as connection:
        made = _made(connection, math.inf if before is None else before)
        listed = [at for at in made if at >= period.since]
        ats = list(made)
        later = None if before is None else next_settings_change(connection, before)
        sides: dict[tuple[float, float], Side] = {}
        found = []
        for at, earlier in zip(listed[:CHANGES_PER_PAGE], [*ats[1:], -math.inf], strict=False):
            since = max(earlier, DAYS.floor(at - COMPARED_S))
            until = min(later or math.inf, DAYS.floor(at + COMPARED_S) + DAY_S, max(at, period.until))
            for ends in {(since, at), (at, until)} - sides.keys():
                sides[ends] = _side(connection, *ends)
            found.append(Change(at, made[at], sides[since, at], sides[at, until]))
            later = at
    return Changes(period, found, found[-1].at if len(listed) > CHANGES_PER_PAGE else None)


def _made(connection: Connection, before: float) -> dict[float, str]:
    """More than a page, the newest first. Keys that were saved together are one change."""
    made: list[tuple[float, str]] = []
    for row in newest_events(connection, Source("settings"), -math.inf, (before, -1), 50 * CHANGES_PER_PAGE):
        together = [made.pop()[1]] if made and made[-1][0] - row.at < TOGETHER_S else []
        made.append((row.at, "; ".join([row.detail, *together])))
    return dict(made)


def _side(connection: Connection, since: float, until: float) -> Side:
    total, by_host = rollups.between(connection, since, until)
    shares = [
        Share(
            place(name).name,
            place(name).is_pool,
            each.jobs,
            each.run_ms / (total.run_ms or 1),
            minutes(each.held_ms),
        )
        for name, each in by_host.items()
        if each.jobs
    ]
    return Side(since, until, figures(total), sorted(shares, key=lambda each: (-each.share, each.name)))
