import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.web.api import build_app
from runyard.web.webhook import with_express_lane
from runyard.wire.serving import serving


def serve(daemon: Daemon, notice: str = "") -> AbstractAsyncContextManager[None]:
    return serve_on(daemon.listener, daemon, notice)


@asynccontextmanager
async def serve_on(listener: socket.socket, access: FleetAccess, notice: str = "") -> AsyncIterator[None]:
    app = build_app(access, notice)
    async with serving(with_express_lane(app, access), listener):
        try:
            yield
        finally:
            await app.state.close()
