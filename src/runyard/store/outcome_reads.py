"""Reading test outcomes. No read grows with their number but for the flaky ones, and those tests' runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from runyard.core.outcomes import SpecStatus
from runyard.store.outcomes import COUNTS, Result
from runyard.store.tables import IS_FAILED, IS_FLAKY, jobs, test_legs, test_outcomes
from runyard.store.tallies import LONGEST_WAIT_S, place_of

RANKED_BY_NEWEST = 50_000  # flaky outcomes. Those of a listed test are all counted.

_OF_TEST = (test_outcomes.c.test == bindparam("test")) & (test_outcomes.c.at >= bindparam("since"))
_RECORD = (
    select(
        *test_outcomes.c["repo", "project", "file", "title"],
        *(
            select(func.count())
            .where(_OF_TEST, test_outcomes.c.status == status)
            .correlate(None)
            .scalar_subquery()
            for status in (SpecStatus.PASSED, SpecStatus.FLAKY, SpecStatus.FAILED)
        ),
    )
    .where(test_outcomes.c.test == bindparam("test"))
    .limit(1)
)


class LegRow(NamedTuple):
    repo: str
    browser: str
    run_id: int
    run_attempt: int
    head_sha: str
    job_id: int | None
    workflow: str
    name: str
    runner: str
    place: str
    result: str  # a `Result`
    at: float
    began_at: float
    ended_at: float
    wait_s: float | None = None
    install_s: float | None = None


@dataclass(frozen=True, slots=True)
class FlakyTest:
    repo: str
    project: str
    file: str
    title: str
    flaky: int
    runs: int  # passed, flaky or failed
    rate: float
    failed: int
    last_flaky_at: float


def newest_legs(connection: Connection, since: float, limit: int) -> list[LegRow]:
    """The newest first."""
    query = select(*test_legs.c[LegRow._fields]).where(test_legs.c.at >= since)
    return [*map(LegRow._make, connection.execute(query.order_by(test_legs.c.at.desc()).limit(limit)).all())]


def unreported_failures(connection: Connection, legs: Sequence[LegRow], since: float) -> list[LegRow]:
    """A failed install or a lost runner leaves no report. Such a job is known by the name that it shares.

    Only where the hook is known to work, since elsewhere the successes have no report either.
    """
    browsers: dict[tuple[str, str, str], set[str]] = {}
    for repo, workflow, name, browser in {(leg.repo, leg.workflow, leg.name, leg.browser) for leg in legs}:
        browsers.setdefault((repo, workflow, name), set()).add(browser)
    places, reported = {leg.place for leg in legs}, {leg.job_id for leg in legs}
    query = select(jobs).where(
        IS_FAILED,
        jobs.c.queued_at >= since - LONGEST_WAIT_S,
        jobs.c.started_at >= since,
        jobs.c.completed_at.is_not(None),
        jobs.c.repo.in_({repo for repo, _, _ in browsers}),
        jobs.c.name.in_({name for _, _, name in browsers}),
    )
    return [
        LegRow(
            *(job.repo, browser, job.run_id, job.run_attempt, "", job.id, job.workflow, job.name),
            *(job.runner_name, place, Result.LOST if job.failure else Result.FAILED),
            *(job.started_at, job.started_at + job.held_s, job.completed_at),
            max(0, job.started_at + job.held_s - job.queued_at),
        )
        for job in connection.execute(query)
        if job.id not in reported and (place := place_of(job.host, job.pool)) in places
        for browser in sorted(browsers.get((job.repo, job.workflow, job.name), ()))
    ]


def first_leg_at(connection: Connection, repo: str, browser: str) -> float:
    query = select(func.min(test_legs.c.at)).where(test_legs.c.repo == repo, test_legs.c.browser == browser)
    return float(connection.execute(query).scalar_one())


def status_counts(connection: Connection, since: float) -> dict[SpecStatus, int]:
    query = select(*(func.sum(test_legs.c[name]) for name in COUNTS.values())).where(test_legs.c.at >= since)
    return {status: int(n or 0) for status, n in zip(COUNTS, connection.execute(query).one(), strict=True)}


def flaky_tests(connection: Connection, since: float, limit: int) -> tuple[list[FlakyTest], int]:
    """Those that were flaky most often, and how many tests were flaky at all."""
    newest = (
        select(*test_outcomes.c["test", "at"])
        .where(IS_FLAKY, test_outcomes.c.at >= since)
        .order_by(test_outcomes.c.at.desc())
        .limit(RANKED_BY_NEWEST)
        .subquery()
    )
    query = (
        select(newest.c.test, func.max(newest.c.at), func.count().over())
        .group_by(newest.c.test)
        .order_by(func.count().desc(), newest.c.test)
        .limit(limit)
    )
    found, tests = connection.execute(query).all(), []
    for test, last_at, _ in found:
        record = connection.execute(_RECORD, {"test": test, "since": since}).one()
        repo, project, file, title, passed, flaky, failed = record
        runs = passed + flaky + failed
        tests.append(FlakyTest(repo, project, file, title, flaky, runs, flaky / runs, failed, last_at))
    return sorted(tests, key=lambda each: (-each.flaky, -each.rate, each.title)), found[0][2] if found else 0
