"""Taking up a changed config file."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from runyard.config.changes import without_restart
from runyard.config.errors import ConfigError
from runyard.config.locate import find_config_file
from runyard.config.settings import Settings
from runyard.host.errors import HostError

log = structlog.get_logger()

LOOK_EVERY_S = 0.7


class ConfigWatch:
    def __init__(self, config: Path | None, load: Callable[[], Settings], settings: Settings) -> None:
        self._config = config
        self._load = load
        self._running = self._written = settings
        self._was_broken = False

    async def run(self, apply: Callable[[Settings], object]) -> None:
        """A file is read once it has stayed the same for two looks, since an editor may empty it first."""
        seen, loaded = self._stamp(), None
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            before, seen = seen, self._stamp()
            if seen == before and seen != loaded:
                loaded = seen
                self._reload(apply)

    def _stamp(self) -> tuple[int, ...]:
        file = find_config_file(self._config)
        try:
            status = file.stat() if file else None
        except OSError:
            return ()
        return (status.st_ino, status.st_size, status.st_ctime_ns) if status else ()

    def _reload(self, apply: Callable[[Settings], object]) -> None:
        try:
            written = self._load()
            if written.file is None and self._running.file:
                raise ConfigError(self._running.file, [("", "it is gone; put it back")])
            if written == self._written and not self._was_broken:
                return
            settings, need_restart = without_restart(self._running, written)
            apply(settings)
        except (ConfigError, HostError) as failure:
            self._was_broken = True
            for key, error in (
                failure.errors if isinstance(failure, ConfigError) else [("host", str(failure))]
            ):
                log.error("config not applied", says="The old settings stay", key=key, evidence=error)
            return
        self._running, self._written, self._was_broken = settings, written, False
        log.info("config applied", file=str(settings.file))
        if need_restart:
            log.warning("restart needed", says="These keys keep their old values", keys=need_restart)
