"""Values that have the right type and that no agent would report.

They would end up in the store, in the keys of timers and in requests to GitHub, where one host could stop the
controller for all.
"""

import math
import re
from collections.abc import Iterator

from runyard.core.hosts import MOST_CACHE_NAME, MOST_CACHES, HostReport, RunnerReport
from runyard.core.outcomes import LONGEST_DURATION_MS, MOST_ATTEMPTS, Leg, SpecOutcome
from runyard.core.standing import StandingReport, standing_key
from runyard.wire.messages import Unreadable

_NAME = r"(?!\.\.?(?:/|$))[\w.-]+"  # but for . and .., which would lead elsewhere in an address
_SCOPE = re.compile(rf"{_NAME}(/{_NAME})?", re.ASCII)
_LONGEST_SCOPE = 200
_IDS_END = 2**63
_SECONDS_END = 2**37  # within the years that a date can have


def check_report(report: HostReport) -> None:
    if flaw := next(_flaws(report), None):
        raise Unreadable(f"its report has an impossible {flaw}")


def _flaws(report: HostReport) -> Iterator[str]:
    if any(slots < 0 for slots in report.spec.caps.values()):
        yield "number of slots"
    vitals = report.vitals
    readings = (vitals.free_disk_gb, vitals.usable_disk_gb, vitals.load_per_core)
    if not all(math.isfinite(reading or 0) for reading in readings):
        yield "reading of its disk or load"
    if len(report.caches) > MOST_CACHES or not all(
        len(cache.name) <= MOST_CACHE_NAME and 0 <= cache.gb < math.inf for cache in report.caches
    ):
        yield "list of caches"
    runners: tuple[RunnerReport | StandingReport, ...] = (*report.runners, *report.standing)
    for runner in runners:
        if len(runner.scope) > _LONGEST_SCOPE or not _SCOPE.fullmatch(runner.scope):
            yield "repository or organisation"
        if not 0 <= runner.github_id < _IDS_END:
            yield "runner id"
    if any(each.key != standing_key(each.scope, each.name) for each in report.standing):
        yield "key for a standing runner"
    for each in report.admissions:
        if not (
            0 <= each.run_id < _IDS_END and 0 <= each.at < _SECONDS_END and 0 <= each.held_s < _SECONDS_END
        ):
            yield "decision of its job hook"
    if not all(_is_sound(leg, some) for batch in report.outcomes for leg, some in batch.legs):
        yield "outcome of a test"


def _is_sound(leg: Leg, outcomes: tuple[SpecOutcome, ...]) -> bool:
    return (
        0 <= leg.run_id < _IDS_END
        and 0 <= leg.run_attempt <= MOST_ATTEMPTS
        and 0 <= (leg.install_s or 0) < _SECONDS_END
        and all(
            len(each.id) <= _LONGEST_SCOPE
            and 0 <= each.at < _SECONDS_END
            and 0 <= each.attempts <= MOST_ATTEMPTS
            and 0 <= each.duration_ms <= LONGEST_DURATION_MS
            for each in outcomes
        )
    )
