"""This agent's runners, and the chores done on them. All but the slow part of cleaning is on one thread."""

import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import assert_never

import structlog

from runyard.admission import count, full_lane
from runyard.core.hosts import JOBLESS, HostSpec, Phase, RunnerOrder, RunnerReport
from runyard.core.jobs import is_repo
from runyard.core.reasons import Problem, Reason
from runyard.core.reconcile import Chore, Clean, Forget, Narrow, Signal, Start
from runyard.host.browsers import Browsers
from runyard.host.errors import problem_of
from runyard.host.identity import identify
from runyard.host.installs import Installs, Status
from runyard.host.launcher import Launch, Launcher
from runyard.host.layout import ROOT, Layout
from runyard.host.ledger import Entry, Ledger
from runyard.host.records import Record, load_record, save_record
from runyard.host.runner import Runner

log = structlog.get_logger()

RETRY_AFTER_S = 2.0


class Crew:
    def __init__(
        self,
        spec: HostSpec,
        layout: Layout,
        launcher: Launcher,
        installs: Installs | None,
        browsers: Browsers,
        unentered: Callable[[list[Entry]], list[frozenset[str]]],
        wake: Callable[[], None],
    ) -> None:
        """`unentered` gives the lanes of the standing jobs that are not among the entries.

        There are no `installs` if the runners' images have the program.
        """
        self._unentered = unentered
        self._layout = layout
        self._launcher = launcher
        self._installs = installs
        self._browsers = browsers
        self._wake = wake
        self.apply(spec)
        self._agent = identify(os.getpid()) or ""
        self._runners: dict[str, Runner] = {}
        self._cleaners = ThreadPoolExecutor(spec.slots + 1, "clean")
        self._cleaning: dict[str, Future[None]] = {}
        self._retry_at: dict[str, float] = {}

    def apply(self, spec: HostSpec) -> None:
        self._caps = spec.caps
        self._ledger = Ledger(str(self._layout.ledger), spec.caps)

    def take_back(self) -> None:
        for folder in self._layout.runners.iterdir():
            if record := load_record(folder):
                self._take(record)
            else:
                self._drop_unrecorded(folder)
        with contextlib.suppress(OSError):
            self._ledger.sweep()
        self._launcher.open()

    def _take(self, record: Record) -> None:
        name = record.report.name
        self._runners[name] = Runner(record, self._launcher.find(name, record.handle))
        if record.program and self._installs:
            self._installs.keep(name, record.program)
        self._watch(record)

    def _drop_unrecorded(self, folder: Path) -> None:
        """If it is the record that was damaged, the ledger still knows that a job may be running there."""
        try:
            if all(self._layout.runner(entry.name or "") != folder for entry in self._ledger.entries()):
                self._layout.discard(folder)
        except OSError as error:
            log.warning("files could not be removed", path=str(folder), error=str(error))

    def _watch(self, record: Record) -> None:
        if record.browsers:
            self._browsers.watch(
                Path(record.browsers), self._layout.runner(record.report.name) / ROOT / "_diag"
            )

    def close(self) -> None:
        self._cleaners.shutdown(cancel_futures=True)
        self._launcher.close()

    def look(self, thorough: bool) -> None:
        # Any may have a job. The rest are then cleaned as usual.
        for report, handle in self._launcher.strays():
            self._take(Record(report, handle))
        if thorough:
            self._launcher.refresh()
        for runner in self._runners.values():
            runner.look(thorough)
            if runner.report.phase is Phase.WORKING:
                self._browsers.steer(Path(runner.record.browsers))

    @property
    def reports(self) -> dict[str, RunnerReport]:
        return {name: runner.report for name, runner in self._runners.items()}

    @property
    def program(self) -> Status:
        status, ready = self._installs.status if self._installs else Status(), self._launcher.readiness
        return replace(status, not_ready=ready.blocker or status.not_ready, stale=ready.lack or status.stale)

    def offer(self, spec: HostSpec) -> HostSpec:
        """Without the labels of an image that is missing, or its jobs would back the whole host off."""
        lacking = self._launcher.readiness.lacking_labels
        return replace(spec, labels=spec.labels - lacking) if lacking else spec

    def audit_ledger(self) -> tuple[frozenset[str], ...]:
        """Restore our entries, after a restart or damage, and return the lanes of every other job."""
        if not self._layout.ledger.exists():
            self._layout.make_ledger()
        others = self._ledger.entries()
        for name, runner in self._runners.items():
            if runner.report.phase is Phase.EXITED:
                continue
            lanes, owners = runner.report.lanes, self._owners(runner)
            own = next((entry for entry in others if entry.is_for(name, owners)), None)
            if own:
                others.remove(own)
            if not own or (own.lanes, own.owners) != (lanes, owners):
                self._ledger.hold(name, lanes, owners)
        return (*map(self._ledger.lanes_of, others), *self._unentered(others))

    def do(self, chore: Chore) -> None:
        """A chore that fails costs only itself, and is not tried again at once."""
        name = chore.order.name if isinstance(chore, Start) else chore.name
        self._retry_at = {each: at for each, at in self._retry_at.items() if at > time.monotonic()}
        if name in self._retry_at:
            return
        try:
            match chore:
                case Start():
                    self._start(chore.order)
                case Signal():
                    self._signal(self._runners[name], chore.kill)
                case Narrow():
                    self._narrow(self._runners[name], chore.lanes)
                case Clean():
                    self._clean(self._runners[name])
                case Forget():
                    self._layout.discard(self._layout.runner(name))
                    del self._runners[name]
                case _:
                    assert_never(chore)
        except Exception:
            log.exception("a chore failed", chore=type(chore).__name__, runner=name)
            self._retry_at[name] = time.monotonic() + RETRY_AFTER_S

    def _start(self, order: RunnerOrder) -> None:
        report = RunnerReport(order.name, order.scope, order.github_id, order.lanes, Phase.STARTING)
        runner = Runner(Record(report), self._launcher.find(order.name, ""))
        try:
            if problem := self.program.not_ready or self._claim(order):
                runner.update(phase=Phase.EXITED, problem=problem)
                self._note(runner)
            else:
                self._launch(runner, order)
        except (OSError, ValueError) as error:
            runner.update(phase=Phase.DOWN, problem=problem_of(error, Reason.LAUNCH_FAILED))
        finally:
            self._runners[order.name] = runner

    def _claim(self, order: RunnerOrder) -> Problem | None:
        try:
            # The ledger alone would miss standing jobs that no hook has entered yet.
            used: dict[str, int] = {}
            own = (r.report.lanes for r in self._runners.values() if r.report.phase is not Phase.EXITED)
            for lanes in (*self.audit_ledger(), *own):
                count(used, lanes)
            full = full_lane(self._caps, used, order.lanes)
            full = full or self._ledger.claim(order.name, order.lanes, (self._agent,))
        except OSError as error:
            return problem_of(error, Reason.LEDGER_REFUSED)
        return None if full is None else Problem(Reason.LEDGER_REFUSED, f"the lane {full} is full")

    def _launch(self, runner: Runner, order: RunnerOrder) -> None:
        name, scope = runner.report.name, runner.report.scope
        leased = {folder for each in self._runners.values() for folder in each.record.leases}
        with self._layout.lease_lock():
            shares = self._launcher.shares_folders
            work_folder = self._layout.lease_work(scope, leased) if shares and is_repo(scope) else None
            browsers = self._browsers.lease(scope, leased) if shares else None
            program = self._installs.lease(name) if self._installs else None
            runner.record = Record(
                runner.report, "", str(program or ""), str(work_folder or ""), str(browsers or "")
            )
            self._save(runner)
        self._watch(runner.record)
        env = self._browsers.environment(browsers, scope)
        runner.instance = self._launcher.create(Launch(order, program, work_folder, env))
        runner.record = replace(runner.record, handle=runner.instance.handle)
        self._save(runner)
        self._ledger.hold(name, runner.report.lanes, self._owners(runner))
        runner.instance.release()

    def _signal(self, runner: Runner, kill: bool) -> None:
        runner.look(thorough=True)
        if runner.report.phase in JOBLESS:
            runner.instance.signal(kill)
            runner.update(signalled_at=time.time())
            self._note(runner)

    def _narrow(self, runner: Runner, lanes: frozenset[str]) -> None:
        self._ledger.hold(runner.report.name, lanes, self._owners(runner))
        runner.update(lanes=lanes)
        self._note(runner)

    def _clean(self, runner: Runner) -> None:
        name = runner.report.name
        if name not in self._cleaning:
            self._note(runner)  # how it ended, before the output that says so is gone
            self._cleaning[name] = self._cleaners.submit(self._sweep, runner)
            self._cleaning[name].add_done_callback(lambda _: self._wake())
        if self._cleaning[name].done():
            self._cleaning.pop(name).result()
            self._ledger.release(name, self._owners(runner))
            if self._installs:
                self._installs.release(name)
            self._browsers.forget(Path(runner.record.browsers))
            runner.record = Record(replace(runner.report, phase=Phase.EXITED))
            self._note(runner)

    def _sweep(self, runner: Runner) -> None:
        runner.instance.clean()
        if runner.record.work_folder:
            with contextlib.suppress(OSError):  # a folder that is stuck must not keep the slot too
                self._layout.return_work(Path(runner.record.work_folder))

    def _owners(self, runner: Runner) -> tuple[str, ...]:
        return (self._agent, *runner.instance.owners)

    def _save(self, runner: Runner) -> None:
        save_record(self._layout.runner(runner.report.name), runner.record)

    def _note(self, runner: Runner) -> None:
        """Save what is good to have but safe to lose, so that a full disk cannot stop a cleaning."""
        try:
            self._save(runner)
        except OSError as error:
            log.warning("a runner's record could not be saved", runner=runner.report.name, error=str(error))
