"""A follower's own host works for the leader. Its reports and orders go through the store."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from runyard.app.failover.relay import Relay
from runyard.controller.loop import RETRY_S, Controller
from runyard.core.hosts import Desired, HostReport
from runyard.core.journal import Unwritable
from runyard.host.agent import Agent
from runyard.store.database import StoreError
from runyard.wire.channel import SILENCE_S
from runyard.wire.messages import Unreadable, decode, encode

AWAIT_ORDERS_S = 0.5


@dataclass(slots=True)
class _Link:
    heard_at: float = 0
    report: HostReport | None = None
    desired: Desired | None = None
    news: asyncio.Event = field(default_factory=asyncio.Event)

    def post(self, desired: Desired) -> None:
        self.desired = desired
        self.news.set()


class OwnHosts:
    def __init__(self, controller: Controller, relay: Relay) -> None:
        self.links: dict[str, _Link] = {}  # on the leader, those of its followers
        self._controller = controller
        self._relay = relay
        self._newest: HostReport | None = None
        relay.offer(self._exchange)

    def report(self, report: HostReport) -> None:
        """Of this machine."""
        self._newest = report
        self._controller.report(report)

    async def work_for_leader(self, agent: Agent) -> None:
        while True:
            await self._controller.following.wait()
            orders = None
            if self._newest:
                with suppress(StoreError, Unwritable, Unreadable, TimeoutError):
                    async with asyncio.timeout(SILENCE_S):
                        orders = decode((await self._relay.ask(self._exchange, _text(self._newest))).encode())
            if isinstance(orders, Desired):
                agent.want(orders)
            elif self._controller.following.is_set():
                agent.hear(False)
                await asyncio.sleep(RETRY_S)

    async def drop_silent(self) -> None:
        """While this controller leads."""
        try:
            while True:
                await asyncio.sleep(RETRY_S)
                self._drop(time.monotonic() - SILENCE_S)
        finally:
            self._drop(math.inf)

    def _drop(self, heard_before: float) -> None:
        for name in [name for name, link in self.links.items() if link.heard_at < heard_before]:
            del self.links[name]
            self._controller.disconnect(name)

    async def _exchange(self, said: str) -> str:
        """Empty for no orders."""
        controller, report = self._controller, decode(said.encode())
        assert isinstance(report, HostReport)
        if (name := report.spec.name) not in self.links:
            if controller.is_linked(name):
                return ""
            controller.connect(name, self.links.setdefault(name, _Link()).post)
        link = self.links[name]
        link.heard_at = time.monotonic()
        if report != link.report:
            link.report = report
            controller.report(report)
        with suppress(TimeoutError):
            await asyncio.wait_for(link.news.wait(), AWAIT_ORDERS_S)
        link.news.clear()
        return _text(link.desired) if link.desired and controller.is_working else ""


def _text(message: HostReport | Desired) -> str:
    return encode(message).decode()
