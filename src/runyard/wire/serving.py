"""uvicorn as a guest in a program that has its own loop, signals and log."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp


class _Guest(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The program may have runners to remove before it stops."""
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which would be most of an idle controller's CPU."""
        await self.stop.wait()


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket, **options: Any) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
        **options,
    )
    server = _Guest(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.stop.set()
        await task
