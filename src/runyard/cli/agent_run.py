from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog
import uvloop

from runyard.app.agent import run_agent
from runyard.app.errors import CannotStart
from runyard.app.memory import keep_collecting, prepare_heap
from runyard.app.reload import ConfigWatch
from runyard.app.tasks import Interrupts, in_background
from runyard.cli.terminal import Failure
from runyard.config.load import load_settings
from runyard.config.locate import read_document
from runyard.config.settings import Settings
from runyard.insight.log import start_log
from runyard.wire.invitation import BadInvitation, Invitation
from runyard.wire.messages import Refused

log = structlog.get_logger()

REFUSED_EXIT_CODE = 3
_OWN_KEYS = {"state_dir", "host", "admission"}


def run_agent_command(config: Path | None, join: str | None, as_json: bool) -> None:
    try:
        invitation = None if join is None else Invitation.parse(join)
    except BadInvitation as error:
        raise Failure(str(error), 2) from None
    start_log(as_json)
    prepare_heap()
    settings = _load(config)
    watch = ConfigWatch(config, partial(_reload, config, settings), settings)
    try:
        uvloop.run(_run(settings, invitation, watch))
    except CannotStart as error:
        raise Failure(str(error)) from None
    except Refused as error:
        raise Failure(str(error), REFUSED_EXIT_CODE) from None


def _load(config: Path | None) -> Settings:
    settings = load_settings(config)
    if others := sorted(read_document(settings.file).keys() - _OWN_KEYS):
        log.warning("keys ignored", says="These count only in the controller's config", keys=others)
    return settings


def _reload(config: Path | None, first: Settings) -> Settings:
    """With no change to the keys that are ignored, which would otherwise ask for a restart."""
    written = _load(config)
    return replace(first, file=written.file, state_dir=written.state_dir, host=written.host)


async def _run(settings: Settings, invitation: Invitation | None, watch: ConfigWatch) -> None:
    interrupts = Interrupts()
    async with (
        run_agent(settings, invitation) as host,
        in_background(watch.run(host.apply), keep_collecting()),
    ):
        log.info(
            "started",
            host=host.invitation.host,
            slots=settings.host.spec.slots,
            labels=sorted(settings.host.spec.labels),
            state_dir=str(settings.state_dir),
        )
        await interrupts.next()
    log.info("stopped", says="Running jobs go on, and the next start takes them back")
