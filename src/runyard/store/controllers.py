"""The controllers that share a store, and the secrets that they must all have."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import StrEnum

from sqlalchemy import Connection, select

from runyard.store.database import Database
from runyard.store.tables import controllers, fleet, shared_secrets

FORGOTTEN_AFTER_S = 7 * 86_400
MOST_LISTED = 8


@dataclass(frozen=True, slots=True)
class Presence:
    id: str  # stays with its state folder
    holder: str  # its process, as the lease names it
    name: str
    own_host: str  # empty if it runs no jobs itself
    addresses: tuple[tuple[str, int], ...]  # where agents reach it


@dataclass(frozen=True, slots=True)
class Sighting:
    who: Presence
    silent_s: float
    leads: bool


class Controllers:
    """Writes raise `Unwritable`, and reads `StoreError`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._time = database.backend.time

    def attend(self, who: Presence, seen_at: float) -> None:
        row = asdict(who) | {"addresses": json.dumps(who.addresses), "seen_at": self._time(seen_at)}
        with self._database.writing_aside() as connection:
            self._database.backend.evict_frozen(connection)
            if not connection.execute(controllers.update().filter_by(id=who.id).values(row)).rowcount:
                forgotten = controllers.c.seen_at < self._time(seen_at - FORGOTTEN_AFTER_S)
                connection.execute(controllers.delete().where(forgotten))
                connection.execute(controllers.insert().values(row))

    def sightings(self) -> list[Sighting]:
        """Of the most recently seen, in the order of their names."""
        now = self._time(time.time())
        leader = select(fleet.c.holder).where(fleet.c.held_until > now).scalar_subquery()
        query = select(controllers, now - controllers.c.seen_at, controllers.c.holder == leader)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(controllers.c.seen_at.desc()).limit(MOST_LISTED)).all()
        found = []
        for row in sorted(rows, key=lambda row: (row.name, row.id)):
            addresses = tuple((host, port) for host, port in json.loads(row.addresses))
            who = Presence(row.id, row.holder, row.name, row.own_host, addresses)
            found.append(Sighting(who, row[-2], bool(row[-1])))
        return found


class Shared(StrEnum):
    IDENTITY = "identity"  # what agents know the controllers by
    API_TOKEN = "api-token"


def shared_secret(database: Database, name: Shared, make: Callable[[], str]) -> str:
    """The first controller to ask makes it. Raises `Unwritable`."""
    with database.writing() as connection:
        return settle_secret(connection, name, make)


def settle_secret(connection: Connection, name: Shared, make: Callable[[], str]) -> str:
    if (secret := stored_secret(connection, name)) is None:
        connection.execute(shared_secrets.insert().values(name=name, secret=(secret := make())))
    return secret


def stored_secret(connection: Connection, name: Shared) -> str | None:
    secret: str | None = connection.scalar(select(shared_secrets.c.secret).filter_by(name=name))
    return secret
