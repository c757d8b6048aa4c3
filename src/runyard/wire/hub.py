"""The controller's end: accepts agents, and passes their reports up and their orders down."""

import asyncio
import math
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import structlog

from runyard.core.hosts import Desired, HostReport
from runyard.wire.channel import LINK_FAILURES, SILENCE_S, Channel
from runyard.wire.messages import (
    MAX_HELLO_BYTES,
    PROTOCOL,
    Ground,
    Hello,
    Message,
    NotLeading,
    Refusal,
    Refused,
    Standby,
    Unreadable,
    Welcome,
    refusal,
)
from runyard.wire.soundness import check_report

log = structlog.get_logger()

MOST_STRANGERS = 64  # connections that have not shown a credential
STRANGER_GRACE_S = 1.0  # after this, the oldest gives way to a new one
RETRY_ACCEPT_S = 0.02

Admit = Callable[[Hello], Awaitable[Ground | None]]  # None lets it in; `NotLeading` or any OSError: try again


class FleetPort(Protocol):
    @property
    def is_working(self) -> bool:
        """Nothing is sent to an agent unless it is."""

    def connect(self, host: str, send: Callable[[Desired], None]) -> None: ...

    def report(self, report: HostReport) -> None: ...

    def disconnect(self, host: str) -> None: ...


@dataclass(slots=True, eq=False)
class _Link:
    peer: str
    process: str
    task: asyncio.Task[None]
    channel: Channel
    last_word: Refusal | None = None


class Hub:
    def __init__(
        self, context: ssl.SSLContext, admit: Admit, fleet: FleetPort, silence_s: float = SILENCE_S
    ) -> None:
        self._context = context
        self._admit = admit
        self._fleet = fleet
        self._silence_s = silence_s
        self._welcome = Welcome()
        self._links: dict[str, _Link] = {}
        self._strangers: dict[asyncio.Task[None], float] = {}  # to `_waited_s` at their arrival
        # For room. By the clock, a long step of ours would count against handshakes that it held up.
        self._waited_s = 0.0
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def peers(self) -> dict[str, str]:
        """Each connected host's address."""
        return {host: link.peer for host, link in self._links.items()}

    def tell_all(self, welcome: Welcome) -> None:
        if welcome != self._welcome:
            self._welcome = welcome
            for link in self._links.values():
                link.channel.post(welcome)

    def dismiss(self, host: str, ground: Ground | None) -> None:
        """No report of it reaches the fleet after this. With no ground, its agent may come again."""
        if link := self._links.pop(host, None):
            link.last_word = refusal(ground, host) if ground else None
            link.task.cancel()
            self._fleet.disconnect(host)

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        try:
            while True:
                await self._make_room()
                try:
                    connection, address = await _accept(listener)
                except OSError:  # the peer gave up, or we are out of descriptors
                    await asyncio.sleep(RETRY_ACCEPT_S)
                    continue
                task = asyncio.create_task(self._attend(connection, address[0]))
                self._strangers[task] = self._waited_s
                self._tasks.add(task)
                task.add_done_callback(self._forget)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _make_room(self) -> None:
        """A crowd of real agents waits its turn, and idle connections cannot keep them out."""
        while len(self._strangers) >= MOST_STRANGERS:
            oldest, since = min(self._strangers.items(), key=lambda each: each[1])
            if self._waited_s > since + STRANGER_GRACE_S:
                del self._strangers[oldest]
                oldest.cancel()
            else:
                await asyncio.sleep(RETRY_ACCEPT_S)
                self._waited_s += RETRY_ACCEPT_S

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._strangers.pop(task, None)
        if not task.cancelled() and (error := task.exception()):
            log.error("an agent's link failed", exc_info=error)

    async def _attend(self, connection: socket.socket, peer: str) -> None:
        channel = None
        try:
            async with asyncio.timeout(self._silence_s):
                channel = await self._secure(connection)
                hello = await channel.receive(MAX_HELLO_BYTES)
            if isinstance(hello, Hello):
                await self._answer(channel, hello, peer)
        except LINK_FAILURES:
            return  # anyone can cause these, so they are not worth a line
        finally:
            if channel:
                channel.close()

    async def _secure(self, connection: socket.socket) -> Channel:
        loop = asyncio.get_running_loop()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, connection, ssl=self._context)
        return Channel(reader, asyncio.StreamWriter(transport, protocol, reader, loop), self._silence_s)

    async def _answer(self, channel: Channel, hello: Hello, peer: str) -> None:
        task = asyncio.current_task()
        assert task is not None
        if hello.protocol == PROTOCOL:
            # It now waits for us. Were it to give way, a slow store would never finish with any of a crowd.
            self._strangers[task] = math.inf
            try:
                ground = await self._admit(hello)
            except NotLeading:
                self._strangers[task] = self._waited_s
                await channel.part(Standby())
                return
        else:
            ground = Ground.UPGRADE_AGENT if hello.protocol < PROTOCOL else Ground.UPGRADE_CONTROLLER
        self._strangers[task] = self._waited_s
        last_word = refusal(ground, hello.host) if ground else await self._serve(channel, hello, peer)
        if last_word:
            log.warning("agent refused", host=hello.host, address=peer, reason=str(last_word.ground))
            await channel.part(last_word)

    async def _serve(self, channel: Channel, hello: Hello, peer: str) -> Refusal | None:
        host, task = hello.host, asyncio.current_task()
        assert task is not None
        del self._strangers[task]
        if old := self._links.get(host):
            self.dismiss(host, None if old.process == hello.process else Ground.REPLACED)
        link = self._links[host] = _Link(peer, hello.process, task, channel)
        self._fleet.connect(host, channel.post)
        log.info("agent connected", host=host, address=peer)
        try:
            await channel.send(self._welcome)
            await channel.converse(partial(self._take, host, link), lambda: self._fleet.is_working)
        except Refused as refused:
            return refused.refusal
        except LINK_FAILURES as error:
            write = log.warning if isinstance(error, Unreadable) else log.info
            write("agent disconnected", host=host, evidence=str(error))
            return None
        except asyncio.CancelledError:
            if link.last_word is None:
                raise
            task.uncancel()
            return link.last_word
        finally:
            if self._links.get(host) is link:
                del self._links[host]
                self._fleet.disconnect(host)

    def _take(self, host: str, link: _Link, message: Message) -> None:
        if isinstance(message, HostReport) and self._links.get(host) is link:
            if message.spec.name != host:
                raise Refused(refusal(Ground.WRONG_NAME, message.spec.name))
            check_report(message)
            self._fleet.report(message)


async def _accept(listener: socket.socket) -> tuple[socket.socket, Any]:
    """A crowd comes in at once. Else each would wait a turn of the loop, and so for a step of the planner."""
    try:
        return listener.accept()
    except BlockingIOError:
        return await asyncio.get_running_loop().sock_accept(listener)
