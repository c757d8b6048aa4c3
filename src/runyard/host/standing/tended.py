"""One standing runner, as the agent keeps it between looks."""

import contextlib
import time
from dataclasses import replace

import psutil

from runyard.core.reasons import Problem, Reason
from runyard.core.standing import Activity, Drain, StandingReport, Supervisor
from runyard.core.tending import JOBLESS, WORKING, Chore, Glimpse, Marker, Ward
from runyard.host.errors import HostError
from runyard.host.hook.envfile import EnvFile
from runyard.host.hook.site import HookSite
from runyard.host.hook.stubs import STAGE_FILE, STAGES, stub_path
from runyard.host.hook.wiring import COUNTERS, counters_folder
from runyard.host.ledger import Entry
from runyard.host.standing.census import Census, Member
from runyard.host.standing.disk import check_in_place, stamp_of, text_of
from runyard.host.standing.files import MARKER, read_marker, read_service
from runyard.host.standing.roll import Enrolled
from runyard.host.standing.sight import Sight

_REVIEW_EVERY_S = 2.0


class Tended:
    def __init__(self, enrolled: Enrolled, site: HookSite) -> None:
        self.enrolled = enrolled
        self.ward = Ward(enrolled.dormant)
        self.lanes: frozenset[str] = frozenset()
        self.races_lost = 0
        self.problem: Problem | None = None
        self.vetted = ""  # the last Worker that was considered for the ledger
        self.retry_at: dict[type[Chore], float] = {}  # for each kind of chore that has failed
        self.entry_name = f"standing:{enrolled.folder}"
        self._site = site
        self._sight = Sight(enrolled.folder, enrolled.uid)
        self._marker_path = str(enrolled.folder / MARKER)
        self._marker: Marker | None = None
        self._marker_stamp: object = None
        self._supervisor = Supervisor.AGENT
        self._installed = False
        self._hooked_listener: Member | None = None
        self._reviewed: object = None
        self._review_at = 0.0
        setup = (
            enrolled.folder / ".env",
            enrolled.folder / ".service",
            stub_path(enrolled.folder, "started"),
        )
        self._setup_paths = [*map(str, setup)]
        self._setup_stamps: object = None

    @property
    def worker(self) -> Member | None:
        return self._sight.presence.worker

    @property
    def has_job(self) -> bool:
        return self.ward.glimpse.doing in WORKING

    def look(self, census: Census, now: float) -> None:
        doing = self._sight.look(census)
        try:
            self._read_files()
        except (OSError, HostError) as error:
            self.problem = Problem(Reason.DEAD_SERVICE, str(error))
            doing = doing if doing is Activity.BUSY else Activity.UNKNOWN
        else:
            if doing is Activity.STOPPED if self._marker else doing in JOBLESS:
                self.problem = None
        attended = self._supervisor is not Supervisor.AGENT or self._sight.presence.script is not None
        self.ward.see(Glimpse(doing, self._marker, attended), now)

    def entry_in(self, entries: list[Entry]) -> Entry | None:
        worker = self.worker.process if self.worker else ""
        return next((e for e in entries if e.name == self.entry_name or worker in e.owners), None)

    def note_hold(self, entries: list[Entry]) -> None:
        if (entry := self.entry_in(entries)) and not entry.admitted:
            self.ward.glimpse = replace(self.ward.glimpse, doing=Activity.HELD)

    def job_skips_hook(self) -> bool:
        """Only if that is certain."""
        if not self._site.is_installed(self.enrolled.folder):
            return True
        with contextlib.suppress(psutil.Error):
            if self.worker and (env := psutil.Process(self.worker.pid).environ()):
                return env.get(STAGES["started"]) != str(stub_path(self.enrolled.folder, "started"))
        return False

    def job_passed_hook(self) -> bool:
        path = self.enrolled.folder / STAGE_FILE
        with contextlib.suppress(OSError):
            if self.worker and text_of(path) == "started\n":
                return path.lstat().st_mtime >= self.worker.started_at  # or a killed job left it
        return False

    def report(self, now: float) -> StandingReport:
        enrolled, ward, diary = self.enrolled, self.ward, self._sight.diary
        listener, drain = self._sight.presence.listener, ward.drain
        return StandingReport(
            enrolled.key,
            enrolled.scope,
            enrolled.name,
            enrolled.github_id,
            ward.activity(now),
            enrolled.instance,
            enrolled.adopted,
            self.lanes,
            drain,
            self._marker.owner if self._marker and drain is not Drain.NONE else "",
            diary.job_name if diary and self.has_job else "",
            self._installed and listener is not None and listener == self._hooked_listener,
            self._supervisor,
            str(enrolled.folder),
            ward.restarts,
            self.races_lost,
            self.problem,
        )

    def _read_files(self) -> None:
        if not self._sight.presence.listener:
            check_in_place(self.enrolled.folder)
        if (stamp := stamp_of(self._marker_path)) != self._marker_stamp:
            self._marker, self._marker_stamp = read_marker(self.enrolled.folder), stamp
        diary = self._sight.diary
        state = (self._sight.presence.listener, diary and diary.counted)
        if state != self._reviewed or time.monotonic() >= self._review_at:
            if self._marker:  # two changes in one tick of the clock can leave one stamp
                self._marker = read_marker(self.enrolled.folder)
            stamps = [*map(stamp_of, self._setup_paths)]
            if state != self._reviewed or stamps != self._setup_stamps:
                self._review()
            self._reviewed, self._setup_stamps = state, stamps
            self._review_at = time.monotonic() + _REVIEW_EVERY_S

    def _review(self) -> None:
        folder, diary = self.enrolled.folder, self._sight.diary
        self._supervisor = read_service(folder)[0]
        self._installed = self._site.is_installed(folder)
        if self._installed and diary and diary.listener != self._hooked_listener:
            # It read `.env` once, as it started. The counters are asked for there, along with the hook.
            counted = diary.counted and EnvFile(folder).get(COUNTERS) == str(counters_folder(folder))
            if counted or (folder / ".env").stat().st_mtime <= diary.listener.started_at:
                self._hooked_listener = diary.listener
