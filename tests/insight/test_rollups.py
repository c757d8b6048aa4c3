"""The rollups against a plain computation over the jobs."""

import math
from collections import defaultdict
from dataclasses import replace
from random import Random
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from runyard.core.history import AdmissionRecord, InstanceRecord, JobRecord
from runyard.core.jobs import JobStatus, Run
from runyard.core.reasons import Reason
from runyard.core.standing import Admission, Verdict
from runyard.insight.analytics.periods import period_of
from runyard.insight.analytics.times import By, Order, times
from runyard.store import histogram, rollups, tables
from runyard.store.blocks import DAY_S, HOUR_S
from runyard.store.history import History
from runyard.store.tables import rollups as table
from tests.insight.fleets import finished

NOW = 1_800_000_123.5
PERIODS_S = (HOUR_S, 5 * HOUR_S, DAY_S, 30 * HOUR_S, 7 * DAY_S, 9 * DAY_S, 90 * DAY_S)
INSTANCE = InstanceRecord("i-1", "big", "c7i.large", True, 0.1, 2, NOW - 9 * DAY_S, NOW - 8 * DAY_S, NOW - 99)


def a_history(random):
    """What is true in the end, each job's hold, and all that the store is told, in a muddled order."""
    truth, held_s, told, corrections = {}, {}, [INSTANCE, replace(INSTANCE, ended_at=None), INSTANCE], []
    for number in range(50):
        wait_s, run_s = random.lognormvariate(2, 2), 1 + random.lognormvariate(4, 1)
        record = finished(
            number,
            NOW - random.uniform(0, random.choice(PERIODS_S)),
            wait_s,
            run_s,
            random.choice(["one", "two", "i-1"]),
            repo=random.choice(["acme/app", "acme/lib"]),
            workflow=random.choice(["CI", "a b", ""]),
            conclusion=random.choice(["success", "failure"]),
        )
        job = record.job
        running = replace(job, status=JobStatus.RUNNING, completed_at=None, conclusion="")
        queued = replace(running, status=JobStatus.QUEUED, started_at=None, runner_name="")
        guessed = replace(job, completed_at=job.completed_at + 4000)
        told += [JobRecord(queued), JobRecord(running, record.host), JobRecord(guessed), JobRecord(job)]
        truth[number], held_s[number] = record, 0
        corrections.append(record)
        if random.random() < 0.3:
            held_s[number] = run_s / 2
            hold = (job.started_at + run_s / 2, Verdict.ADMITTED, "R1", job.repo, number, "test", run_s / 2)
            told += [AdmissionRecord(record.host, Admission(str(number), *hold))] * 2
    random.shuffle(told)
    return truth, held_s, told + corrections


def assert_spread(found, values):
    values = sorted(values)
    assert found.mean_s == pytest.approx(mean(values), abs=0.003)
    for percentile, fraction in ((found.p50_s, 0.5), (found.p95_s, 0.95)):
        exact = values[math.ceil(fraction * len(values)) - 1]
        assert percentile == pytest.approx(exact, rel=histogram.ERROR, abs=0.1)


def assert_plain(database, truth, held_s):
    names = {
        By.REPO: lambda each: ("", each.job.repo),
        By.WORKFLOW: lambda each: (each.job.repo, each.job.workflow),
        By.HOST: lambda each: ("", "big" if each.host == "i-1" else each.host),
    }
    for period in (period_of(length_s, NOW) for length_s in PERIODS_S):
        for by, name in names.items():
            groups = defaultdict(list)
            for record in truth.values():
                if record.job.queued_at >= period.since:
                    groups[name(record)].append(record.job)
            report = times(database, period, by, Order.JOBS, 99)
            found = {(group.repo, group.name): group.figures for group in report.groups}
            assert found.keys() == groups.keys()
            everything = [job for jobs in groups.values() for job in jobs]
            for figures, jobs in [(report.total, everything), *((found[key], groups[key]) for key in groups)]:
                assert (figures.jobs, figures.failed) == (
                    len(jobs),
                    sum(job.conclusion == "failure" for job in jobs),
                )
                if jobs:
                    assert_spread(
                        figures.wait, [job.started_at - job.queued_at + held_s[job.id] for job in jobs]
                    )
                    assert_spread(
                        figures.duration, [job.completed_at - job.started_at - held_s[job.id] for job in jobs]
                    )


