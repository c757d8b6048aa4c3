"""A real PostgreSQL server on loopback, in a scratch folder.

with Postgres(program("initdb")) as server:
    url = server.new_database()
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

import psycopg
import pytest

from runyard.store.database import Database
from tests.support.agents import free_port
from tests.support.waiting import until

_USER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}  # it will not run as root
_SHARED = pytest.StashKey()


class Postgres(ExitStack):
    """Its databases belong to a role with no rights but that."""

    def __init__(self, initdb, durable=False):
        super().__init__()
        self.port, self.password = free_port(), secrets.token_hex()
        self._programs, self._durable = Path(initdb).resolve().parent, durable
        self._numbers, self._template = count(), None
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="runyard-postgres-")))
        (self._folder / "password").write_text(self.password)
        if _USER:
            shutil.chown(self._folder, "nobody")
        options = ["-U", "admin", "--pwfile=password", "--auth=password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([initdb, *options, "data"], cwd=self._folder, capture_output=True, check=True, **_USER)
        self.start()
        self.callback(self.crash)
        self.admin(f"CREATE ROLE runyard LOGIN PASSWORD '{self.password}'")

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings |= {"fsync": self._durable, "shared_buffers": "128MB" if self._durable else "16MB"}
        command = [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        self.process = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL, **_USER)
        until(self._answers, "PostgreSQL to start", 60)

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def url(self, name, user="runyard"):
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{name}"

    def admin(self, statement):
        sql(self.url("postgres", "admin"), statement)

    def new_database(self, template="template0"):
        name = f"fleet{next(self._numbers)}"
        self.admin(f"CREATE DATABASE {name} OWNER runyard TEMPLATE {template} STRATEGY file_copy")
        return self.url(name)

    def new_store(self):
        """Migrated, and quicker than that."""
        if self._template is None:
            with closing(Database.open(self._folder, url := self.new_database())):
                self._template = url.rpartition("/")[2]
        return self.new_database(self._template)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL has exited"
        with suppress(psycopg.OperationalError):
            return sql(self.url("postgres", "admin"), "SELECT 1")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def shared_postgres(request):
    """One for all tests that leave it running."""
    config = request.config
    if _SHARED not in config.stash:
        config.stash[_SHARED] = Postgres(request.getfixturevalue("program")("initdb"))
        config.add_cleanup(config.stash[_SHARED].close)
    return config.stash[_SHARED]
