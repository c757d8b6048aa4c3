from dataclasses import replace

import pytest
from sqlalchemy import select

from runyard.core.history import AdmissionRecord, Decision, JobRecord, Notice, RunnerEvent
from runyard.core.jobs import Job, JobStatus, Run
from runyard.core.journal import Unwritable
from runyard.core.policy import Policy
from runyard.core.reasons import Problem, Reason
from runyard.core.standing import Admission, Verdict
from runyard.core.step import restore
from runyard.store.history import History
from runyard.store.journal import SqlJournal
from runyard.store.pruning import PRUNE_BATCH_ROWS
from runyard.store.tables import events
from tests.store.conftest import sqlite_only

DAY_S = 86400
ID = 2**62
QUEUED = Job(ID, "acme/app", 2**40, 1, "test", "CI", frozenset({"self-hosted"}), JobStatus.QUEUED, 100.5)
RUNNING = replace(QUEUED, status=JobStatus.RUNNING, started_at=101.0, runner_name="r1")
DONE = replace(RUNNING, status=JobStatus.COMPLETED, completed_at=102.0, conclusion="success")
BARE_DONE = replace(DONE, started_at=None, runner_name="")


@pytest.fixture
def history(database):
    return History(database)


def launch(job_id, at, runner="r1", detail=""):
    return Decision(at, "launch", Reason.JOB_QUEUED, runner, "studio", "acme/app", job_id, detail)


def work(ids, at):
    """A job and a decision for each id."""
    jobs = [JobRecord(replace(QUEUED, id=job_id, queued_at=at)) for job_id in ids]
    return jobs + [launch(job_id, at, f"r{job_id}") for job_id in ids]


def prune_all(history, now):
    calls = 1
    while history.prune(now, keep_days=1):
        calls += 1
    return calls


@sqlite_only
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize(
    "records",
    [
        [JobRecord(QUEUED), JobRecord(RUNNING, "studio"), JobRecord(DONE)],
        [JobRecord(DONE, "studio"), JobRecord(RUNNING), JobRecord(QUEUED)],
        [JobRecord(RUNNING, "studio"), JobRecord(BARE_DONE), JobRecord(BARE_DONE)],
        [JobRecord(BARE_DONE), JobRecord(RUNNING, "studio")],
    ],
    ids=["in order", "reversed", "blanks last", "blanks first"],
)
def test_a_job_ends_up_complete_in_any_order(history, records, batched):
    for batch in [records] if batched else [[record] for record in records]:
        history.append(batch)
    assert history.job(ID) == JobRecord(DONE, "studio")
    assert history.recent_jobs(10) == [JobRecord(DONE, "studio")]


@pytest.mark.parametrize("job_id", [1, -1, 10**30])
def test_an_unknown_job_has_no_record_and_no_story(history, job_id):
    history.append([JobRecord(QUEUED), launch(ID, 1), Notice(1, "studio", Problem(Reason.DISK_LOW))])
    assert (history.job(job_id), history.story(job_id)) == (None, [])


def test_recent_jobs_are_the_last_queued(history):
    history.append(work([1], 20) + work([2], 30) + work([3], 10))
    assert [record.job.id for record in history.recent_jobs(2)] == [2, 1]


@pytest.mark.parametrize("known_by", ["record", "event"])
def test_a_story_follows_the_runner_that_took_the_job(history, database, known_by):
    fleet = restore(SqlJournal(database).lead("test", 0, 1), Policy(), 0)
    r1, r2 = f"{fleet.prefix}1", f"{fleet.prefix}2"
    story = [
        launch(7, 1, r1),
        launch(ID, 2, r2),
        RunnerEvent(3, "listening", Reason.LISTENING, r1, "studio"),
        Decision(3, "wait", Reason.LANE_FULL, job_id=ID),
        RunnerEvent(3, "took", Reason.JOB_TAKEN, r1, job_id=ID if known_by == "event" else None),
        RunnerEvent(5, "exited", Reason.JOB_ENDED, r1, detail="succeeded"),
    ]
    others = [RunnerEvent(4, "exited", Reason.STOPPED, r2), Decision(4, "poll", Reason.FIND_WORK)]
    job = replace(RUNNING, runner_name=r1) if known_by == "record" else QUEUED
    history.append([story[-1], *others, *story[:-1], JobRecord(job)])
    assert history.story(ID) == story


@sqlite_only
def test_a_standing_runners_other_jobs_and_namesakes_are_no_part_of_a_story(history):
    def event(at, scope="acme/app", job_id=None):
        return RunnerEvent(at, "seen", Reason.LISTENING, "r1", "studio", scope, job_id)

    story = [event(100.5), event(102.5, job_id=ID), event(103)]
    history.append(
        [JobRecord(DONE), event(99), event(101, "acme/web"), event(101, job_id=7), *story, event(200)]
    )
    assert history.story(ID) == story


def test_a_failure_is_kept_and_listed(history):
    failed = JobRecord(DONE, "studio", Reason.RUNNER_LOST)
    history.append([failed, *work([1], 200)])
    history.append([JobRecord(DONE)])
    assert history.recent_failures(10) == [failed] == [history.job(ID)]


def test_an_admission_is_stored_once_however_often_it_comes_and_is_pruned(history):
    held = Admission("a", 1, Verdict.ADMITTED, "r1", "acme/app", 2**40, "test", 2.5, Reason.LANE_FULL, "ios")
    old = AdmissionRecord("studio", held)
    new = AdmissionRecord("laptop", replace(held, id="b", at=2 * DAY_S, held_for=None))
    history.append([old, old])
    history.append([new, old])
    assert history.recent_admissions(10) == [new, old]
    prune_all(history, now=2 * DAY_S)
    assert history.recent_admissions(10) == [new]


