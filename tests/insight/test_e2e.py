import time
from dataclasses import replace
from itertools import count

import pytest

from runyard.core.history import JobRecord, OutcomesRecord
from runyard.core.hosts import Pressure, Vitals
from runyard.core.jobs import Job, JobStatus
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome, SpecStatus
from runyard.core.reasons import Reason
from runyard.insight.analytics.periods import period_of
from runyard.insight.e2e.blocking import HostFailures, Lack, Sign
from runyard.insight.e2e.report import e2e
from runyard.store import pruning
from runyard.store.blocks import DAY_S, HOUR_S
from runyard.store.history import History
from runyard.store.samples import Sample, add_samples

NOW = time.time() // DAY_S * DAY_S + 12 * HOUR_S


class Past:
    def __init__(self, database):
        self.database, self.history, self.entries, self._ids = database, History(database), [], count(1)

    def job(self, days_ago=0, tests="passed", host="studio", run=None, attempt=1, browser="webkit", **more):
        """`tests` has the status of each test, in order. With none, the job leaves no report."""
        number, at = next(self._ids), NOW - days_ago * DAY_S - HOUR_S
        run, runner, statuses = run or 1000 + number, f"ry-{number}", [*map(SpecStatus, tests.split())]
        conclusion = more.get("conclusion", "failure" if "failed" in tests or not tests else "success")
        job = Job(number, "acme/app", run, attempt, browser, "e2e", frozenset(), JobStatus.COMPLETED, at)
        job = replace(job, queued_at=at - more.get("wait_s", 1), started_at=at, completed_at=at + 600)
        self.entries.append(
            JobRecord(replace(job, conclusion=conclusion, runner_name=runner), host, more.get("why"))
        )
        leg = Leg("acme/app", f"sha{run}", run, attempt, at, "e2e", runner, browser, more.get("install_s"))
        outcomes = tuple(
            SpecOutcome(f"{number}-{place}", at + 60, browser, "a.spec.ts", f"t{place}", 1, status, 5)
            for place, status in enumerate(statuses)
        )
        self.entries.append(OutcomesRecord(host, OutcomeBatch(str(number), ((leg, outcomes),))))

    def matrix(self, days_ago, pressure=Pressure.NORMAL, jobs=3, sampled_after_s=0):
        for _ in range(jobs):
            self.job(days_ago, run=100 + days_ago)
        at = NOW - days_ago * DAY_S - HOUR_S + sampled_after_s
        add_samples(self.database, at, [Sample("studio", 3, 3, [Vitals(pressure)])])

    def report(self):
        self.history.append(self.entries)
        return e2e(self.database, period_of(7 * DAY_S, NOW), 20)


@pytest.fixture
def past(database):
    return Past(database)


def test_a_flaky_rate_is_over_the_runs_of_that_test_and_project_however_often_they_arrive(past):
    for wait_s, status in enumerate(["passed", "passed", "flaky", "failed", "skipped", "expected-failure"]):
        past.job(tests=f"{status} passed", wait_s=wait_s, install_s=10 * wait_s)
    past.job(tests="passed", browser="chromium")
    past.job(days_ago=20, tests="flaky")
    past.history.append([each for each in past.entries if isinstance(each, OutcomesRecord)])
    found = past.report()
    assert [(each.title, each.project, each.flaky, each.runs, each.rate) for each in found.flaky] == [
        ("t0", "webkit", 1, 4, 0.25)
    ]
    assert list(found.tests.values()) == [9, 1, 1, 1, 1]
    assert (found.jobs, found.wait.p95_s, found.install.p50_s, found.install.count) == (7, 5, 20, 6)
    assert [(each.browser, each.succeeded, each.runs) for each in found.browsers] == [
        ("chromium", 1, 1),
        ("webkit", 5, 6),
    ]
    assert past.report() == found


def test_a_run_needs_every_shard_and_a_job_with_no_report_can_fail_it(past):
    past.job(run=1)
    past.job(run=1, tests="failed")
    past.job(run=2, tests="")
    past.job(run=3, conclusion="cancelled")
    past.job(run=4, conclusion="failure")
    past.job(run=5)
    past.job(run=6, tests="", host="has-no-hook")
    [webkit] = past.report().browsers
    assert (webkit.succeeded, webkit.runs) == (1, 4)


def test_a_browser_may_block_after_14_days_and_30_runs_at_98_percent(past):
    def lacks():
        return past.report().browsers[0].blocking.lacks

    for _ in range(28):
        past.job(13)
    assert lacks() == [Lack.DAYS, Lack.RUNS]
    past.job(40)
    assert lacks() == [Lack.RUNS]
    past.job(20)
    past.job(50, "failed")
    assert lacks() == []
    past.job(tests="failed")
    for _ in range(20):
        past.job()
    assert lacks() == [Lack.SUCCESS]
    past.job()
    assert lacks() == []


def test_a_failure_is_a_hosts_if_it_was_lost_passed_elsewhere_or_happens_mostly_there(past):
    for host in ("a", "b", "c", "d") * 10:
        past.job(host=host)
    past.job(tests="", host="a", why=Reason.RUNNER_LOST)
    past.job(tests="failed", host="b", run=1)
    past.job(host="c", run=1, attempt=2)
    past.job(tests="failed", host="c", run=2)
    past.job(host="c", run=2, attempt=2)
    for _ in range(12):
        past.job(tests="failed", host="d")
    assert past.report().browsers[0].blocking.host_failures == [
        HostFailures("a", Sign.NOT_YOUR_CODE, 1),
        HostFailures("b", Sign.PASSED_ELSEWHERE, 1),
        HostFailures("d", Sign.FAILS_MORE, 12),
    ]


def test_one_failure_that_is_a_hosts_keeps_a_browser_advisory_at_98_percent(past):
    past.job(20)
    for _ in range(60):
        past.job()
    assert past.report().browsers[0].blocking.ready
    past.job(tests="", why=Reason.RUNNER_LOST)
    blocking = past.report().browsers[0].blocking
    assert (blocking.ready, blocking.lacks) == (False, [Lack.HOST_FAILURES])


def test_three_calm_matrix_days_allow_one_slot_less_than_the_peak(past):
    past.matrix(20, Pressure.WARNING, jobs=6)
    past.matrix(0)
    past.matrix(1, jobs=4)
    past.job(2)
    past.matrix(3)
    [early] = past.report().enforcing
    assert (early.ready, early.calm_days, early.slots) == (False, 2, None)
    past.matrix(12)
    [judged] = past.report().enforcing
    assert (judged.ready, judged.slots, [day.peak for day in judged.days]) == (True, 3, [3, 4, 3, 3])
    past.matrix(0, Pressure.WARNING)
    assert not past.report().enforcing[0].ready


@pytest.mark.parametrize("unseen", [{"pressure": Pressure.UNKNOWN}, {"sampled_after_s": 3 * HOUR_S}])
def test_unknown_pressure_is_not_calm(past, unseen):
    past.matrix(1)
    past.matrix(2, **unseen)
    past.matrix(3)
    [judged] = past.report().enforcing
    assert (judged.calm_days, judged.days[1].pressure) == (1, Pressure.UNKNOWN)


def test_outcomes_are_pruned_by_age_and_at_their_cap(past, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_TEST_OUTCOMES", 2)
    past.job(40, browser="firefox")
    for _ in range(3):
        past.job(tests="flaky")
    past.report()
    while past.history.prune(NOW, 30):
        pass
    past.entries = []
    found = past.report()
    assert (found.flaky[0].runs, [(each.browser, each.runs) for each in found.browsers]) == (
        2,
        [("webkit", 3)],
    )
