import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select

from runyard.store import migrations
from runyard.store.database import Database, StoreError
from runyard.store.tables import REVISIONS, metadata, timers

OPEN = """
import pathlib, resource, sys
from runyard.store.database import Database, StoreError
if sys.argv[2:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    Database.open(pathlib.Path(sys.argv[1])).close()
except StoreError as error:
    print(error)
else:
    print(*sys.modules)
"""


def open_in_a_process(*arguments):
    return subprocess.check_output([sys.executable, "-B", "-c", OPEN, *arguments], text=True)


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "runyard.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_make_the_tables_as_they_are_defined(database):
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert [script.revision for script in ScriptDirectory(*migrations.__path__).walk_revisions()] == [
        *reversed(REVISIONS)
    ]


def test_a_migration_that_fails_midway_leaves_nothing(tmp_path):
    sql(tmp_path, "CREATE TABLE events (foreign_data)")
    with pytest.raises(StoreError):
        Database.open(tmp_path)
    assert sql(tmp_path, "SELECT name FROM sqlite_master") == [("events",)]


def test_a_current_store_opens_without_alembic(tmp_path):
    Database.open(tmp_path).close()
    modules = open_in_a_process(tmp_path).split()
    assert "sqlalchemy" in modules
    assert "alembic" not in modules


@pytest.mark.parametrize("restored", [False, True])
def test_the_files_are_private(tmp_path, restored):
    folder = tmp_path / "odd ?#%20 name"
    if restored:
        Database.open(folder).close()
        (folder / "runyard.db").chmod(0o644)
    with closing(Database.open(folder)):
        modes = {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()}
    assert modes == dict.fromkeys(("runyard.db", "runyard.db-wal", "runyard.db-shm"), 0o600)


@pytest.mark.parametrize("keep_bytes", [0, 5000])
def test_a_corrupt_file_is_refused_and_left_as_it_is(tmp_path, keep_bytes):
    Database.open(tmp_path).close()
    file = tmp_path / "runyard.db"
    content = file.read_bytes()[:keep_bytes] + b"rubbish" * 100
    file.write_bytes(content)
    with pytest.raises(StoreError, match="damaged"):
        Database.open(tmp_path)
    assert file.read_bytes() == content


@pytest.mark.parametrize("opening", [Database.open, Database.existing])
def test_a_file_from_a_newer_runyard_is_refused(tmp_path, opening):
    Database.open(tmp_path).close()
    sql(tmp_path, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"9999.*newer"):
        opening(tmp_path)


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="state_dir"):
        Database.open(tmp_path / "file/state")


def test_a_first_start_without_room_says_so_and_the_next_one_works(tmp_path):
    assert "disk is full" in open_in_a_process(tmp_path, "40000")
    Database.open(tmp_path).close()
    assert sql(tmp_path, "SELECT count(*) FROM fleet") == [(1,)]


def test_a_read_neither_waits_for_a_write_nor_sees_it_early(database):
    def read():
        with database.reading() as connection:
            return connection.scalars(select(timers.c.name)).all()

    with ThreadPoolExecutor() as threads:
        with database.writing() as connection:
            connection.execute(timers.insert().values(name="t", at=1))
            assert threads.submit(read).result(timeout=30) == []
        assert threads.submit(read).result(timeout=30) == ["t"]
