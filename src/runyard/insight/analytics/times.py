"""How long finished jobs waited and ran, by repo, workflow or host."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from runyard.insight.analytics.periods import Period, Spread, minutes, place, spread
from runyard.store import rollups
from runyard.store.database import Database
from runyard.store.tallies import Dimension, Tally


class By(StrEnum):
    REPO = "repo"
    WORKFLOW = "workflow"
    HOST = "host"


class Order(StrEnum):
    """The greatest first."""

    JOBS = "jobs"
    WAIT = "wait"  # the mean
    DURATION = "duration"  # the mean
    MINUTES = "minutes"  # of running


_OF_FIGURES = ("jobs", "failed", "wait_ms", "run_ms", "held", "held_ms")
_RANKS: dict[Order, Callable[[Tally], float]] = {
    Order.JOBS: lambda tally: tally.jobs,
    Order.WAIT: lambda tally: tally.wait_ms / tally.jobs,
    Order.DURATION: lambda tally: tally.run_ms / tally.jobs,
    Order.MINUTES: lambda tally: tally.run_ms,
}


@dataclass(frozen=True, slots=True)
class Figures:
    jobs: int
    failed: int
    wait: Spread | None  # from queued to the first step, holds included; None with no jobs
    duration: Spread | None  # from the first step to the end
    run_minutes: float
    held_jobs: int
    held_minutes: float


@dataclass(frozen=True, slots=True)
class Group:
    name: str  # empty for jobs whose host is not known, such as fetched ones
    repo: str  # of a workflow
    is_pool: bool
    figures: Figures


@dataclass(frozen=True, slots=True)
class Times:
    period: Period
    by: By
    total: Figures
    groups: list[Group]
    groups_total: int  # also those beyond the limit


def times(database: Database, period: Period, by: By, order: Order, limit: int) -> Times:
    dimension = Dimension(by)
    with database.reading() as connection:
        total = rollups.total(connection, period.since, None)
        found = {
            name: each
            for name, each in rollups.sums(connection, dimension, period.since, None, _OF_FIGURES).items()
            if each.jobs
        }
        first = sorted(found, key=lambda name: (-_RANKS[order](found[name]), name))[:limit]
        listed = rollups.with_histograms(
            connection, dimension, period.since, None, {name: found[name] for name in first}
        )
    return Times(period, by, figures(total), [_group(by, *each) for each in listed.items()], len(found))


def figures(tally: Tally) -> Figures:
    return Figures(
        jobs=tally.jobs,
        failed=tally.failed,
        wait=spread(tally.jobs, tally.wait_ms, tally.waits),
        duration=spread(tally.jobs, tally.run_ms, tally.runs),
        run_minutes=minutes(tally.run_ms),
        held_jobs=tally.held,
        held_minutes=minutes(tally.held_ms),
    )


def _group(by: By, name: str, tally: Tally) -> Group:
    if by is By.HOST:
        return Group(place(name).name, "", place(name).is_pool, figures(tally))
    if by is By.WORKFLOW:
        repo, _, workflow = name.partition(" ")
        return Group(workflow, repo, False, figures(tally))
    return Group(name, "", False, figures(tally))
