"""What each row of history adds to the rollups. All is in whole numbers, so taking it back leaves nothing."""

from collections.abc import Mapping
from enum import StrEnum
from operator import add, neg
from typing import Any, NamedTuple

from runyard.core.diagnosis import is_for_github
from runyard.core.reasons import Reason
from runyard.store import histogram
from runyard.store.blocks import (
    CHARTED,
    DAY_S,
    DAYS,
    EIGHT_DAYS,
    FIVE_MINUTES,
    HOURS,
    LASTING_HOURS,
    overlaps,
)
from runyard.store.columns import storable_text

POOL_PREFIX = "pool/"  # no host has a slash in its name
LONGEST_WAIT_S = DAY_S  # GitHub queues no job for longer; the rest was an approval or a wrong clock
LONGEST_RUN_S = 5 * DAY_S  # nor lets one run for longer
LONGEST_RENTAL_S = 366 * DAY_S
_LONGEST_NAME = 400  # PostgreSQL bounds the keys of an index


class Dimension(StrEnum):
    TOTAL = "total"
    REPO = "repo"
    WORKFLOW = "workflow"  # named by its repo, a space and itself
    HOST = "host"
    QUEUE = "queue"  # has a job as soon as it leaves the queue, where the others wait for its end
    OBSERVED = "observed"  # named by what would have been done, a space and the reason


GRAINS = {
    Dimension.TOTAL: (FIVE_MINUTES, LASTING_HOURS, DAYS, EIGHT_DAYS),
    Dimension.REPO: (FIVE_MINUTES, HOURS, DAYS, EIGHT_DAYS),
    Dimension.WORKFLOW: (FIVE_MINUTES, HOURS, DAYS, EIGHT_DAYS),
    Dimension.HOST: (FIVE_MINUTES, LASTING_HOURS, DAYS, EIGHT_DAYS),
    Dimension.QUEUE: CHARTED,
    Dimension.OBSERVED: (FIVE_MINUTES, HOURS, DAYS),
}


class Tally(NamedTuple):
    # In the block in which the job was queued.
    jobs: int = 0
    failed: int = 0
    wait_ms: int = 0  # its hold included
    run_ms: int = 0  # and here left out
    held: int = 0
    held_ms: int = 0
    minutes: int = 0  # as GitHub would bill them
    mac_minutes: int = 0  # those of them whose job asked for macOS
    lost: int = 0
    lost_ms: int = 0
    # Shared among the blocks in which the time passed.
    queue_ms: int = 0
    busy_ms: int = 0
    offered_ms: int = 0  # by the slots of instances that had booted
    paid_microusd: int = 0
    boot_microusd: int = 0  # a part of that
    reclaims: int = 0
    # Histograms.
    waits: int = 0
    runs: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return tuple.__new__(Tally, map(add, self, other))

    def negated(self) -> "Tally":
        return tuple.__new__(Tally, map(neg, self))


NOTHING = Tally()
Cell = tuple[Dimension, int, int, str]  # with the block's span and start, and a name
Columns = Mapping[str, Any]


def place_of(host: str, pool: str) -> str:
    return POOL_PREFIX + pool if pool else host


def is_ours(job: Columns) -> bool:
    return bool(job["host"]) or not is_for_github(job["labels"])


