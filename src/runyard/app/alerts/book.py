"""The book of alerts in the store. Reads raise `StoreError`, and writes `Unwritable`."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import Select, bindparam, select

from runyard.insight.alerts.life import Alert, Stage
from runyard.store.database import Database
from runyard.store.tables import alerts as table


class SqlAlertBook:
    def __init__(self, database: Database) -> None:
        self._database = database

    def current(self) -> list[Alert]:
        return self._read(select(table.c.body).where(table.c.is_current).order_by(table.c.seq))

    def closed(self, limit: int) -> list[Alert]:
        closed = select(table.c.body).where(table.c.closed_at.is_not(None))
        return self._read(closed.order_by(table.c.closed_at.desc()).limit(limit))

    def save(self, alerts: Sequence[Alert]) -> None:
        rows = [
            {
                "id": each.id,
                "closed_at": each.closed_at,
                "is_current": each.is_current,
                "body": each.to_json(),
            }
            for each in alerts
            if each.stage is not Stage.DROPPED
        ]
        by_id = table.delete().where(table.c.id == bindparam("old"))
        with self._database.writing() as connection:
            connection.execute(by_id, [{"old": each.id} for each in alerts])
            if rows:
                connection.execute(table.insert(), rows)

    def _read(self, query: Select[str]) -> list[Alert]:
        found = []
        with self._database.reading() as connection:
            for body in connection.scalars(query):
                with suppress(ValueError, TypeError):  # a newer runyard, which led for a while, wrote it
                    found.append(Alert.from_json(body))
        return found
