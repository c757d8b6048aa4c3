"""All of the agent's work for standing runners. Its methods are for the agent's thread, and none is slow."""

import time
from collections.abc import Callable, Mapping

import structlog

from runyard.config.settings import HostSettings
from runyard.core.rules import Mode
from runyard.core.standing import LAPSING, StandingOrders, StandingReport, TaskResult
from runyard.core.tending import Mark, tend
from runyard.host.errors import HostError
from runyard.host.ledger import Entry, Ledger
from runyard.host.standing.adding import Yard
from runyard.host.standing.census import Census
from runyard.host.standing.chores import RETRY_AFTER_S, Chores
from runyard.host.standing.control import save_job_env
from runyard.host.standing.disk import stamp_of
from runyard.host.standing.errands import Errands
from runyard.host.standing.lapse import Watcher
from runyard.host.standing.roll import Enrolled, Roll
from runyard.host.standing.tended import Tended

log = structlog.get_logger()


class Tender:
    def __init__(self, yard: Yard, settings: HostSettings, wake: Callable[[], None]) -> None:
        self.settings = settings
        self.results: tuple[TaskResult, ...] = ()
        self._yard = yard
        self._roll = Roll(yard.state_dir)
        self._roll_stamp: object = None
        self._runners: dict[str, Tended] = {}
        self._census = Census()
        self._chores = Chores(self._roll, wake)
        self._errands = Errands(yard, wake)
        self._watcher = Watcher(yard.state_dir)
        self._orders: StandingOrders | None = None
        self._labels: Mapping[str, frozenset[str]] | None = None
        self._lanes_from: object = None
        self._saved_env: Mapping[str, str] | None = None
        self._store_at = 0.0

    @property
    def is_empty(self) -> bool:
        return not self._runners

    @property
    def has_jobs(self) -> bool:
        return any(runner.has_job for runner in self._runners.values())

    @property
    def reports(self) -> tuple[StandingReport, ...]:
        now = time.time()
        return tuple(runner.report(now) for runner in self._runners.values())

    @property
    def label_lanes(self) -> dict[str, frozenset[str]] | None:
        """By folder, for the hook, which cannot know a runner's labels. None until orders have come."""
        if (labels := self._labels) is None:
            return None
        lanes, by_folder = self.settings.spec.lanes, {}
        for key, runner in self._runners.items():
            own = labels.get(key, frozenset())
            if names := frozenset(lane.name for lane in lanes if lane.labels & own):
                by_folder[str(runner.enrolled.folder)] = names
        return by_folder

    def unentered(self, entries: list[Entry]) -> list[frozenset[str]]:
        """The lanes of each job that is not among these entries of the ledger."""
        return [r.lanes for r in self._runners.values() if r.has_job and not r.entry_in(entries)]

    def follow(self, orders: StandingOrders | None) -> None:
        self._orders = orders
        if orders is not None:
            self._labels = orders.labels

    def look(self) -> None:
        self._chores.collect()
        self.results = self._errands.results(self._orders.tasks if self._orders else ())
        self._read_roll()
        if not self._runners:
            return
        self._set_lanes()
        now = time.time()
        self._census.take()
        for runner in self._runners.values():
            runner.look(self._census, now)
        if self.has_jobs:
            try:
                self._meet_ledger()
            except OSError as error:
                log.warning("the ledger could not be checked", error=str(error))

    def act(self, silent_for_s: float) -> None:
        now, settings = time.time(), self.settings
        wards = {key: runner.ward for key, runner in self._runners.items()}
        chores = tend(self._orders, wards, silent_for_s, settings.autonomy_s, now)
        markers = [ward.glimpse.marker for ward in wards.values()]
        markers += [chore.marker for chore in chores if isinstance(chore, Mark)]
        try:
            if time.monotonic() >= self._store_at:
                self._store(lapsing=any(marker and marker.owner == LAPSING for marker in markers))
        except (OSError, HostError) as error:
            # The chores go on: a full disk is when drains matter most.
            self._store_at = time.monotonic() + RETRY_AFTER_S
            log.warning("standing runners could not be recorded", error=str(error))
        for chore in chores:
            self._chores.begin(self._runners[chore.key], chore, settings.env, now)
        self._errands.begin(self._orders.tasks if self._orders else (), settings)

    def close(self) -> None:
        self._errands.close()
        self._chores.close()
        self._watcher.close()

    def _store(self, lapsing: bool) -> None:
        self._watcher.keep(self.settings.autonomy_s if lapsing else None)
        if self._runners and self._saved_env != self.settings.env:
            save_job_env(self._yard.state_dir, self.settings.env)
            self._saved_env = self.settings.env
        for runner in self._runners.values():
            if runner.enrolled.dormant and not runner.ward.dormant:
                self._roll.awaken(runner.enrolled.folder)

    def _read_roll(self) -> None:
        if (stamp := stamp_of(self._roll.path)) == self._roll_stamp:
            return
        self._roll_stamp, self._lanes_from = stamp, None
        try:
            self._runners = {enrolled.key: self._tended(enrolled) for enrolled in self._roll.read()}
        except HostError as error:
            log.warning("standing runners could not be read", error=str(error))

    def _tended(self, enrolled: Enrolled) -> Tended:
        runner = self._runners.get(enrolled.key)
        if not runner or (runner.enrolled.folder, runner.enrolled.uid) != (enrolled.folder, enrolled.uid):
            return Tended(enrolled, self._yard.site)
        runner.enrolled = enrolled
        runner.ward.dormant &= enrolled.dormant
        return runner

    def _set_lanes(self) -> None:
        spec, labels = self.settings.spec, self._labels or {}
        if self._lanes_from != (spec, labels):
            self._lanes_from = spec, labels
            for key, runner in self._runners.items():
                scope, name = runner.enrolled.scope, runner.enrolled.name
                runner.lanes = spec.lanes_for(scope, labels.get(key, frozenset()), name)

    def _meet_ledger(self) -> None:
        """Enter the jobs that no hook has or will, so that hooks wait for them too.

        An entry takes a slot ahead of those who wait, so a job whose hook may yet ask is left to `unentered`.
        """
        ledger = Ledger(str(self._yard.layout.ledger), self.settings.spec.caps)
        working = {key: (runner, runner.worker) for key, runner in self._runners.items() if runner.worker}
        # Before the ledger is read, so that it shows whatever those hooks did.
        passed = {key for key, (runner, _) in working.items() if runner.job_passed_hook()}
        entries = ledger.entries()
        for key, (runner, worker) in working.items():
            entry = runner.entry_in(entries)
            if key in passed:
                uncounted = not (entry and entry.admitted)
            else:
                runner.note_hold(entries)
                uncounted = not entry and runner.vetted != worker.process and self._is_unhooked(runner)
            if uncounted:
                ledger.hold(runner.entry_name, runner.lanes, (worker.process,))
            runner.vetted = worker.process

    def _is_unhooked(self, runner: Tended) -> bool:
        return self.settings.admission.mode is Mode.OFF or runner.job_skips_hook()