def rows(database):
    with database.reading() as connection:
        return set(connection.execute(select(table)))


@pytest.mark.parametrize("seed", range(4))
def test_reports_agree_with_the_jobs_whatever_was_repeated_corrected_fetched_or_pruned(database, seed):
    random = Random(seed)
    truth, held_s, told = a_history(random)
    history = History(database, max_jobs=40, clock=lambda: NOW)
    while told:
        history.append([told.pop(0) for _ in range(min(len(told), random.randint(1, 30)))])
    assert_plain(database, truth, held_s)
    assert history.ended.waits()[0][-1] == len(truth)

    while history.prune(NOW, keep_days=365):
        pass
    kept = dict(sorted(truth.items(), key=lambda each: each[1].job.queued_at)[-40:])
    assert_plain(database, kept, held_s)

    fetched = [record.job for record in truth.values()]
    history.add_fetched(Run(1, 1, JobStatus.COMPLETED, NOW), fetched, whole=False)
    assert_plain(database, {key: kept.get(key, JobRecord(truth[key].job)) for key in truth}, held_s)

    since, until = sorted(NOW - random.uniform(0, 20 * DAY_S) for _ in range(2))
    with database.reading() as connection:
        total, by_host = rollups.between(connection, since, until)
    expected = sum(since <= job.queued_at < until for job in fetched)
    assert total.jobs == sum(each.jobs for each in by_host.values()) == expected

    maintained = rows(database)
    with database.writing() as connection:
        connection.execute(table.delete())
        with rollups.rolling_up(connection, NOW) as difference:
            for source, count in ((tables.jobs, difference.job), (tables.instances, difference.instance)):
                for row in connection.execute(select(source)).all():
                    count(row._asdict(), 1)
    assert rows(database) == maintained
    while history.prune(NOW + 400 * DAY_S, keep_days=1):
        pass
    assert rows(database) == set()


@given(st.lists(st.integers(0, 5 * DAY_S * 1000), min_size=1), st.sampled_from([0.5, 0.95]))
def test_a_percentile_is_within_its_stated_error(times_ms, fraction):
    merged = histogram.unpack(histogram.pack(sum(map(histogram.of, times_ms))))
    exact_s = sorted(times_ms)[math.ceil(fraction * len(times_ms)) - 1] / 1000
    assert histogram.percentiles_s(merged, fraction) == [pytest.approx(exact_s, rel=histogram.ERROR, abs=0.1)]


def test_a_hold_goes_to_the_job_of_its_run_that_its_runner_had_just_begun(database):
    history = History(database, clock=lambda: NOW)
    first, second = finished(1, NOW - 900, run_id=7), finished(2, NOW - 900, 300, run_id=7, workflow="later")
    hold = Admission("a", NOW - 575, Verdict.ADMITTED, "r1", "acme/app", 7, "test", 30, Reason.LANE_FULL)
    for entry in (first, AdmissionRecord("one", hold), second):
        history.append([entry])
    groups = times(database, period_of(HOUR_S, NOW), By.WORKFLOW, Order.WAIT, 9).groups
    assert [(group.name, group.figures.wait.mean_s) for group in groups] == [("later", 330), ("CI", 10)]


def test_only_jobs_that_ran_on_the_fleet_count_and_odd_names_count_once(database):
    history, hosted = History(database, clock=lambda: NOW), frozenset({"ubuntu-latest"})
    others = [finished(1, NOW - 99, host="", labels=hosted), finished(2, NOW - 99, started_at=None)]
    odd = [finished(number, NOW - 99, workflow="a\0\ud800" + "x" * 9000) for number in (3, 4)]
    for entry in (*others, *odd, *odd, finished(5, 0, wait_s=1e15)):
        history.append([entry])
    [group] = times(database, period_of(HOUR_S, NOW), By.WORKFLOW, Order.JOBS, 9).groups
    assert (group.name[:4], group.figures.jobs) == ("a??x", 2)
