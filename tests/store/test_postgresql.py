import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from sqlalchemy import Boolean, LargeBinary, select

from runyard.app.stores.copies import back_up, copy_to_postgresql, open_store
from runyard.config.load import load_settings
from runyard.core.journal import Changes, LeaseLost, Unwritable
from runyard.store import copying, postgresql
from runyard.store.columns import NameSet
from runyard.store.controllers import Controllers, Presence
from runyard.store.database import Database, NoStore, StoreError
from runyard.store.journal import SqlJournal
from runyard.store.tables import events, metadata
from tests.support.agents import free_port
from tests.support.postgres import shared_postgres, sql
from tests.support.waiting import until


@pytest.fixture
def server(request):
    return shared_postgres(request)


@pytest.fixture
def settings(tmp_path, server):
    (tmp_path / "config.toml").write_text(
        f'state_dir = "{tmp_path}/state"\nhost.run_as = "root"\nstore.url = "{server.new_database()}"'
    )
    return load_settings(tmp_path / "config.toml")


def test_controllers_that_start_at_once_make_one_fleet(tmp_path, server):
    url = server.new_database()
    with ThreadPoolExecutor() as threads:
        for database in threads.map(Database.open, [tmp_path] * 3, [url] * 3):
            database.close()
    assert sql(url, "SELECT count(*) FROM fleet") == [(1,)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("runyard:sesame@127.0.0.1:{port}/postgres", "password in store.url"),
        ("runyard:{password}@127.0.0.1:{port}/absent", "Create it"),
        ("runyard:{password}@127.0.0.1:{port}/postgres", "owner of the database"),
        ("runyard:sesame@127.0.0.1:{closed}/postgres", "server is up"),
        ("runyard:sesame@127.0.0.1:{port},127.0.0.1:{closed}/postgres", r"at [\d.]+:\d+,.*password in store"),
        ("runyard@127.0.0.1:{port}/postgres?passfile=absent", "passfile"),
        ("runyard:%sesame@127.0.0.1:{port}/postgres", "%25"),
        ("runyard:a@sesame@127.0.0.1:{port}/postgres", "%40"),
        ("runyard:sesame/a@127.0.0.1:{port}/postgres", "%2F"),
    ],
)
def test_a_wrong_url_gets_its_fix_and_is_not_quoted(tmp_path, server, url, fix):
    url = url.format(port=server.port, password=server.password, closed=free_port())
    with pytest.raises(StoreError, match=fix) as raised:
        Database.open(tmp_path, f"postgresql://{url}")
    assert "sesame" not in str(raised.value)
    assert server.password not in str(raised.value)


def test_a_missing_driver_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, postgresql.__name__)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StoreError, match=r"'\.\[postgresql\]'"):
        Database.open(tmp_path, "postgresql://127.0.0.1:9/none")


def test_a_controller_whose_clock_is_ahead_does_not_find_the_lease_expired(tmp_path, server, monkeypatch):
    with closing(Database.open(tmp_path, server.new_store())) as database:
        journal, true_time = SqlJournal(database), time.time
        journal.lead("a", time.time(), time.time() + 600)
        monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
        assert journal.lead("b", time.time(), time.time() + 600) is None


def test_a_leader_that_is_frozen_in_a_write_holds_up_no_other_and_writes_nothing(tmp_path, server):
    """Both ways of being frozen at once: between statements, and midway through a batch of them."""
    url, lock = server.new_store(), "SELECT * FROM fleet FOR SHARE"
    with closing(Database.open(tmp_path, url)) as database:
        journal = SqlJournal(database)
        epoch = journal.lead("a", 0, 0).epoch
        in_batch = psycopg.connect(url, application_name="runyard writer")
        in_batch.pgconn.enter_pipeline_mode()
        in_batch.pgconn.send_query_params(lock.encode(), None)
        in_batch.pgconn.send_flush_request()
        in_batch.pgconn.flush()
        in_batch.pgconn.get_result()

        def succeeded(successor):
            Controllers(database).attend(Presence("b", "b", "b", "", ()), time.time())
            return successor.done()

        def freeze():
            with database.writing_aside() as connection, ThreadPoolExecutor() as threads:
                connection.exec_driver_sql(lock)
                successor = threads.submit(journal.lead, "b", 1, 2)
                until(lambda: succeeded(successor), "the lock to be freed")
                assert successor.result().epoch > epoch

        with closing(in_batch), pytest.raises(Unwritable):
            freeze()
        with pytest.raises(LeaseLost):
            journal.write(epoch, Changes(timers={"t": 1}))


def fill(database):
    """A row in every table, so that a new one is covered too."""

    def odd(column):
        for kind, value in ((NameSet, frozenset("é\0")), (Boolean, True), (LargeBinary, b"\0\xff")):
            if isinstance(column.type, kind):
                return value
        return {int: 7, float: 1e9 + 1 / 3, str: "é'\\ 😀"}[
            getattr(column.type, "impl", column.type).python_type
        ]

    with database.writing() as connection:
        for table in metadata.sorted_tables:
            if table.name != "fleet":
                connection.execute(table.insert().values({column.name: odd(column) for column in table.c}))


def contents(folder, url=None):
    with closing(Database.existing(folder, url)) as database, database.reading() as connection:
        return {table.name: set(connection.execute(select(table))) for table in metadata.sorted_tables}


def test_a_copy_its_backup_and_a_restore_all_have_every_row(settings, server, tmp_path):
    folder, url = settings.state_dir, settings.store_url
    with closing(Database.open(folder)) as database:
        fill(database)
    with pytest.raises(StoreError, match="store copy"):
        open_store(settings)

    assert set(copy_to_postgresql(settings, None).values()) == {1}
    assert contents(folder, url) == contents(folder)
    with pytest.raises(StoreError, match="not empty"):
        copy_to_postgresql(settings, None)

    back_up(settings, backup := tmp_path / "backup.db")
    assert backup.stat().st_mode & 0o777 == 0o600
    with pytest.raises(StoreError, match="exists"):
        back_up(settings, backup)
    restored = replace(settings, store_url=server.new_database())
    copy_to_postgresql(restored, backup)
    assert contents(folder, restored.store_url) == contents(folder)
    with closing(open_store(restored)) as database, database.writing() as connection:
        row = connection.execute(select(events)).one()._asdict()
        del row["seq"]
        assert connection.scalar(events.insert().values(row).returning(events.c.seq)) == 8


def test_a_copy_that_differs_leaves_nothing(settings, monkeypatch):
    with closing(Database.open(settings.state_dir)) as database:
        fill(database)
    digests = iter(range(10**6))
    monkeypatch.setattr(copying, "_digest", lambda _: next(digests))
    with pytest.raises(StoreError, match="differs"):
        copy_to_postgresql(settings, None)
    with pytest.raises(NoStore):
        Database.existing(settings.state_dir, settings.store_url)
