"""Live pages. Each is rendered once for all who watch it, and sent only when it has changed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from fastapi.sse import format_sse_event

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.insight.state import State

log = structlog.get_logger()

AT_MOST_EVERY_S = 1.0
REST_PER_WORK = 19  # so that live pages take a twentieth of the time at most, however large the fleet
ASK_STACK_EVERY_S = 5.0
BEAT_EVERY_S = 10.0
MOST_TOPICS = 64


@dataclass(frozen=True, slots=True)
class View:
    draw: Callable[[State], Awaitable[str]]
    listed: int = 0  # the waiting jobs that it needs, which are most of what a look costs the control loop


@dataclass(slots=True)
class _Topic:
    view: View
    html: str = ""
    event: bytes = b""
    viewers: set[asyncio.Event] = field(default_factory=set)


class Live:
    def __init__(self, access: FleetAccess) -> None:
        self._access = access
        self._topics: dict[str, _Topic] = {}
        self._new_topic = asyncio.Event()
        self._drawing: asyncio.Task[None] | None = None
        self._closed = False

    def drawn(self, address: str) -> str:
        """Empty unless somebody is watching it."""
        return self._topics[address].html if address in self._topics else ""

    def has_room_for(self, address: str) -> bool:
        return address in self._topics or len(self._topics) < MOST_TOPICS

    async def watch(
        self, address: str, view: View, still_allowed: Callable[[], Awaitable[object]]
    ) -> AsyncIterator[bytes]:
        """A slow viewer skips to the newest. The beat carries our time, and shows that the line is alive."""
        topic = self._topics.setdefault(address, _Topic(view))
        news, beat_at = asyncio.Event(), 0.0
        topic.viewers.add(news)
        if topic.event:
            news.set()
        else:
            self._new_topic.set()
        self._drawing = self._drawing or asyncio.create_task(self._draw_while_watched())
        try:
            while not self._closed:
                if time.monotonic() >= beat_at:
                    if not await still_allowed():
                        return
                    beat_at = time.monotonic() + BEAT_EVERY_S
                    yield format_sse_event(event="beat", data_str=f"{time.time():.3f}")
                if news.is_set():
                    news.clear()
                    yield topic.event
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), beat_at - time.monotonic())
        finally:
            topic.viewers.remove(news)
            if not topic.viewers:
                del self._topics[address]

    def close(self) -> None:
        self._closed = True
        if self._drawing:
            self._drawing.cancel()
        for topic in self._topics.values():
            _tell(topic)

    async def _draw_while_watched(self) -> None:
        while self._topics:
            self._new_topic.clear()
            waits = [asyncio.create_task(each) for each in (self._stirred(), self._new_topic.wait())]
            try:
                began_at = time.monotonic()
                await self._draw_all()
                await asyncio.sleep(max(AT_MOST_EVERY_S, (time.monotonic() - began_at) * REST_PER_WORK))
                await asyncio.wait(waits, timeout=BEAT_EVERY_S, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        self._drawing = None

    async def _draw_all(self) -> None:
        try:
            topics = list(self._topics.values())
            state = await self._access.look(max(topic.view.listed for topic in topics))
            for topic in topics:
                topic.html = await topic.view.draw(state)
                _offer(topic, format_sse_event(data_str=topic.html))
        except Exception as error:  # the next look may work, and until then the pages must say so
            log.warning("dashboard not drawn", evidence=repr(error))
            for topic in self._topics.values():
                _offer(topic, format_sse_event(event="trouble", data_str=str(error) or repr(error)))

    async def _stirred(self) -> None:
        if isinstance(self._access, Daemon) and self._access.controller.leading.is_set():
            seen_at = self._access.controller.fleet.now
            await self._access.controller.until(lambda fleet: fleet.now != seen_at)
        else:
            await asyncio.sleep(ASK_STACK_EVERY_S)


def _offer(topic: _Topic, event: bytes) -> None:
    if event != topic.event:
        topic.event = event
        _tell(topic)


def _tell(topic: _Topic) -> None:
    for news in topic.viewers:
        news.set()
