"""The log of what was decided about capacity, and what observe mode would have done."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from runyard.core.reasons import Reason
from runyard.core.standing import Verdict
from runyard.insight.analytics.periods import Period
from runyard.insight.wording import Explanation, explain
from runyard.store import rollups
from runyard.store.database import Database
from runyard.store.decisions import Source, newest_admissions, newest_events
from runyard.store.rows import known_reason
from runyard.store.tallies import Dimension
from runyard.store.writing import OBSERVED_ACTIONS, WOULD

CURSOR_PATTERN = r"^-?\d{1,20}(\.\d{1,20})?(e[-+]\d{2})?_[01]_\d{1,18}$"


class Topic(StrEnum):
    ADMISSION = "admission"
    AUTOSCALE = "autoscale"
    TIERS = "tiers"
    POOLS = "pools"
    SETTINGS = "settings"


class Only(StrEnum):
    HELD = "held"  # jobs that the hook did hold
    OBSERVED = "observed"  # what would have been done in enforce mode


_ACTIONS = {
    Topic.AUTOSCALE: ("autoscale-add", "autoscale-add-refused", "autoscale-remove", *OBSERVED_ACTIONS),
    Topic.TIERS: ("tiers",),
    Topic.POOLS: ("launch", "instance-ready", "dismiss-instance", "instance-ended", "rerun", "no-rerun"),
    Topic.SETTINGS: ("settings",),
}


@dataclass(frozen=True, slots=True)
class Decided:
    at: float
    topic: Topic
    what: str  # the hook's verdict, or the action
    observed: bool  # and so not done
    why: Explanation | None  # None for a job that was admitted at once
    detail: str
    host: str
    runner: str
    scope: str
    job: str  # of an admission: the workflow's key for it
    job_id: int | None
    held_s: float | None  # of an admission


@dataclass(frozen=True, slots=True)
class DecisionLog:
    period: Period
    decisions: list[Decided]  # the newest first
    older: str | None  # as `before`, this gives the next page


@dataclass(frozen=True, slots=True)
class WouldHave:
    topic: Topic
    what: str  # "would-hold", "would-add", "would-drain" and the like
    why: Explanation | None
    times: int


@dataclass(frozen=True, slots=True)
class Observed:
    period: Period
    would_have: list[WouldHave]  # the most frequent first


class _Cursor(NamedTuple):
    at: float
    table: int  # admissions come after the events of the same instant
    seq: int

    def within(self, table: int) -> tuple[float, int]:
        return self.at, self.seq if table == self.table else 2**62 if table < self.table else -1


def decision_log(
    database: Database,
    period: Period,
    topics: Collection[Topic],
    only: Only | None,
    before: str | None,
    limit: int,
) -> DecisionLog:
    """No topics means all. `before` matches `CURSOR_PATTERN`."""
    at, table, seq = before.split("_") if before else (math.inf, 0, 0)
    cursor = _Cursor(float(at), int(table), int(seq))
    with database.reading() as connection:
        rows = _rows(connection, period.since, set(topics or Topic), only, cursor, limit + 1)
    listed = [
        _admission(row) if topic is Topic.ADMISSION else _event(topic, row) for _, topic, row in rows[:limit]
    ]
    return DecisionLog(period, listed, "_".join(map(repr, rows[limit - 1][0])) if len(rows) > limit else None)


def observed(database: Database, period: Period) -> Observed:
    with database.reading() as connection:
        found = rollups.sums(connection, Dimension.OBSERVED, period.since, None)
    would_have = []
    for name, tally in sorted(found.items(), key=lambda each: (-each[1].jobs, each[0])):
        action, _, reason = name.partition(" ")
        topic, _, what = action.partition("-")
        would_have.append(WouldHave(Topic(topic), what, _why(reason), tally.jobs))
    return Observed(period, would_have)


def _rows(
    connection: Connection, since: float, topics: set[Topic], only: Only | None, before: _Cursor, limit: int
) -> list[tuple[_Cursor, Topic, Row[Any]]]:
    """The newest first. Once there are enough, each further kind is read only back to the oldest of them."""
    held, would = only is Only.HELD, only is Only.OBSERVED
    found = []
    if Topic.ADMISSION in topics:
        rows = newest_admissions(connection, held, would, since, before.within(1), limit)
        found = [(_Cursor(row.at, 1, row.seq), Topic.ADMISSION, row) for row in rows]
    for topic in () if held else sorted(topics - {Topic.ADMISSION}):
        for what in _ACTIONS[topic]:
            if not would or what in ("tiers", *OBSERVED_ACTIONS):
                since = found[-1][0].at if len(found) == limit else since
                source = Source(what, only_would=would and what == "tiers")
                rows = newest_events(connection, source, since, before.within(0), limit)
                found += [(_Cursor(row.at, 0, row.seq), topic, row) for row in rows]
                found = sorted(found, key=itemgetter(0), reverse=True)[:limit]
    return found


def _admission(row: Row[Any]) -> Decided:
    return Decided(
        at=row.at,
        topic=Topic.ADMISSION,
        what=row.verdict,
        observed=row.verdict == Verdict.WOULD_HOLD,
        why=_why(row.held_for),
        detail=row.detail,
        host=row.host,
        runner=row.runner,
        scope=row.repo,
        job=row.job,
        job_id=None,
        held_s=row.held_s,
    )


def _event(topic: Topic, row: Row[Any]) -> Decided:
    of_tiers = topic is Topic.TIERS
    return Decided(
        at=row.at,
        topic=topic,
        what=row.detail if of_tiers else row.what.removeprefix("autoscale-"),
        observed=row.detail.startswith(WOULD) if of_tiers else row.what in OBSERVED_ACTIONS,
        why=explain(Reason(row.reason)),
        detail="" if of_tiers else row.detail,
        host=row.host,
        runner="" if row.runner == "(tiers)" else row.runner,
        scope=row.scope,
        job="",
        job_id=row.job_id,
        held_s=None,
    )


def _why(stored: str | None) -> Explanation | None:
    return explain(reason) if (reason := known_reason(stored)) else None