def test_jobs_that_change_together_keep_their_text_and_their_order(history):
    text = "a\tb\n\\.\n\\N"
    for job in (QUEUED, DONE):
        records = [JobRecord(replace(job, id=job_id, name=text)) for job_id in (2, 3, 1)]
        history.append(records if job is QUEUED else records[::-1])
        assert history.recent_jobs(10) == records[::-1]


def test_odd_text_does_not_poison_a_batch(history):
    odd = "a\0b\ud800é"
    job = replace(QUEUED, name=odd, workflow=odd, labels=frozenset({odd}))
    history.append([JobRecord(job), launch(ID, 1, odd, odd), *work([1], 1)])
    assert history.job(ID).job == replace(job, name="a?b?é", workflow="a?b?é")
    assert history.story(ID) == [launch(ID, 1, "a?b?é", "a?b?é")]
    assert history.job(1)


@sqlite_only
def test_a_reason_from_a_later_version_does_not_break_the_story(history, database):
    history.append([launch(ID, 1), launch(ID, 2)])
    with database.writing() as connection:
        connection.execute(events.update().where(events.c.at == 1).values(reason="not-yet-invented"))
    assert history.story(ID) == [launch(ID, 2)]


@sqlite_only
def test_a_batch_refused_by_a_full_disk_is_stored_once_when_tried_again(history, full_disk):
    batch = work(range(1200), 1)
    with full_disk(), pytest.raises(Unwritable):
        history.append(batch)
    assert history.recent_jobs(1) == []
    history.append(batch)
    assert len(history.recent_jobs(2000)) == 1200
    assert history.story(0) == [launch(0, 1, "r0")]


def test_old_rows_are_pruned_a_batch_at_a_time(history):
    history.append(work([ID], DAY_S) + work(range(2 * PRUNE_BATCH_ROWS + 1), DAY_S - 1))
    assert prune_all(history, now=2 * DAY_S) == 5
    assert [record.job.id for record in history.recent_jobs(10)] == [ID]
    assert (len(history.story(ID)), history.story(0)) == (1, [])


def test_the_earliest_rows_over_a_cap_are_pruned(database):
    history = History(database, max_jobs=2, max_events=3)
    history.append(work(range(5), 1))
    prune_all(history, now=1)
    assert [record.job.id for record in history.recent_jobs(10)] == [4, 3]
    assert [job_id for job_id in range(5) if history.story(job_id)] == [2, 3, 4]


@sqlite_only
def test_the_cap_takes_the_oldest_jobs_even_if_they_were_stored_last(database):
    history = History(database, max_jobs=3)
    history.append(work([1, 2], 900))
    for job_id, at in ((3, 800), *((job_id, 700) for job_id in range(4, PRUNE_BATCH_ROWS + 10))):
        old = replace(DONE, id=job_id, queued_at=at)
        history.add_fetched(Run(job_id, 1, JobStatus.COMPLETED, at), [old], whole=False)
    assert prune_all(history, now=1000) == 2
    assert [record.job.id for record in history.recent_jobs(10)] == [2, 1, 3]


@sqlite_only
def test_late_jobs_that_have_aged_out_take_no_room_under_the_cap(database):
    history = History(database, max_jobs=3)
    history.append(work([1, 2], 2 * DAY_S) + work(range(3, 9), 1) + work([9], 2 * DAY_S))
    prune_all(history, now=2 * DAY_S)
    assert [record.job.id for record in history.recent_jobs(10)] == [9, 2, 1]


def test_a_fetched_run_keeps_what_the_controller_knew_and_is_forgotten_with_its_jobs(history):
    history.append([JobRecord(RUNNING, "studio", Reason.RUNNER_LOST)])
    history.add_fetched(Run(DONE.run_id, 2, JobStatus.COMPLETED, 100), [DONE], whole=True)
    assert history.job(ID) == JobRecord(DONE, "studio", Reason.RUNNER_LOST)
    assert history.fetched_attempts(0) == {DONE.run_id: 2}
    prune_all(history, now=2 * DAY_S)
    assert history.fetched_attempts(0) == {}


@sqlite_only
def test_the_file_stops_growing(database):
    history = History(database, max_jobs=500, max_events=500)
    pages = []
    for turn in range(8):
        history.append(work(range(10_000 + turn * 500, 10_500 + turn * 500), 1000.5 + turn))
        prune_all(history, now=1000)
        with database.reading() as connection:
            pages.append(connection.exec_driver_sql("PRAGMA page_count").scalar())
    assert pages[-1] <= pages[3] * 1.1


def test_events_are_stored_once_whether_or_not_a_commit_that_failed_took_effect(
    database, history, monkeypatch
):
    dialect = database.backend.writers.dialect
    entries = [launch(number, 100) for number in (1, 1, 2, 3, 4, 5)]
    for count, takes_effect in ((1, False), (2, True), (3, False), (4, True), (4, True)):

        def lose_answer(connection, takes_effect=takes_effect):
            (connection.commit if takes_effect else connection.rollback)()
            raise dialect.loaded_dbapi.OperationalError("the answer was lost")

        with monkeypatch.context() as patch:
            patch.setattr(dialect, "do_commit", lose_answer)
            with pytest.raises(Unwritable):
                history.append(entries[:count])
    history.append(entries[:5])
    history.append(entries[5:])
    with database.reading() as connection:
        assert connection.scalars(select(events.c.job_id).order_by(events.c.seq)).all() == [1, 1, 2, 3, 4, 5]
