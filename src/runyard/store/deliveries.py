"""Recent webhooks. The journal holds no job, so these are kept a while for whoever leads next."""

import time
from collections.abc import Sequence

from sqlalchemy import exists, func, or_, select

from runyard.store.bulk import insert_rows
from runyard.store.database import Database
from runyard.store.tables import deliveries

KEPT_S = 300.0  # a job queued so long ago may be over, and polling finds one that is not
DEAF_AFTER_S = 30.0  # longer than a takeover or a restart
MOST_KEPT = 20_000  # of those that a leader has had
MOST_TAKINGS = 3  # one that makes a leader fail must not do so again and again
TAKEN_AT_ONCE = 2000

_SEQ = deliveries.c.seq


class Deliveries:
    """Each method raises `Unwritable`. An epoch is that of the last leader to have had a delivery, or 0."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, bodies: Sequence[tuple[bytes, int]]) -> None:
        """Each with its epoch."""
        with self._database.writing_aside() as connection:
            at = connection.scalar(select(self._database.backend.time(time.time())))
            rows = [{"at": at, "body": body, "epoch": epoch, "takings": 0} for body, epoch in bodies]
            insert_rows(connection, deliveries, rows)

    def drop_if_interrupted(self, epoch: int) -> None:
        """GitHub sends nothing twice. So after a time with no leader, a job that these queue may be over."""
        recent = deliveries.c.at > self._database.backend.time(time.time() - DEAF_AFTER_S)
        with self._database.writing_aside() as connection:
            if not connection.scalar(
                select(exists().where(deliveries.c.epoch.between(1, epoch - 1), recent))
            ):
                connection.execute(deliveries.delete().where(~recent))

    def take(self, epoch: int) -> list[bytes]:
        """Some that this epoch has not had. The last batch comes first, so a job's end precedes its start."""
        fresh = deliveries.c.at > self._database.backend.time(time.time() - KEPT_S)
        new = select(_SEQ).where(deliveries.c.epoch < epoch, deliveries.c.takings < MOST_TAKINGS, fresh)
        taking = (
            deliveries.update()
            .where(
                _SEQ.in_(new.order_by((_SEQ + 0).desc()).limit(TAKEN_AT_ONCE))
            )  # + 0: by the epoch's index
            .values(epoch=epoch, takings=deliveries.c.takings + 1)
            .returning(_SEQ, deliveries.c.body)
        )
        with self._database.writing_aside() as connection:
            return [body for _, body in sorted(map(tuple, connection.execute(taking).all()))]

    def prune(self) -> bool:
        """Whether any are left."""
        stale = deliveries.c.at <= self._database.backend.time(time.time() - KEPT_S)
        last_surplus = select(func.max(_SEQ) - MOST_KEPT).scalar_subquery()
        surplus = (deliveries.c.epoch > 0) & (last_surplus >= _SEQ)
        with self._database.writing_aside() as connection:
            connection.execute(deliveries.delete().where(or_(stale, surplus)))
            return connection.scalar(select(_SEQ).limit(1)) is not None
