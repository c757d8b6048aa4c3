"""One single-use runner: its phase, from what its launcher sees."""

import time
from dataclasses import replace
from typing import Any

from runyard.core.hosts import STALL_AFTER_S, Phase, RunnerReport
from runyard.core.reasons import Problem, Reason
from runyard.host.launcher import Instance, Sighting
from runyard.host.records import Record


class Runner:
    def __init__(self, record: Record, instance: Instance) -> None:
        self.record = record
        self.instance = instance
        self._seen: Sighting | None = None
        self._changed_at = 0.0

    @property
    def report(self) -> RunnerReport:
        return self.record.report

    def update(self, **fields: Any) -> None:
        self.record = replace(self.record, report=replace(self.report, **fields))

    def look(self, thorough: bool) -> None:
        if self.report.phase in (Phase.DOWN, Phase.EXITED):
            return
        try:
            seen = self.instance.look(thorough or self._seen is None)
        except OSError:
            self._seen = None
            self.update(phase=Phase.UNKNOWN)
            return
        now = time.monotonic()
        if seen != self._seen:
            self._seen, self._changed_at = seen, now
            self.update(
                job_name=seen.job_name or self.report.job_name, result=seen.result or self.report.result
            )
        phase = phase_of(seen, now - self._changed_at)
        if phase is not self.report.phase:
            self.update(phase=phase)
        if phase is Phase.DOWN and not (self.report.problem or self.report.signalled_at):
            if seen.problem:
                self.update(problem=seen.problem)
            elif not self.report.job_name:
                self.update(problem=_why_it_ended(seen, self.instance.last_output()))


def phase_of(seen: Sighting, unchanged_for_s: float) -> Phase:
    if seen.worker:
        return Phase.WORKING
    if not seen.listener:
        return Phase.DOWN
    if seen.job_signs:
        return Phase.STALLED if unchanged_for_s >= STALL_AFTER_S else Phase.ASSIGNED
    return Phase.LISTENING if seen.listened else Phase.STARTING


def _why_it_ended(seen: Sighting, output: str) -> Problem:
    if "is deprecated" in output:
        return Problem(Reason.RUNNER_OUTDATED, output)
    return Problem(Reason.VANISHED if seen.listened else Reason.LAUNCH_FAILED, output)
