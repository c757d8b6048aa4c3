"""Handing messages to Apprise, in a process of its own.

Apprise is large, blocks on the network, and quotes URLs in its errors. Apart from the controller it costs
that no memory, can be ended when its time is up, and has no log to write a secret to.
"""

import asyncio
import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path

from runyard.config.extras import how_to_get
from runyard.github.credentials import CredentialError, read_secret_file
from runyard.insight.alerts.text import Message

SEND_WITHIN_S = 30.0
MOST_URLS = 20
SETTING = "alerts.urls_file"
_COMMENT = re.compile(r"(^|\s)#.*")  # within a URL, it names a channel


class CannotSend(Exception):
    """The message names the cause and the fix, and never a URL."""


@dataclass(frozen=True, slots=True)
class Destination:
    line: int
    url: str = field(repr=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:8]


@dataclass(frozen=True, slots=True)
class Delivery:
    line: int  # of the file of URLs
    service: str
    error: str  # empty if it arrived


def destinations_in(text: str) -> list[Destination]:
    """Raises `CannotSend`."""
    lines: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if url := _COMMENT.sub("", line).strip():
            lines.setdefault(url, number)
    if len(lines) > MOST_URLS:
        raise CannotSend(f"{SETTING} has more than {MOST_URLS} URLs; check that it is the right file")
    if lines and find_spec("apprise") is None:
        raise CannotSend(f"{SETTING} needs Apprise. {how_to_get('alerts')}")
    return [Destination(number, url) for url, number in lines.items()]


def read_destinations(file: Path | None) -> list[Destination]:
    """Raises `CannotSend`."""
    try:
        return destinations_in(read_secret_file(file, SETTING)) if file else []
    except CredentialError as error:
        raise CannotSend(str(error)) from None


async def post(
    letters: Mapping[Destination, Message | None], within_s: float = SEND_WITHIN_S
) -> list[Delivery]:
    """In the order given. With no message, a URL is only checked."""
    found = {each.line: Delivery(each.line, "", f"it did not answer in {within_s:g} s") for each in letters}
    if not letters:
        return []
    request = [(each.line, each.url, message and asdict(message)) for each, message in letters.items()]
    try:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "runyard.app.alerts.child"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},  # a Lambda sets its own
        )
    except OSError as error:
        return [Delivery(line, "", f"Apprise could not be started ({error.strerror})") for line in found]
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        child.stdin.write(json.dumps(request).encode())
        child.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                async for answer in child.stdout:
                    delivery = Delivery(*json.loads(answer))
                    found[delivery.line] = delivery
                await child.wait()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    return list(found.values())
