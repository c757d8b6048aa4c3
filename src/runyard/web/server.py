import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager

import uvicorn

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.web.api import build_app
from runyard.web.webhook import with_express_lane


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The daemon has runners to remove before it may stop."""
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which would be most of an idle controller's CPU."""
        await self.stop.wait()


def serve(daemon: Daemon, notice: str = "") -> AbstractAsyncContextManager[None]:
    return serve_on(daemon.listener, daemon, notice)


@asynccontextmanager
async def serve_on(listener: socket.socket, access: FleetAccess, notice: str = "") -> AsyncIterator[None]:
    app = build_app(access, notice)
    config = uvicorn.Config(
        with_express_lane(app, access),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        await app.state.close()
        server.stop.set()
        await serving
