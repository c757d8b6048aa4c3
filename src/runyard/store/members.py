"""Which machines may connect. Secrets are long and random, so a plain hash of one is safe to keep."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, select

from runyard.store.database import Database
from runyard.store.keys import digest
from runyard.store.tables import host_credentials as credentials
from runyard.store.tables import host_invites as invites


class Pass(StrEnum):
    """What an invite and a credential are worth. `OPEN`, `USED` and `REVOKED` are also an invite's states."""

    MEMBER = "member"
    JOINED = "joined"  # just now
    OPEN = "open"
    USED = "used"
    REVOKED = "revoked"
    EXPIRED = "expired"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Roll:
    joined: frozenset[str]
    invited_until: dict[str, float]  # with invites that have expired


class Members:
    def __init__(self, database: Database) -> None:
        self._database = database

    def invite(self, host: str, secret: str, expires_at: float) -> None:
        """In place of the host's unused invite. Its credential stays good until this one is used."""
        with self._database.writing() as connection:
            _revoke_invites(connection, host, Pass.OPEN)
            row = {"secret_hash": digest(secret), "host": host, "expires_at": expires_at}
            connection.execute(invites.insert().values(**row, state=Pass.OPEN))

    def recognised(self, claims: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
        """Of these hosts, each with a credential, the members."""
        query = select(credentials.c.host, credentials.c.secret_hash)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(credentials.c.host.in_([host for host, _ in claims])))
            known = {row.host: row.secret_hash for row in rows}
        return {(host, credential) for host, credential in claims if known.get(host) == digest(credential)}

    def admit(self, host: str, invite: str, credential: str, now: float) -> Pass:
        """Trades an open invite for the credential. Only that writes, so members get in on a full disk."""
        if self.recognised([(host, credential)]):
            return Pass.MEMBER
        this_invite = (invites.c.secret_hash == digest(invite)) & (invites.c.host == host)
        with self._database.reading() as connection:
            found = connection.execute(select(invites).where(this_invite)).first()
        if found is None or not credential:
            return Pass.UNKNOWN
        if found.state != Pass.OPEN:
            return Pass(found.state)
        if now >= found.expires_at:
            return Pass.EXPIRED
        with self._database.writing() as connection:
            still_open = invites.update().where(this_invite, invites.c.state == Pass.OPEN)
            if not connection.execute(still_open.values(state=Pass.USED)).rowcount:
                return Pass.USED
            earlier = invites.update().where(invites.c.host == host, ~this_invite)
            connection.execute(earlier.values(state=Pass.REVOKED))
            connection.execute(credentials.delete().filter_by(host=host))
            row = {"host": host, "secret_hash": digest(credential), "joined_at": now}
            connection.execute(credentials.insert().values(row))
        return Pass.JOINED

    def revoke(self, host: str) -> None:
        with self._database.writing() as connection:
            _revoke_invites(connection, host, Pass.OPEN, Pass.USED)
            connection.execute(credentials.delete().filter_by(host=host))

    def roll(self) -> Roll:
        with self._database.reading() as connection:
            unused = connection.execute(select(invites).filter_by(state=Pass.OPEN))
            invited_until = {row.host: row.expires_at for row in unused}
            return Roll(frozenset(connection.scalars(select(credentials.c.host))), invited_until)


def _revoke_invites(connection: Connection, host: str, *states: Pass) -> None:
    """The rows stay, so that a refusal can tell a revoked string from a wrong one."""
    chosen = invites.update().where(invites.c.host == host, invites.c.state.in_(states))
    connection.execute(chosen.values(state=Pass.REVOKED))
