from contextlib import AsyncExitStack

import httpx2
import pytest

from runyard.web.api import build_app
from tests.web.worlds import Modelled


@pytest.fixture
async def open_site(tmp_path):
    """Takes the keywords of `Modelled`. Gives it, and a client with the owner's token."""
    async with AsyncExitStack() as stack:

        async def opened(**keywords):
            fleet = Modelled(tmp_path, **keywords)
            stack.callback(fleet.close)
            app = build_app(fleet)
            stack.push_async_callback(app.state.close)
            transport = httpx2.ASGITransport(app)
            fleet.client = lambda token=None: httpx2.AsyncClient(
                transport=transport,
                base_url="http://127.0.0.1:7878",
                headers={"authorization": f"Bearer {token}"} if token else {},
            )
            return fleet, fleet.client(fleet.api_token)

        yield opened
