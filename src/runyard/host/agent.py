"""The agent: makes this machine's runners match what the controller wants, and reports what it sees."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import structlog

from runyard.config.settings import HostSettings
from runyard.core.hosts import Desired, HostReport, Phase, Pressure, Vitals, gate
from runyard.core.reconcile import reconcile
from runyard.core.standing import Admission
from runyard.host.account import job_account
from runyard.host.browsers import Browsers
from runyard.host.crew import Crew
from runyard.host.hook.site import HookSite
from runyard.host.installs import Installs
from runyard.host.launchers import launcher_for
from runyard.host.layout import Layout
from runyard.host.outcomes.collector import Collector
from runyard.host.probes import Probes
from runyard.host.programs import checked_runner_dir
from runyard.host.standing.adding import Yard
from runyard.host.standing.publishing import Publisher
from runyard.host.standing.tender import Tender
from runyard.host.upkeep.grounds import Grounds
from runyard.host.upkeep.shared import Home
from runyard.host.upkeep.steward import Steward

log = structlog.get_logger()

LOOK_EVERY_S = 0.1
TEND_EVERY_S = 0.25
AUDIT_EVERY_S = 2.0
PROBE_EVERY_S = 5.0
REPORT_EVERY_S = 15.0


class Agent:
    """The work is on a thread of its own, off the caller's event loop. `report` is called on that loop."""

    def __init__(
        self,
        settings: HostSettings,
        state_dir: Path,
        report: Callable[[HostReport], None],
        config_file: Path | None = None,
    ) -> None:
        account = job_account(settings.run_as)
        runner_dir = settings.runner_dir and checked_runner_dir(settings.runner_dir, account)
        layout = Layout(state_dir, account)
        env = account.environment(settings.env)
        launcher = launcher_for(settings, layout, account, self._wake)
        self._settings = settings
        self._report = report
        self._probes = Probes(layout.base)
        host_env = None if settings.launcher else env
        self._installs = Installs(layout, runner_dir, host_env, launcher.prepare, self._wake)
        self._site = HookSite(state_dir, account)
        self._publisher = Publisher(self._site, config_file)
        self._outcomes = Collector(state_dir, self._site, account.uid)
        self._tender = Tender(
            Yard(state_dir, layout, account, self._installs, self._site), settings, self._wake
        )
        self._steward = Steward(Grounds(layout, Home(account.uid, env), in_images=bool(settings.launcher)))
        browsers = Browsers(layout, account, env)
        installs = self._installs if settings.needs_program else None
        self._crew = Crew(
            settings.spec, layout, launcher, installs, browsers, self._tender.unentered, self._wake
        )
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = False
        self._desired: Desired | None = None
        self._acted_on: Desired | None = None
        self._vitals = self._vitals_heeded = Vitals()
        self._other_slots: tuple[frozenset[str], ...] = ()
        self._admissions: tuple[Admission, ...] = ()
        self._silent_since: float | None = time.monotonic()
        self._off_hours = False
        self._had_jobs = False
        self._audit_at = 0.0
        self._sent: HostReport | None = None
        self._report_at = 0.0

    def want(self, desired: Desired) -> None:
        if self._desired is None or desired.version >= self._desired.version:
            self._desired = desired
        self.hear(True)

    def hear(self, in_touch: bool) -> None:
        """Whether the controller can be reached. Until the first word, it cannot."""
        self._silent_since = None if in_touch else self._silent_since or time.monotonic()
        self._wake()

    def apply(self, settings: HostSettings) -> None:
        """All but `run_as`, `runner_dir`, `launcher` and single-use runners' `env` change at once."""
        self._settings = settings
        self._wake()

    def set_off_hours(self, off_hours: bool) -> None:
        self._off_hours = off_hours
        self._wake()

    async def run(self) -> None:
        """Until cancelled, which leaves every runner running. An agent runs once."""
        loop = asyncio.get_running_loop()
        self._vitals = await asyncio.to_thread(self._read_vitals)
        thread = ThreadPoolExecutor(1, "agent")
        serving = loop.run_in_executor(thread, self._serve, loop)
        thread.shutdown(wait=False)
        try:
            while not serving.done():
                await asyncio.wait([serving], timeout=PROBE_EVERY_S)
                self._vitals = await asyncio.to_thread(self._read_vitals)
                self._wake()
        finally:
            self._stopping = True
            self._wake()
            await serving

    def _read_vitals(self) -> Vitals:
        """This machine says nothing of a cluster, whose scheduler does the gating."""
        return Vitals(Pressure.NORMAL) if self._settings.kubernetes else self._probes.read()

    def _wake(self) -> None:
        self._wakes.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            self._crew.take_back()
            self._installs.load()
            threading.Thread(target=self._installs.run, name="installs", daemon=True).start()
            self._tender.look()
            self._send(loop, self._observe(thorough=True))
            while not self._stopping:
                try:
                    wait_s = self._turn(loop)
                except Exception:
                    log.exception("the agent's turn failed")
                    wait_s = AUDIT_EVERY_S
                self._sleep(wait_s)
        finally:
            self._installs.stop()
            self._tender.close()
            self._crew.close()

    def _sleep(self, at_most_s: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakes.get(timeout=at_most_s)
            while True:
                self._wakes.get_nowait()

    def _turn(self, loop: asyncio.AbstractEventLoop) -> float:
        """Look, act and report. Returns how long the next turn can wait."""
        desired, settings, silent_since = self._desired, self._settings, self._silent_since
        is_new = desired is not self._acted_on or settings is not self._tender.settings
        if is_new:
            self._follow(desired, settings)
        self._tender.look()
        self._tender.act(0 if silent_since is None else time.monotonic() - silent_since)
        self._crew.look(thorough=False)
        chores = reconcile(desired, self._crew.reports, time.time())
        for chore in chores:
            self._crew.do(chore)
        self._acted_on = desired
        self._heed_disk(settings)
        report = self._observe(thorough=is_new)
        if self._is_news(report):
            self._send(loop, report)
            return 0
        if chores or self._had_jobs or any(r.phase is not Phase.EXITED for r in report.runners):
            return LOOK_EVERY_S
        return AUDIT_EVERY_S / 2 if self._tender.is_empty else TEND_EVERY_S

    def _heed_disk(self, settings: HostSettings) -> None:
        if (vitals := self._vitals) is not self._vitals_heeded:
            self._vitals_heeded = vitals
            self._steward.heed(settings.spec, vitals)

    def _follow(self, desired: Desired | None, settings: HostSettings) -> None:
        self._crew.apply(settings.spec)
        self._tender.settings = settings
        if desired:
            self._installs.want(desired.package)
            self._tender.follow(desired.standing)
        if desired and desired.standing:
            self._site.forget(desired.standing.stored)

    def _observe(self, thorough: bool) -> HostReport:
        settings, has_jobs = self._tender.settings, self._tender.has_jobs
        if due := thorough or time.monotonic() >= self._audit_at:
            self._audit_at = time.monotonic() + AUDIT_EVERY_S
            self._publisher.keep_current(settings, self._tender.label_lanes)
            self._admissions = self._site.admissions()
        if due or has_jobs or self._had_jobs:
            try:
                self._other_slots = self._crew.audit_ledger()
            except OSError as error:
                log.warning("the ledger could not be checked", error=str(error))
        self._had_jobs = has_jobs
        if thorough:
            self._crew.look(thorough=True)
        status = self._crew.program
        return HostReport(
            self._crew.offer(settings.spec),
            self._acted_on.version if self._acted_on else (0, 0),
            tuple(self._crew.reports.values()),
            self._other_slots,
            self._vitals,
            status.version,
            status.not_ready,
            standing=self._tender.reports,
            admissions=self._admissions,
            results=self._tender.results,
            admission_mode=settings.admission.mode,
            off_hours=self._off_hours,
            stale=status.stale,
            caches=self._steward.caches,
            outcomes=self._outcomes.collect(self._acted_on, thorough=due),
        )

    def _is_news(self, report: HostReport) -> bool:
        sent = self._sent
        if sent is None or time.monotonic() >= self._report_at:
            return True
        return report != sent and (
            replace(report, vitals=sent.vitals) != sent
            or gate(report.spec, report.vitals) != gate(report.spec, sent.vitals)
        )

    def _send(self, loop: asyncio.AbstractEventLoop, report: HostReport) -> None:
        self._sent, self._report_at = report, time.monotonic() + REPORT_EVERY_S
        loop.call_soon_threadsafe(self._report, report)
