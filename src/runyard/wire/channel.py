"""Messages over one TLS connection: each is its length in four bytes, and then itself."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from runyard.wire.messages import MAX_MESSAGE_BYTES, Message, NotLeading, Ping, Unreadable, decode, encode

SILENCE_S = 10.0
PINGS_PER_SILENCE = 4
PARTING_S = 2.0
BUFFERED_BYTES = 16 * 1024  # kept small, since a message that is buffered can no longer be replaced

LINK_FAILURES = (OSError, Unreadable)  # OSError covers timeouts and TLS


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence_s: float) -> None:
        self._reader = reader
        self._writer = writer
        self.patience_s = self._silence_s = silence_s
        self._unsent: dict[type, Message] = {}
        self._posted = asyncio.Event()
        writer.transport.set_write_buffer_limits(BUFFERED_BYTES)

    def post(self, message: Message) -> None:
        """For `converse` to send, in place of any of its kind that it has not yet sent."""
        self._unsent[type(message)] = message
        self._posted.set()

    async def converse(
        self, take: Callable[[Message], None], may_speak: Callable[[], bool] = lambda: True
    ) -> NoReturn:
        """Ends only in an exception: one of `LINK_FAILURES`, or what `take` raises."""
        tasks = [asyncio.create_task(self._listen(take)), asyncio.create_task(self._speak(may_speak))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            results = await asyncio.gather(*tasks, return_exceptions=True)
        raise next(result for result in results if isinstance(result, Exception))

    async def send(self, message: Message) -> None:
        frame = encode(message)
        if self._writer.is_closing():
            raise ConnectionError("the connection was closed")
        self._writer.write(_checked(len(frame), MAX_MESSAGE_BYTES).to_bytes(4) + frame)
        await self._writer.drain()

    async def receive(self, max_bytes: int = MAX_MESSAGE_BYTES) -> Message | None:
        size = _checked(int.from_bytes(await self._read(4)), max_bytes)
        return decode(await self._read(size))

    async def part(self, last_word: Message) -> None:
        """Waits for the peer to hang up, since closing on unread data may discard what we sent."""
        with suppress(OSError):
            async with asyncio.timeout(PARTING_S):
                await self.send(last_word)
                while await self._reader.read(BUFFERED_BYTES):
                    pass

    def close(self) -> None:
        self._writer.transport.abort()

    async def _read(self, size: int) -> bytes:
        """In pieces, so that a long message on a slow link is not taken for silence."""
        data = bytearray()
        while len(data) < size:
            try:
                async with asyncio.timeout(self.patience_s):
                    piece = await self._reader.read(size - len(data))
            except TimeoutError:
                raise TimeoutError(f"nothing was heard for {self.patience_s:g} s") from None
            if not piece:
                raise ConnectionError("the other side closed the connection")
            data += piece
        return bytes(data)

    async def _listen(self, take: Callable[[Message], None]) -> None:
        while True:
            if message := await self.receive():
                take(message)
            await asyncio.sleep(0)  # reading what is buffered never yields to the other peers

    async def _speak(self, may_speak: Callable[[], bool]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._silence_s / PINGS_PER_SILENCE):
                    await self._posted.wait()
            self._posted.clear()
            self._unsent = self._unsent or {Ping: Ping()}
            while self._unsent:
                if not may_speak():  # asked at the last moment, since a message may have waited out a freeze
                    raise NotLeading
                await self.send(self._unsent.popitem()[1])


def _checked(size: int, max_bytes: int) -> int:
    if size > max_bytes:
        raise Unreadable(f"a message of {size:,} bytes is over the limit of {max_bytes:,}")
    return size
