"""The agent's own upkeep, on threads of its own: it sheds folders before the disk fills, and sizes caches."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog

from runyard.core.hosts import MOST_CACHE_NAME, MOST_CACHES, Cache, HostSpec, Vitals, is_near_floor
from runyard.host.errors import HostError
from runyard.host.trees import measure, remove
from runyard.host.upkeep.grounds import Grounds
from runyard.host.upkeep.litter import InUse, Kind, Litter, set_aside
from runyard.host.upkeep.own import own_litter

log = structlog.get_logger()

KEEP_WARM_S = 30 * 86_400
FIND_COLD_EVERY_S = 3600.0
MEASURE_EVERY_S = 6 * 3600.0
MEASURE_WHEN_SHORT_EVERY_S = 600.0


class Steward:
    def __init__(self, grounds: Grounds) -> None:
        self.caches: tuple[Cache, ...] = ()
        self._grounds = grounds
        self._shedding, self._measuring = _Round("shed"), _Round("measure")
        self._was_short = False

    def heed(self, spec: HostSpec, vitals: Vitals) -> None:
        """For each new reading of the disk. Returns at once."""
        short = is_near_floor(spec, vitals)
        self._shedding.start_if_due(partial(self._shed, short), 0 if short else FIND_COLD_EVERY_S)
        every_s = MEASURE_WHEN_SHORT_EVERY_S * self._was_short if short else MEASURE_EVERY_S
        if self._measuring.start_if_due(self._measure, every_s):
            self._was_short = short

    def _shed(self, short_of_disk: bool) -> None:
        """For room, one goes with each call: a new reading of the disk says whether that was enough."""
        found = list(own_litter(self._grounds.paths))
        for litter in found:
            if litter.kind is Kind.LEFTOVER:
                remove(litter.folder, *litter.names)
        leases = [litter for litter in found if litter.kind in (Kind.WORK, Kind.BROWSERS)]
        for litter in sorted(leases, key=lambda litter: litter.used_at or 0):
            if (litter.used_at or 0) < time.time() - KEEP_WARM_S:
                _drop(litter, short_of_disk)
            elif not short_of_disk or _drop(litter, short_of_disk):
                return

    def _measure(self) -> None:
        biggest = self._grounds.caches()[:MOST_CACHES]
        self.caches = tuple(replace(cache, name=_sendable(cache.name)) for cache in biggest)


def _sendable(name: str) -> str:
    return name.encode(errors="replace").decode()[-MOST_CACHE_NAME:]


def _drop(litter: Litter, short_of_disk: bool) -> bool:
    with contextlib.suppress(InUse):
        try:
            if not (litter.guard.obstacle() or measure(litter.folder, *litter.names).has_mount):
                names = set_aside(litter)
                log.info("idle folder removed", path=str(litter.path), short_of_disk=short_of_disk)
                remove(litter.folder, *names)
                return True
        except OSError as error:
            log.warning("an idle folder could not be removed", path=str(litter.path), error=str(error))
    return False


class _Round:
    """Its thread does not hold up the agent's exit: what it leaves half done, the next round finishes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: threading.Thread | None = None
        self._ended_at = float("-inf")

    def start_if_due(self, work: Callable[[], None], every_s: float) -> bool:
        if (self._thread and self._thread.is_alive()) or time.monotonic() < self._ended_at + every_s:
            return False
        self._thread = threading.Thread(target=self._run, args=(work,), name=self._name, daemon=True)
        self._thread.start()
        return True

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (OSError, HostError) as error:
            log.warning("the upkeep of the disk failed", step=self._name, error=str(error))
        finally:
            self._ended_at = time.monotonic()
