import asyncio
import time

import pytest


def until(condition, what, timeout_s=90):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout_s} s for {what}")
        time.sleep(0.02)
    return value


async def eventually(condition, what, timeout_s=90):
    """`until`, for tests that run an event loop."""
    return await asyncio.to_thread(until, condition, what, timeout_s)
