"""Whatever migrations and code come later, a store of the first release must open with all that it held."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from runyard.app.alerts.book import SqlAlertBook
from runyard.insight.analytics.periods import period_of
from runyard.insight.analytics.times import By, Order, times
from runyard.store.blocks import DAY_S
from runyard.store.controllers import Controllers, Shared, shared_secret
from runyard.store.database import FILE_NAME, Database
from runyard.store.history import History
from runyard.store.journal import SqlJournal
from runyard.store.keys import KeyKind, Keys
from runyard.store.members import Members, Pass
from runyard.store.tables import metadata

THEN = 1_800_000_000


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.executescript(Path(__file__).with_name("first_release.sql").read_text())
    return tmp_path / FILE_NAME


def row_counts(file):
    with closing(sqlite3.connect(file)) as connection:
        names = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {name: connection.execute(f"SELECT count(*) FROM {name}").fetchone() for name in names}


def test_it_opens_with_todays_tables_and_every_row_means_what_it_did(file):
    before = row_counts(file)
    with closing(Database.open(file.parent)) as database:
        assert before.items() <= row_counts(file).items()
        with database.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []

        saved = SqlJournal(database).lead("local", THEN, THEN + 60)
        assert (saved.fleet_id, saved.epoch, saved.timers) == ("abc123", 2, {"drain studio": THEN})
        assert [(each.name, each.stage, each.github_id) for each in saved.intents] == [("r2", "launched", 12)]
        assert Members(database).admit("studio", "invite", "credential", THEN) is Pass.MEMBER
        assert Keys(database).name_of("token", KeyKind.TOKEN, THEN) == "prometheus"
        assert shared_secret(database, Shared.API_TOKEN, str) == "api"
        assert Controllers(database).sightings()[0].who.addresses == (("127.0.0.1", 7879),)
        assert [(each.kind, each.stage) for each in SqlAlertBook(database).current()] == [
            ("host-down", "open")
        ]

        history = History(database)
        assert (history.job(5).host, history.job(5).job.labels) == ("studio", {"self-hosted"})
        assert [each.reason for each in history.story(5)] == ["job-queued"]
        assert [each.admission.held_for for each in history.recent_admissions(9)] == ["lane-full"]
        assert [each.pool for each in history.instances(THEN)] == ["big"]
        assert history.fetched_attempts(THEN) == {7: 1}
        total = times(database, period_of(90 * DAY_S, THEN + 30 * DAY_S), By.HOST, Order.JOBS, 9).total
        assert (total.jobs, total.wait.mean_s, total.duration.mean_s) == (1, 40, 60)


def test_an_alert_of_a_kind_that_a_newer_version_added_is_passed_over(file):
    with closing(Database.open(file.parent)) as database:
        with database.writing() as connection:
            connection.exec_driver_sql("UPDATE alerts SET body = replace(body, 'host-down', 'later')")
        assert SqlAlertBook(database).current() == []
