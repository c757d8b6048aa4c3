"""Doctor's findings and cleanup's dry run for the controller's machine, as last made."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.app.doctor.findings import Finding
from runyard.app.doctor.visit import runs_jobs
from runyard.app.service.places import Configs, find_configs
from runyard.app.upkeep.cleanup import Cleanup, clean_up
from runyard.config.errors import ConfigError
from runyard.config.locate import default_config_file
from runyard.config.settings import AwsSettings, Settings
from runyard.host.errors import HostError
from runyard.threads import aside

log = structlog.get_logger()

STALE_AFTER_S = 900.0
REFRESH_AT_MOST_EVERY_S = 30.0


@dataclass(frozen=True, slots=True)
class Upkeep:
    findings: list[Finding]
    cleanup: Cleanup | None = None  # None where the controller's machine runs no job that it can see
    checked_at: float | None = None  # None until the first check has ended
    refreshing: bool = False
    problem: str = ""  # why the last check stopped short


class UpkeepReport:
    """Nothing is checked until somebody asks."""

    def __init__(self, access: FleetAccess) -> None:
        self._access = access
        self._last = Upkeep([])
        self._task: asyncio.Task[None] | None = None

    def look(self, refresh: bool = False) -> Upkeep:
        """Answers at once. A check that this starts goes on in the background, on the running loop."""
        age_s = time.time() - (self._last.checked_at or 0)
        if self._task is None and age_s >= (REFRESH_AT_MOST_EVERY_S if refresh else STALE_AFTER_S):
            self._task = asyncio.create_task(self._refresh())
        return replace(self._last, refreshing=self._task is not None)

    async def _refresh(self) -> None:
        problem = ""
        try:
            await self._check()
        except HostError as error:
            problem = str(error)
        except Exception as error:
            log.exception("the upkeep report failed")
            problem = f"unexpected {type(error).__name__}; see the log"
        self._last, self._task = replace(self._last, checked_at=time.time(), problem=problem), None

    async def _check(self) -> None:
        from runyard.app.doctor.examination import examine  # most controllers never need it

        settings = self._access.settings
        if isinstance(self._access, Daemon) and self._access.pools is None:  # as in a demo: AWS is not in use
            settings = replace(settings, aws=AwsSettings())
        configs = await aside(_configs, settings)
        diagnosis = await examine(configs, partial(self._access.look, 0))
        self._last = replace(self._last, findings=diagnosis.findings)
        if runs_jobs(configs):
            dry_run = await aside(clean_up, configs.host)
            self._last = replace(self._last, cleanup=dry_run)


def _configs(settings: Settings) -> Configs:
    """With the settings that are in force, which the file may no longer hold."""
    if settings.file and not settings.host.in_process:  # the agent may be a service beside us
        with suppress(ConfigError):  # its settings may be closed to the controller's user
            return replace(find_configs(settings.file), settings=settings, has_controller=True)
    file = settings.file or default_config_file()
    return Configs(file, settings, file, settings, True)
