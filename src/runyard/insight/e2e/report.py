"""The whole report, from one view of the store."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from sqlalchemy import Connection

from runyard.core.outcomes import OTHER_BROWSER, SpecStatus
from runyard.insight.analytics.periods import LONGEST_PERIOD_S, Period
from runyard.insight.e2e.blocking import Blocking, judge_blocking, runs_of
from runyard.insight.e2e.enforcing import Enforcing, judge_enforcing, matrix_days
from runyard.store import outcome_reads
from runyard.store.database import Database
from runyard.store.outcome_reads import FlakyTest, LegRow
from runyard.store.samples import pressure_by_host

MOST_LEGS = 10_000


@dataclass(frozen=True, slots=True)
class Durations:
    """Percentiles are by nearest rank."""

    count: int
    p50_s: float
    p95_s: float


@dataclass(frozen=True, slots=True)
class Browser:
    repo: str
    browser: str
    runs: int  # in the period
    succeeded: int
    install: Durations | None
    blocking: Blocking | None  # whatever the period; None where the engine is not known


@dataclass(frozen=True, slots=True)
class E2e:
    period: Period
    cut_at: float | None  # if there are too many jobs: all but `tests` and `flaky` go back only this far
    tests: dict[SpecStatus, int]
    flaky_rate: float | None  # of those that passed, were flaky or failed
    jobs: int
    wait: Durations | None  # from queued to the first step, holds included
    install: Durations | None
    browsers: list[Browser]
    flaky: list[FlakyTest]
    flaky_total: int  # also those beyond the limit
    enforcing: list[Enforcing]  # whatever the period


def e2e(database: Database, period: Period, limit: int) -> E2e:
    now = period.until
    with database.reading() as connection:
        legs = outcome_reads.newest_legs(connection, min(period.since, now - LONGEST_PERIOD_S), MOST_LEGS)
        cut_at = legs[-1].at if len(legs) == MOST_LEGS else None
        if legs:
            legs += outcome_reads.unreported_failures(connection, legs, legs[-1].began_at)
            legs.sort(key=attrgetter("at"), reverse=True)
        jobs = _jobs(legs)
        tests = outcome_reads.status_counts(connection, period.since)
        flaky, flaky_total = outcome_reads.flaky_tests(connection, period.since, limit)
        browsers, enforcing = _browsers(connection, legs, period), _enforcing(connection, jobs, now)
    recent = [job for job in jobs if job.at >= period.since]
    ran = tests[SpecStatus.PASSED] + tests[SpecStatus.FLAKY] + tests[SpecStatus.FAILED]
    return E2e(
        period=period,
        cut_at=cut_at,
        tests=tests,
        flaky_rate=tests[SpecStatus.FLAKY] / ran if ran else None,
        jobs=len(recent),
        wait=_durations(job.wait_s for job in recent),
        install=_durations(job.install_s for job in recent),
        browsers=browsers,
        flaky=flaky,
        flaky_total=flaky_total,
        enforcing=enforcing,
    )


def _jobs(legs: Iterable[LegRow]) -> list[LegRow]:
    """One leg of each job, which has one for each of its browsers."""
    return list(
        {leg.job_id or (leg.run_id, leg.run_attempt, leg.runner, leg.name): leg for leg in legs}.values()
    )


def _browsers(connection: Connection, legs: Iterable[LegRow], period: Period) -> list[Browser]:
    grouped: defaultdict[tuple[str, str], list[LegRow]] = defaultdict(list)
    for leg in legs:
        grouped[leg.repo, leg.browser].append(leg)
    browsers = []
    for (repo, browser), own in sorted(grouped.items()):
        recent = [leg for leg in own if leg.at >= period.since]
        runs, install, blocking = runs_of(recent), _durations(leg.install_s for leg in recent), None
        if browser != OTHER_BROWSER:
            blocking = judge_blocking(
                own, outcome_reads.first_leg_at(connection, repo, browser), period.until
            )
        browsers.append(Browser(repo, browser, len(runs), sum(runs.values()), install, blocking))
    return browsers


def _enforcing(connection: Connection, jobs: Sequence[LegRow], now: float) -> list[Enforcing]:
    by_host = matrix_days(jobs, now)
    by_day = {
        day: pressure_by_host(connection, day, [host for host in by_host if day in by_host[host]])
        for day in set().union(*by_host.values())
    }
    return [judge_enforcing(host, days, by_day, now) for host, days in by_host.items()]


def _durations(times_s: Iterable[float | None]) -> Durations | None:
    known = sorted(each for each in times_s if each is not None)
    if not known:
        return None
    return Durations(len(known), *(round(known[math.ceil(rank * len(known)) - 1], 3) for rank in (0.5, 0.95)))
