"""Kept-alive connections to one host.

httpcore2's own pool asks the system about every connection twice for each request, which is a sixth of what a
poll costs. Here it only makes them.
"""

import asyncio
import time
import zlib
from collections import deque
from contextlib import suppress

import httpcore2

from runyard.core.reasons import Reason
from runyard.github.errors import GitHubError

MOST_AT_ONCE = 32  # GitHub allows 100 concurrent requests, shared with the user's other tools
KEEP_ALIVE_S = 30
MOST_ANSWER_BYTES = 16 * 2**20  # a page of a hundred runs has under 2 MiB
# How a kept-alive connection fails when the server, a router or a laptop's sleep has ended it.
STALE = (httpcore2.ReadError, httpcore2.WriteError, httpcore2.RemoteProtocolError, httpcore2.ReadTimeout)

Answer = tuple[int, dict[str, str], bytes]  # status, headers and body


class Lines:
    def __init__(self, maker: httpcore2.AsyncConnectionPool, origin: httpcore2.Origin) -> None:
        self._maker = maker
        self._origin = origin
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._idle: deque[tuple[float, httpcore2.AsyncConnectionInterface]] = deque()  # oldest first

    async def exchange(self, request: httpcore2.Request) -> Answer:
        async with self._turns:
            await self._close_idle(since=time.monotonic() - KEEP_ALIVE_S)
            try:
                while self._idle:
                    with suppress(httpcore2.ConnectionNotAvailable):  # seen to be closed, with nothing sent
                        return await self._ask(self._idle.pop()[1], request)
                return await self._ask(self._maker.create_connection(self._origin), request)
            except STALE:
                if request.method != b"GET":
                    raise  # it may have taken effect
                return await self._ask(self._maker.create_connection(self._origin), request)

    async def aclose(self) -> None:
        await self._close_idle(since=time.monotonic())

    async def _ask(self, line: httpcore2.AsyncConnectionInterface, request: httpcore2.Request) -> Answer:
        try:
            answer = await _read(await line.handle_async_request(request))
        except BaseException:
            await line.aclose()
            raise
        if line.is_available():
            self._idle.append((time.monotonic(), line))
        return answer

    async def _close_idle(self, since: float) -> None:
        while self._idle and self._idle[0][0] <= since:
            await self._idle.popleft()[1].aclose()


async def _read(response: httpcore2.Response) -> Answer:
    headers = {name.decode("latin-1").lower(): text.decode("latin-1") for name, text in response.headers}
    unzip = zlib.decompressobj(wbits=31) if headers.get("content-encoding") == "gzip" else None
    body = bytearray()
    try:
        async for part in response.aiter_stream():
            body += unzip.decompress(part, MOST_ANSWER_BYTES + 1) if unzip else part
            if len(body) > MOST_ANSWER_BYTES:
                limit = f"{MOST_ANSWER_BYTES // 2**20} MiB"
                raise GitHubError(Reason.GITHUB_ERROR, f"an answer over the limit of {limit}")
    finally:
        await response.aclose()
    return response.status, headers, bytes(body)
