"""The API of a fleet whose controller is a Lambda, answered in this process for one request."""

import asyncio
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic_core import to_jsonable_python

from runyard.app.serverless.view import StackView, lambda_account
from runyard.aws.account import AwsError
from runyard.cli.client import NotRunning
from runyard.cli.terminal import Failure
from runyard.config.load import load_settings
from runyard.config.settings import Settings
from runyard.insight.state import MOST_WAITING_LISTED

T = TypeVar("T")


def ask_stack(config: Path | None, method: str, path: str, body: object) -> tuple[int, Any]:
    settings = load_settings(config)
    # These two need no history. Loading the web server and the store would take most of their time.
    match method, path.partition("?"):
        case "GET", ("/api/state", _, query):
            listed = int(dict(parse_qsl(query)).get("waiting", MOST_WAITING_LISTED))
            return 200, to_jsonable_python(_run(_state(settings, listed)))
        case "GET", ("/api/why", _, "job="):
            return 200, to_jsonable_python(_run(_why_each_waits(settings)))
    return _run(_ask(settings, method, path, body))


def copy_history(settings: Settings) -> None:
    """Into the store in state_dir, where `history` and `replay` read it."""
    from runyard.app.serverless.access import open_stack

    async def copy() -> None:
        async with open_stack(settings) as access:
            await access.catch_up()

    _run(copy())


async def _state(settings: Settings, listed: int) -> object:
    return await StackView(settings, lambda_account(settings)).look(listed)


async def _why_each_waits(settings: Settings) -> object:
    jobs, total = await StackView(settings, lambda_account(settings)).live_jobs("")
    return {"now": time.time(), "jobs": jobs, "total": total, "story": []}


async def _ask(settings: Settings, method: str, path: str, body: object) -> tuple[int, Any]:
    import httpx2

    from runyard.app.serverless.access import open_stack
    from runyard.web.api import build_app

    async with open_stack(settings) as access:
        transport, token = httpx2.ASGITransport(build_app(access)), access.api_token
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            response = await client.request(
                method, path, json=body, headers={"authorization": f"Bearer {token}"}
            )
    if response.status_code in (404, 405) and response.json()["detail"] == response.reason_phrase:
        raise Failure(
            "This fleet has only pools, since its controller is a Lambda. See `runyard pool status`."
        )
    return response.status_code, response.json()


def _run(work: Coroutine[None, None, T]) -> T:
    try:
        return asyncio.run(work)
    except AwsError as error:
        raise NotRunning(str(error)) from None
