"""What may use the API besides the file `token`. Secrets are long and random, and only hashes are kept."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, or_, select

from runyard.store.database import Database
from runyard.store.tables import api_keys


class KeyKind(StrEnum):
    LINK = "link"  # traded once for an OPERATOR
    OPERATOR = "operator"  # a browser that used a link
    TOKEN = "token"  # read-only
    VIEWER = "viewer"  # a browser that gave a TOKEN, whose name it carries


@dataclass(frozen=True, slots=True)
class Token:
    name: str
    created_at: float


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keys:
    """Writes raise `Unwritable`, and reads `StoreError`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, secret: str, kind: KeyKind, now: float, lasts_s: float, name: str = "") -> None:
        with self._database.writing() as connection:
            connection.execute(api_keys.delete().where(api_keys.c.expires_at <= now))
            row = {"secret_hash": digest(secret), "kind": kind, "name": name, "created_at": now}
            connection.execute(api_keys.insert().values(**row, expires_at=now + lasts_s))

    def name_of(self, secret: str, kind: KeyKind, now: float) -> str | None:
        """None unless it is a live key of that kind."""
        with self._database.reading() as connection:
            name: str | None = connection.scalar(select(api_keys.c.name).where(_is(secret, kind, now)))
        return name

    def spend(self, secret: str, kind: KeyKind, now: float) -> bool:
        """True for one caller alone. A wrong secret writes nothing, so guessing cannot hold up the writer."""
        if self.name_of(secret, kind, now) is None:
            return False
        with self._database.writing() as connection:
            return bool(connection.execute(api_keys.delete().where(_is(secret, kind, now))).rowcount)

    def add_token(self, secret: str, name: str, now: float) -> bool:
        """False if the name is taken."""
        with self._database.writing() as connection:
            if connection.execute(select(api_keys).filter_by(kind=KeyKind.TOKEN, name=name)).first():
                return False
            row = {"secret_hash": digest(secret), "kind": KeyKind.TOKEN, "name": name, "created_at": now}
            connection.execute(api_keys.insert().values(row))
        return True

    def tokens(self) -> list[Token]:
        query = select(api_keys).filter_by(kind=KeyKind.TOKEN).order_by(api_keys.c.name)
        with self._database.reading() as connection:
            return [Token(row.name, row.created_at) for row in connection.execute(query)]

    def revoke_token(self, name: str) -> bool:
        """With the logins that were made with it. False if there is none."""
        of_token = api_keys.c.kind.in_((KeyKind.TOKEN, KeyKind.VIEWER)) & (api_keys.c.name == name)
        with self._database.writing() as connection:
            return bool(connection.execute(api_keys.delete().where(of_token)).rowcount)

    def end_logins(self) -> int:
        with self._database.writing() as connection:
            return connection.execute(api_keys.delete().where(api_keys.c.kind != KeyKind.TOKEN)).rowcount


def _is(secret: str, kind: KeyKind, now: float) -> ColumnElement[bool]:
    live = or_(api_keys.c.expires_at.is_(None), api_keys.c.expires_at > now)
    return (api_keys.c.secret_hash == digest(secret)) & (api_keys.c.kind == kind) & live
