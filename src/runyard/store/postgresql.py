"""PostgreSQL, which several controllers share. So none of them may hold a lock for long, frozen or not."""

import re
import time
from functools import partial
from itertools import cycle
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import ColumnElement, Connection, Double, Engine, create_engine, event, literal_column, text

from runyard.store.errors import StoreError

FROZEN_AFTER_S = 4  # less than a lease, so that a frozen leader's locks are gone before its lease is

_TURN = text(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'runyard')})")
_NOW = literal_column("CAST(extract(epoch FROM clock_timestamp()) AS double precision)", Double)
# Unless the URL says otherwise. Without them, a server that has vanished holds a thread for many minutes.
_PATIENCE = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}
_WRITER = (
    "SET application_name = 'runyard writer'; SET lock_timeout = '10s'; SET statement_timeout = '60s'; "
    f"SET idle_in_transaction_session_timeout = '{FROZEN_AFTER_S}s'; "
    "SET default_transaction_isolation = 'read committed'"
)
_READER = (
    "SET application_name = 'runyard reader'; SET idle_in_transaction_session_timeout = '10min'; "
    "SET default_transaction_isolation = 'repeatable read'; SET default_transaction_read_only = on"
)
_LENGTHY = (
    "SET LOCAL application_name = 'runyard migration'; SET LOCAL lock_timeout = 0; "
    "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '2min'"
)
# No timeout of the server's runs while it waits for the rest of a batch, or to send a long answer.
_EVICT = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
    "AND usename = current_user AND application_name = 'runyard writer' AND xact_start IS NOT NULL "
    f"AND wait_event_type = 'Client' AND state_change < now() - interval '{FROZEN_AFTER_S} s'"
)
_BAD_URL = (
    "store.url is not a PostgreSQL address. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with %40 for @, %2F for / and %25 for % in the password, and only libpq's options after a question mark."
)
_ATTEMPT = re.compile(r"^- host: .*?: (connection .*)", re.MULTILINE)  # listed when there were several
_FIXES = {  # the first that fits
    "no password supplied": "Give store.url a passfile, by its full path, of mode 0600, with a line for it.",
    "host name": "Name the server in store.url as DNS and its certificate do.",
    "certificate": "Set sslrootcert in store.url to the full path of the server's CA certificate.",
    "too many clients": "Raise the server's max_connections.",
    "password": "Check the user and the password in store.url.",
    "pg_hba.conf": "Let this machine and user in, in the server's pg_hba.conf.",
    "already exists": "Give runyard a database of its own.",
    "does not exist": "Create it, or correct store.url.",
    "permission denied": "Make that user the owner of the database.",
    "read-only": "Check that the primary server is up, and that store.url names it.",
    "No space": "Free some space on the server.",
}


class Postgresql:
    """The URL is a secret, and no message quotes it."""

    is_shared = True

    def __init__(self, url: str) -> None:
        options = _options(url)
        self.name = f"PostgreSQL at {_servers(options)}/{options.get('dbname', '')}"
        self.writers = _engine(options, _WRITER)
        self.readers = _engine(options, _READER)
        event.listen(self.writers, "do_executemany", _copy_in)

    def prepare(self) -> None:
        """Its owner has made the database."""

    def check_readable(self) -> None:
        """Only connecting can tell."""

    def take_turn(self, connection: Connection, lengthy: bool) -> None:
        if lengthy:
            connection.exec_driver_sql(_LENGTHY)
        connection.execute(_TURN)

    def evict_frozen(self, connection: Connection) -> None:
        connection.execute(_EVICT)

    def time(self, at: float) -> ColumnElement[float]:
        return _NOW + (at - time.time())

    def explain(self, error: BaseException | None) -> str:
        lines = _ATTEMPT.findall(str(error)) or [str(error).partition("\n")[0]]
        said = "; ".join(
            " ".join(line.split()).removeprefix("connection failed: ").rstrip(".") for line in lines
        )
        fixes = (fix for sign, fix in _FIXES.items() if sign in said)
        return f"Cannot use {self.name}: {said}. {next(fixes, 'Check store.url, and that the server is up.')}"


def _options(url: str) -> dict[str, Any]:
    try:
        options: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        raise StoreError(_BAD_URL) from None
    # A password that is not escaped spills into these, which errors quote.
    host, port, name = (options.get(key, "") for key in ("host", "port", "dbname"))
    if "@" in host + name or not re.fullmatch(r"[\d,]*", port):
        raise StoreError(_BAD_URL)
    return _PATIENCE | options | {"client_encoding": "utf8"}


def _servers(options: dict[str, Any]) -> str:
    hosts, ports = (options.get(key, "").split(",") for key in ("host", "port"))
    return ",".join(":".join(filter(None, pair)) for pair in zip(hosts, cycle(ports))) or "this machine"


def _engine(options: dict[str, Any], settings: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://",
        creator=partial(_connect, options, settings),
        pool_size=4,
        max_overflow=12,
        pool_pre_ping=True,
        hide_parameters=True,
        use_native_hstore=False,
    )


def _copy_in(cursor: psycopg.Cursor[Any], statement: str, rows: list[tuple[Any, ...]], _: object) -> bool:
    """SQLAlchemy has no COPY. Done here, it fails as any other statement does."""
    if not statement.startswith("COPY "):
        return False
    with cursor.copy(statement.encode()) as copy:
        for row in rows:
            copy.write_row(row)
    return True


def _connect(options: dict[str, Any], settings: str) -> psycopg.Connection[Any]:
    connection = psycopg.connect(**options)
    connection.execute(settings.encode())
    connection.commit()
    return connection
