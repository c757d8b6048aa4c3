"""A controller among those that share its store."""

import asyncio
import secrets
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from ssl import SSLContext

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.core.journal import Unwritable
from runyard.insight.state import ControllerView
from runyard.store.controllers import Controllers, Presence, Shared, Sighting, shared_secret, stored_secret
from runyard.store.database import Database, StoreError
from runyard.wire.invitation import Endpoint
from runyard.wire.messages import Welcome

SHARED_LEASE_S = 6.0  # with the wait for the next try, another leads well within 10 s
ATTEND_EVERY_S = 1.0
GONE_AFTER_S = 10.0
ID_FILE = "controller-id"


class Peers:
    def __init__(self, settings: Settings, database: Database, port: int) -> None:
        """`port` is the API's. Raises `CannotStart`."""
        host, name = settings.host, f"{socket.gethostname()}:{port}"
        self.own = Presence(
            state_dir.lasting_secret(settings.state_dir / ID_FILE),
            f"{name} {secrets.token_hex(8)}",
            name,
            host.spec.name if host.in_process and host.spec.slots else "",
            (),
        )
        self._controllers = Controllers(database)
        self.seen: list[Sighting] = self._controllers.sightings()
        for other in self.others():
            if self.own.own_host and other.own_host == self.own.own_host:
                raise CannotStart(
                    f"The controller {other.name} also runs jobs as the host {other.own_host}. "
                    "Give this one another host.name, or set host.in_process = false."
                )
        self._attended_at = 0.0

    @property
    def is_in_touch(self) -> bool:
        """With the store. One that hangs gives no error."""
        return time.monotonic() < self._attended_at + GONE_AFTER_S

    def arrive(self, addresses: tuple[Endpoint, ...]) -> None:
        self.own = replace(self.own, addresses=addresses)
        self._attend()

    def others(self) -> list[Presence]:
        """Those that run."""
        return [each.who for each in self.seen if each.who.id != self.own.id and each.silent_s < GONE_AFTER_S]

    def views(self) -> list[ControllerView]:
        return [
            ControllerView(
                each.who.name,
                "leader" if each.leads else "follower" if each.silent_s < GONE_AFTER_S else "gone",
            )
            for each in self.seen
            if self.is_in_touch
        ]

    def welcome(self) -> Welcome:
        addresses = dict.fromkeys(address for each in self.seen for address in each.who.addresses)
        return Welcome(tuple(addresses), SHARED_LEASE_S)

    async def run(self, tell: Callable[[Welcome], None]) -> None:
        while True:
            tell(self.welcome())
            await asyncio.sleep(ATTEND_EVERY_S)
            with suppress(Unwritable, StoreError):  # the controller says what ails the store
                await asyncio.to_thread(self._attend)

    def leave(self) -> None:
        """Agents keep its addresses, since it may be back."""
        with suppress(Unwritable):
            self._controllers.attend(self.own, time.time() - GONE_AFTER_S)

    def _attend(self) -> None:
        self._controllers.attend(self.own, time.time())
        self.seen, self._attended_at = self._controllers.sightings(), time.monotonic()


def api_token(folder: Path, database: Database) -> str:
    token = state_dir.api_token(folder)
    if database.backend.is_shared:
        token = shared_secret(database, Shared.API_TOKEN, token.strip)
        with state_dir.writing_in(folder):
            state_dir.write_private(folder / state_files.TOKEN, token)
    return token


def identity(folder: Path, database: Database) -> tuple[SSLContext, bytes]:
    """A shared store's outranks the folder's, which it leaves as it is. Raises `CannotStart`."""
    from runyard.wire.certificate import load_identity, new_identity  # 10 MB that only agents call for

    file = folder / state_files.IDENTITY
    try:
        if database.backend.is_shared:
            with tempfile.NamedTemporaryFile("w", dir=folder) as copy:  # ssl reads only files
                print(shared_secret(database, Shared.IDENTITY, new_identity), file=copy, flush=True)
                return load_identity(Path(copy.name))
        with database.reading() as connection:
            backed_up = stored_secret(connection, Shared.IDENTITY)
        state_dir.lasting_secret(file, lambda: backed_up or new_identity())
        return load_identity(file)
    except (OSError, ValueError) as error:
        raise CannotStart(
            f"{file} is damaged. Restore it from a backup, or delete it and invite each host again."
        ) from error
