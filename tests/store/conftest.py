from contextlib import closing, contextmanager

import pytest

from runyard.store.database import Database
from tests.support.postgres import shared_postgres

sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = shared_postgres(request).new_store() if request.param == "postgresql" else None
    with closing(Database.open(tmp_path, url)) as database:
        yield database


@pytest.fixture
def full_disk(database):
    """Within `with full_disk():` the file cannot grow, and SQLite fails as it does on a full disk."""

    def limit(pages):
        with database.writing() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}").all()

    @contextmanager
    def full():
        limit(1)
        yield
        limit(2**30)

    return full
