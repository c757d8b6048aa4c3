"""The controller's other machines: inviting them, letting them in, and removing them."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable, Container
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import structlog

from runyard.admission import HOST
from runyard.app.failover.peers import identity
from runyard.app.failover.relay import Relay
from runyard.app.sockets import advertised, listen_on
from runyard.config.locate import default_config_file
from runyard.config.settings import Settings
from runyard.controller.loop import RETRY_S, Controller
from runyard.core.commands import RemoveHost, Reply
from runyard.core.journal import Unwritable
from runyard.insight.wording import Explanation, explain_problem
from runyard.store.database import Database, StoreError
from runyard.store.members import Members, Pass
from runyard.wire.hub import Hub
from runyard.wire.invitation import SECRET_BYTES, Endpoint, Invitation, spell
from runyard.wire.messages import Ground, Hello, NotLeading, Welcome

T = TypeVar("T")
log = structlog.get_logger()

INVITE_LASTS_S = 3600

_GROUNDS = {
    Pass.USED: Ground.USED,
    Pass.REVOKED: Ground.REVOKED,
    Pass.EXPIRED: Ground.EXPIRED,
    Pass.UNKNOWN: Ground.UNKNOWN,
}

Link = Literal["local", "connected", "silent", "invited", "invite-expired"]


class Declined(Exception):
    """The message names the cause and the fix."""


@dataclass(frozen=True, slots=True)
class Invite:
    host: str
    join: str
    addresses: list[str]
    lasts_s: int


@dataclass(frozen=True, slots=True)
class HostEntry:
    name: str
    link: Link
    address: str
    slots: int | None  # None until it has reported
    used: int
    blocked: Explanation | None


class Hosts:
    """The store is used on one thread alone, so a join and a removal cannot overtake each other."""

    def __init__(
        self,
        settings: Settings,
        controller: Controller,
        database: Database,
        writer: Executor,
        relay: Relay,
        followers_hosts: Container[str],
    ) -> None:
        self.settings = settings
        self.addresses: tuple[Endpoint, ...] = ()
        self._controller = controller
        self._members = Members(database)
        self._writer = writer
        self._relay = relay
        self._followers_hosts = followers_hosts
        self._hub = None
        self._welcome = Welcome()
        self._enrolled: set[str] = set()
        self._at_the_door: deque[tuple[Hello, Future[Pass]]] = deque()
        relay.offer(self._entries, self._removal)
        if listen := settings.agents.listen:
            context, self._pin = identity(settings.state_dir, database)
            self._listener = listen_on(listen, "agents.listen")
            self.addresses = advertised(self._listener, listen, settings.agents.address)
            self._hub = Hub(context, self._admit, controller)

    async def run(self) -> None:
        if self._hub:
            await self._hub.run(self._listener)

    async def keep_roll(self) -> None:
        """While this controller leads. Another may remove hosts afterwards."""
        try:
            while self._hub:
                with suppress(Declined):
                    for name in sorted((await self._store(self._members.roll)).joined):
                        self._enrol(name)
                    await asyncio.Future()
                await asyncio.sleep(RETRY_S)
        finally:
            while self._enrolled:
                self._controller.strike_off(self._enrolled.pop())

    def tell_agents(self, welcome: Welcome) -> None:
        self._welcome = welcome
        if self._hub:
            self._hub.tell_all(welcome)

    def close(self) -> None:
        if self._hub:
            self._listener.close()

    def hang_up(self) -> None:
        """Their agents keep trying."""
        if self._hub:
            for name in self._hub.peers:
                self._hub.dismiss(name, None)

    async def invite(self, name: str) -> Invite:
        agents = self.settings.agents
        if agents.listen is None:
            raise Declined(
                f"No agent can connect yet. Add this to {self.settings.file or default_config_file()} "
                'and restart runyard:\n\n[agents]\nlisten = "0.0.0.0:7879"'
            )
        if self._is_own(name):
            raise Declined(f"{name} is the controller's own host. Give the other machine another name.")
        own = advertised(self._listener, agents.listen, agents.address)
        addresses = tuple(dict.fromkeys((*own, *self._welcome.addresses)))
        invitation = Invitation(name, addresses, self._pin, secrets.token_bytes(SECRET_BYTES))
        expires_at = time.time() + INVITE_LASTS_S
        await self._store(lambda: self._members.invite(name, invitation.secret.hex(), expires_at))
        log.info("host invited", host=name)
        return Invite(name, invitation.text, [*map(spell, addresses)], INVITE_LASTS_S)

    async def remove(self, name: str, force: bool) -> Reply:
        return await self._relay.ask(self._removal, (name, force), changes=True)

    async def entries(self) -> list[HostEntry]:
        """In tier order, and then those that have not reported since the start."""
        return await self._relay.ask(self._entries, None)

    async def _removal(self, asked: tuple[str, bool]) -> Reply:
        try:
            return await self._remove(*asked)
        except Declined as error:
            return Reply(False, (str(error),))

    async def _remove(self, name: str, force: bool) -> Reply:
        if self._is_own(name):
            raise Declined(f"{name} is the controller's own host. Drain it, or set host.slots to 0.")
        if name not in [entry.name for entry in await self.entries()]:
            raise Declined(f"No host is named {name}. See `runyard host list`.")
        reply = await self._forget(name, force)
        if not reply.ok:
            return reply
        await self._store(lambda: self._members.revoke(name))
        self._controller.strike_off(name)
        if self._hub:
            self._hub.dismiss(name, Ground.REVOKED)
        await self._forget(name, force=True)  # a report may have brought it back meanwhile
        log.info("host revoked", host=name)
        return Reply(True, (*reply.lines, f"{name} can connect again only with a new invite."))

    async def _entries(self, _: None) -> list[HostEntry]:
        roll = await self._store(self._members.roll)
        known = {host.name: host for host in self._controller.fleet.tiers}
        peers = self._hub.peers if self._hub else {}
        now = time.time()

        def link(name: str) -> Link:
            if self._is_own(name):
                return "local"
            if name in peers:
                return "connected"
            if name in roll.joined or name not in roll.invited_until:
                return "silent"
            return "invited" if now < roll.invited_until[name] else "invite-expired"

        def entry(name: str) -> HostEntry:
            host = known.get(name)
            slots = host.spec.slots if host and host.report else None
            blocked = explain_problem(host.blocker) if host and host.blocker else None
            return HostEntry(
                name, link(name), peers.get(name, ""), slots, host.used[HOST] if host else 0, blocked
            )

        return [*map(entry, (*known, *sorted({*roll.joined, *roll.invited_until} - known.keys())))]

    async def _forget(self, name: str, force: bool) -> Reply:
        was_known = name in self._controller.fleet.hosts
        reply = await self._controller.command(RemoveHost(name, force))
        return reply if was_known or name in self._controller.fleet.hosts else Reply(True, ())

    def _enrol(self, name: str) -> None:
        self._enrolled.add(name)
        self._controller.enrol(name)

    def _is_own(self, name: str) -> bool:
        host = self.settings.host
        return (host.in_process and name == host.spec.name) or name in self._followers_hosts

    async def _admit(self, hello: Hello) -> Ground | None:
        host = hello.host
        if not self._controller.is_working:
            raise NotLeading
        verdict = Future[Pass]()
        self._at_the_door.append((hello, verdict))
        self._writer.submit(self._judge_all)
        try:
            found = await asyncio.wrap_future(verdict)
        except (Unwritable, StoreError) as error:
            log.warning("agent must wait", host=host, evidence=str(error))
            raise ConnectionError from error
        if found is Pass.JOINED and self._hub:
            log.info("host joined", host=host)
            self._hub.dismiss(host, Ground.REVOKED)
            self._enrol(host)
        return _GROUNDS.get(found) or (Ground.WRONG_NAME if self._is_own(host) else None)

    def _judge_all(self) -> None:
        """After a takeover a whole fleet comes back at once, and one read serves all who wait."""
        crowd = [self._at_the_door.popleft() for _ in range(len(self._at_the_door))]
        members: Container[tuple[str, str]] = ()
        if len(crowd) > 1:
            with suppress(Exception):  # each then meets it for itself
                members = self._members.recognised([(hello.host, hello.credential) for hello, _ in crowd])
        # Members first, since a join ends its host's earlier credential.
        for hello, verdict in sorted(
            crowd, key=lambda each: (each[0].host, each[0].credential) not in members
        ):
            if verdict.set_running_or_notify_cancel():
                try:
                    verdict.set_result(self._judge(hello, (hello.host, hello.credential) in members))
                except Exception as error:
                    verdict.set_exception(error)

    def _judge(self, hello: Hello, is_member: bool) -> Pass:
        found = Pass.MEMBER
        if not is_member:
            found = self._members.admit(hello.host, hello.invite, hello.credential, time.time())
        if found is Pass.MEMBER and not self._controller.may_command(hello.epoch):
            raise NotLeading
        return found

    async def _store(self, use: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._writer.submit(use))
        except (Unwritable, StoreError) as error:
            raise Declined(str(error)) from error
