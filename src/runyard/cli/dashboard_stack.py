"""The dashboard of a fleet whose controller is a Lambda, served from here until Ctrl-C."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvloop

from runyard.app.errors import CannotStart
from runyard.app.serverless.access import StackAccess, open_stack
from runyard.app.sockets import listen_on, local_url
from runyard.app.tasks import Interrupts, in_background
from runyard.aws.account import AwsError
from runyard.cli.terminal import Failure, complain
from runyard.config.load import load_settings
from runyard.config.settings import Settings
from runyard.insight.log import start_log
from runyard.web.gate import LINK_LASTS_S, Gate
from runyard.web.server import serve_on

CATCH_UP_EVERY_S = 15.0

Offer = Callable[[str, int], None]  # a login link, and how long it lasts


def serve_stack(config: Path | None, offer: Offer) -> None:
    start_log(as_json=False, problems_only=True)
    try:
        uvloop.run(_serve(load_settings(config), offer))
    except (AwsError, CannotStart) as error:
        raise Failure(str(error)) from None


async def _serve(settings: Settings, offer: Offer) -> None:
    with listen_on(settings.listen, "listen") as listener:
        async with open_stack(settings) as access, serve_on(listener, access), in_background(_follow(access)):
            interrupts = Interrupts()
            await asyncio.to_thread(offer, local_url(listener) + Gate(access).new_link(), LINK_LASTS_S)
            complain("The pages are served from this machine, until Ctrl-C.")
            await interrupts.next()


async def _follow(access: StackAccess) -> None:
    while True:
        with suppress(AwsError):  # the pages say so when the stack cannot be reached
            await access.catch_up()
        await asyncio.sleep(CATCH_UP_EVERY_S)