def finished_tally(job: Columns) -> Tally:
    """Of a job that has started and ended."""
    wait_ms, held_ms = _wait_ms(job), _ms(job["held_s"])
    run_ms = max(0, _ms(job["completed_at"] - job["started_at"]) - held_ms)
    minutes = -(-run_ms // 60_000)
    lost = job["failure"] == Reason.RUNNER_LOST
    return Tally(
        jobs=1,
        failed=int(job["conclusion"] in ("failure", "timed_out")),
        wait_ms=wait_ms,
        run_ms=run_ms,
        held=int(held_ms > 0),
        held_ms=held_ms,
        minutes=minutes,
        mac_minutes=minutes if "macos" in job["labels"] else 0,
        lost=int(lost),
        lost_ms=run_ms if lost else 0,
        waits=histogram.of(wait_ms),
        runs=histogram.of(run_ms),
    )


def rental_tally(instance: Columns, since: float, until: float) -> Tally:
    """Of a time within the instance's life. One that never reported was booting throughout."""
    ready_at = until if instance["ready_at"] is None else min(max(instance["ready_at"], since), until)
    microusd_per_s = instance["hourly_usd"] * 1e6 / 3600
    return Tally(
        offered_ms=_ms(until - ready_at) * instance["slots"],
        paid_microusd=round((until - since) * microusd_per_s),
        boot_microusd=round((ready_at - since) * microusd_per_s),
    )


class Difference:
    """What one transaction changes in the rollups. A `sign` of -1 takes back what a row once added."""

    def __init__(self, now: float) -> None:
        self.cells: dict[Cell, Tally] = {}
        self.ended_waits_s: dict[int, float] = {}  # by id, of the jobs that had not ended before
        self._had_ended: set[int] = set()
        self._kept_from = {
            dimension: [(grain.span_s, now - grain.kept_s) for grain in grains]
            for dimension, grains in GRAINS.items()
        }

    def job(self, job: Columns, sign: int) -> None:
        queued_at, started_at, completed_at = job["queued_at"], job["started_at"], job["completed_at"]
        if (started_at is None and completed_at is None) or not is_ours(job):
            return
        left_at = completed_at if started_at is None else started_at + job["held_s"]
        self._spread(Dimension.QUEUE, "", max(queued_at, left_at - LONGEST_WAIT_S), left_at, "queue_ms", sign)
        if started_at is None:
            return
        wait_ms = _wait_ms(job)
        waited = Tally(jobs=sign, wait_ms=sign * wait_ms, waits=sign * histogram.of(wait_ms))
        self._at(Dimension.QUEUE, "", queued_at, waited)
        if completed_at is None:
            return
        if sign < 0 and job["id"] not in self.ended_waits_s:
            self._had_ended.add(job["id"])
        elif job["id"] not in self._had_ended:
            self.ended_waits_s[job["id"]] = wait_ms / 1000
        tally = finished_tally(job) if sign > 0 else finished_tally(job).negated()
        place = _name(place_of(job["host"], job["pool"]))
        self._at(Dimension.TOTAL, "", queued_at, tally)
        self._at(Dimension.REPO, _name(job["repo"]), queued_at, tally)
        self._at(Dimension.WORKFLOW, _name(f"{job['repo']} {job['workflow']}"), queued_at, tally)
        self._at(Dimension.HOST, place, queued_at, tally)
        self._spread(
            Dimension.HOST, place, left_at, min(completed_at, left_at + LONGEST_RUN_S), "busy_ms", sign
        )

    def instance(self, instance: Columns, sign: int) -> None:
        """Only once it has ended: reports add the living ones."""
        ended_at, place = instance["ended_at"], _name(place_of("", instance["pool"]))
        if ended_at is None:
            return
        began_at = max(instance["launched_at"], ended_at - LONGEST_RENTAL_S)
        for span_s, kept_from in self._kept_from[Dimension.HOST]:
            for start, _ in overlaps(max(began_at, kept_from), ended_at, span_s):
                if start >= kept_from:
                    tally = rental_tally(instance, max(began_at, start), min(ended_at, start + span_s))
                    self._add((Dimension.HOST, span_s, start, place), tally if sign > 0 else tally.negated())
        if instance["reason"] == Reason.RECLAIMED:
            self._at(Dimension.HOST, place, ended_at, Tally(reclaims=sign))

    def observed(self, at: float, what: str, reason: str) -> None:
        self._at(Dimension.OBSERVED, _name(f"{what} {reason}"), at, Tally(jobs=1))

    def _at(self, dimension: Dimension, name: str, at: float, tally: Tally) -> None:
        for span_s, kept_from in self._kept_from[dimension]:
            start = int(at // span_s) * span_s
            if start >= kept_from:
                self._add((dimension, span_s, start, name), tally)

    def _spread(
        self, dimension: Dimension, name: str, began: float, ended: float, field: str, sign: int
    ) -> None:
        index = Tally._fields.index(field)
        for span_s, kept_from in self._kept_from[dimension]:
            for start, within_s in overlaps(max(began, kept_from), ended, span_s):
                if start >= kept_from:
                    cell = (dimension, span_s, start, name)
                    values = list(self.cells.get(cell, NOTHING))
                    values[index] += sign * _ms(within_s)
                    self.cells[cell] = tuple.__new__(Tally, values)

    def _add(self, cell: Cell, tally: Tally) -> None:
        before = self.cells.get(cell)
        self.cells[cell] = tally if before is None else before.plus(tally)


def _wait_ms(job: Columns) -> int:
    return _ms(job["started_at"] - job["queued_at"]) + _ms(job["held_s"])


def _ms(seconds: float) -> int:
    """Bounded, so that no wild clock overflows a sum."""
    return round(min(max(seconds, 0), LONGEST_RENTAL_S) * 1000)


def _name(text: str) -> str:
    return storable_text(text[:_LONGEST_NAME])
