"""The agent's part: it equips the hook, and knows which files to read."""

from contextlib import suppress
from pathlib import Path

import structlog

from runyard.core.hosts import Desired
from runyard.core.outcomes import OutcomeBatch
from runyard.host.errors import HostError
from runyard.host.hook.site import HookSite
from runyard.host.outcomes.outbox import Outbox, sources_in
from runyard.host.standing.roll import Roll

log = structlog.get_logger()


class Collector:
    def __init__(self, state_dir: Path, site: HookSite, uid: int) -> None:
        self._roll = Roll(state_dir)
        self._ours = [*sources_in(site.outcomes, uid)]
        self._sources = self._ours
        self._outbox = Outbox(state_dir / "host/outcomes-read.json")
        try:
            site.publish_completion()
        except HostError as error:
            log.warning("Playwright's reports will not be read", error=str(error))

    def collect(self, desired: Desired | None, thorough: bool) -> tuple[OutcomeBatch, ...]:
        """Ours are looked at each time, so no report has a runner gone and its outcomes still to come."""
        if thorough:
            with suppress(HostError):  # the tender reports it
                older = (sources_in(each.folder, each.uid, each.name) for each in self._roll.read())
                self._sources = [*self._ours, *(source for some in older for source in some)]
        stored = desired.standing.stored if desired and desired.standing else ()
        return self._outbox.collect(self._sources if thorough else self._ours, stored)
