"""An alert's life: it opens once its cause has lasted, and closes once that has stayed away."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Protocol, Self

from runyard.config.settings import AlertKind, AlertSettings
from runyard.insight.alerts.rules import Findings, Key

CONFIRM_S = 60.0  # a job that an approval has just let go looks old, and a job may fill a disk for a moment
HOUR_S = 3600.0

SAYS = {
    AlertKind.QUEUE_STUCK: "The queue is stuck",
    AlertKind.HOST_DOWN: "A host is not in touch",
    AlertKind.DEAD_SERVICE: "A standing runner is dead",
    AlertKind.DISK_LOW: "A host is short of disk space",
    AlertKind.API_BUDGET: "GitHub's API budget is nearly spent",
    AlertKind.RUNNER_RETIRING: "GitHub is retiring a version of the runner",
    AlertKind.RERUN_CAP: "A run lost a runner, and has had all its attempts",
    AlertKind.POOL_BUDGET_NEARING: "A pool is nearing its monthly budget",
    AlertKind.POOL_BUDGET_REACHED: "A pool has spent its monthly budget",
    AlertKind.POOL_PAUSED: "A pool is paused",
}


class Stage(StrEnum):
    RESTING = "resting"  # a host was last seen outside its hours
    SUSPECTED = "suspected"
    OPEN = "open"
    CLOSED = "closed"
    DROPPED = "dropped"  # it never opened, and is to be forgotten


@dataclass(frozen=True, slots=True)
class Alert:
    kind: AlertKind
    subject: str
    runner: str
    since: float  # when its cause was first seen
    stage: Stage
    detail: str = ""  # as it was when it opened
    fix: str = ""
    opened_at: float | None = None
    well_since: float | None = None
    closed_at: float | None = None
    is_news: bool = False  # its stage is still to be sent somewhere
    told: tuple[str, ...] = ()  # digests of the URLs that have had it
    tries: int = 0
    retry_at: float = 0

    @property
    def key(self) -> Key:
        return Key(self.kind, self.subject, self.runner)

    @property
    def id(self) -> str:
        return json.dumps([*self.key, self.since])

    @property
    def about(self) -> str:
        return f"{self.runner} on {self.subject}" if self.runner else self.subject

    @property
    def is_current(self) -> bool:
        return self.is_news or self.stage not in (Stage.CLOSED, Stage.DROPPED)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        parts = json.loads(text)
        typed = {
            "kind": AlertKind(parts["kind"]),
            "stage": Stage(parts["stage"]),
            "told": tuple(parts["told"]),
        }
        return cls(**parts | typed)


class AlertBook(Protocol):
    """Where alerts outlive the process. It has one writer, the controller that leads."""

    def current(self) -> list[Alert]:
        """Those last saved with `is_current`."""

    def closed(self, limit: int) -> list[Alert]:
        """The last to close first."""

    def save(self, alerts: Sequence[Alert]) -> None:
        """Each replaces the one with its `id`. One that is dropped only deletes that."""


def advance(current: Iterable[Alert], found: Findings, limits: AlertSettings, now: float) -> list[Alert]:
    """Those that change, and the new ones."""
    live = {alert.key: alert for alert in current if alert.stage is not Stage.CLOSED}
    changed = []
    for key in sorted({*live, *found.ill, *found.resting}):
        before = live.get(key)
        if key.kind in limits.off:
            after = before and _ended(before, now, is_news=False)
        else:
            after = _next(before or Alert(*key, now, Stage.SUSPECTED), found, limits, now)
        if after and after != before:
            changed.append(after)
    return changed


def _next(alert: Alert, found: Findings, limits: AlertSettings, now: float) -> Alert:
    key, is_open = alert.key, alert.stage is Stage.OPEN
    finding = found.ill.get(key)
    if finding and alert.stage is Stage.SUSPECTED and now - alert.since >= _open_after_s(alert.kind, limits):
        return replace(alert, stage=Stage.OPEN, opened_at=now, is_news=True, **finding._asdict())
    if finding or found.is_unknown(key):
        return replace(alert, well_since=None)
    if not is_open:
        return replace(alert, stage=Stage.RESTING if key in found.resting else Stage.DROPPED)
    well_since = now if alert.well_since is None else alert.well_since
    if now - well_since >= _close_after_s(alert.kind, limits):
        return _ended(alert, now, is_news=True)
    return replace(alert, well_since=well_since)


def _ended(alert: Alert, now: float, is_news: bool) -> Alert:
    if alert.stage is not Stage.OPEN:
        return replace(alert, stage=Stage.DROPPED)
    return replace(alert, stage=Stage.CLOSED, closed_at=now, is_news=is_news, told=(), tries=0, retry_at=0)


def _open_after_s(kind: AlertKind, limits: AlertSettings) -> float:
    return {
        AlertKind.HOST_DOWN: limits.host_down_s,
        AlertKind.DEAD_SERVICE: limits.dead_service_s,
        AlertKind.QUEUE_STUCK: min(CONFIRM_S, limits.queue_stuck_s),
        AlertKind.DISK_LOW: CONFIRM_S,
    }.get(kind, 0)


def _close_after_s(kind: AlertKind, limits: AlertSettings) -> float:
    """A quota that runs out every hour, or a day of reclaims, is one alert."""
    return limits.clear_after_s + (HOUR_S if kind in (AlertKind.API_BUDGET, AlertKind.RERUN_CAP) else 0)
