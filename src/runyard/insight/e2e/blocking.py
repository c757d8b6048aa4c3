"""Whether a browser's record in a repository is good enough for it to block a merge."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from runyard.store.blocks import DAY_S
from runyard.store.outcome_reads import LegRow
from runyard.store.outcomes import Result

DAYS = 14
RUNS = 30
SUCCESS_PERCENT = 98
SIGNIFICANCE = 0.05

Run = tuple[int, int]  # its id and attempt


class Lack(StrEnum):
    DAYS = "days"
    RUNS = "runs"
    SUCCESS = "success"
    HOST_FAILURES = "host-failures"


class Sign(StrEnum):
    """That a failure was the host's. A single-use runner has one job, so it is hosts that are compared."""

    NOT_YOUR_CODE = "not-your-code"
    PASSED_ELSEWHERE = "passed-elsewhere"  # the same job, on the same commit
    FAILS_MORE = "fails-more"  # than the other hosts, by more than chance explains


@dataclass(frozen=True, slots=True)
class HostFailures:
    host: str  # or `pool/NAME`
    sign: Sign
    jobs: int


@dataclass(frozen=True, slots=True)
class Blocking:
    ready: bool
    lacks: list[Lack]
    days: float  # since its first run
    runs: int  # those of the last 14 days, or else the last 30
    succeeded: int
    host_failures: list[HostFailures]


def runs_of(legs: Iterable[LegRow]) -> dict[Run, bool]:
    """Whether each run succeeded. It takes every shard to pass, and a re-run does not undo a failure."""
    runs: dict[Run, bool] = {}
    for leg in legs:
        if leg.result != Result.VOID:
            run = leg.run_id, leg.run_attempt
            runs[run] = runs.get(run, True) and leg.result == Result.PASSED
    return runs


def judge_blocking(legs: Sequence[LegRow], first_at: float, now: float) -> Blocking:
    """`legs` are those of one repository and browser, the newest first."""
    counted = _window([leg for leg in legs if leg.result != Result.VOID], now - DAYS * DAY_S)
    runs, days = runs_of(counted), max(0, now - first_at) / DAY_S
    succeeded, host_failures = sum(runs.values()), list(_host_failures(counted))
    lacking = {
        Lack.DAYS: days < DAYS,
        Lack.RUNS: len(runs) < RUNS,
        Lack.SUCCESS: 100 * succeeded < SUCCESS_PERCENT * len(runs),
        Lack.HOST_FAILURES: bool(host_failures),
    }
    lacks = [lack for lack, holds in lacking.items() if holds]
    return Blocking(not lacks, lacks, math.floor(days * 10) / 10, len(runs), succeeded, host_failures)


def _window(legs: Sequence[LegRow], since: float) -> list[LegRow]:
    runs: set[Run] = set()
    for leg in legs:
        if leg.at < since and len(runs) >= RUNS:
            break
        runs.add((leg.run_id, leg.run_attempt))
    return [leg for leg in legs if (leg.run_id, leg.run_attempt) in runs]


def _host_failures(legs: Sequence[LegRow]) -> Iterator[HostFailures]:
    bad = [leg for leg in legs if leg.result != Result.PASSED]
    bad_runs, bad_commits = {leg.run_id for leg in bad}, {leg.head_sha for leg in bad} - {""}
    passed_on: dict[tuple[object, str], set[str]] = {}
    for leg in legs:
        if leg.result == Result.PASSED and (leg.run_id in bad_runs or leg.head_sha in bad_commits):
            # A job with no report has no commit. A re-run has that of its run.
            for code in (leg.head_sha, leg.run_id) if leg.job_id else ():
                passed_on.setdefault((code, leg.name), set()).add(leg.place)
    signs: Counter[tuple[str, Sign]] = Counter()
    for leg in bad:
        if leg.result == Result.LOST:
            signs[leg.place, Sign.NOT_YOUR_CODE] += 1
        elif passed_on.get((leg.head_sha or leg.run_id, leg.name), set()) - {leg.place}:
            signs[leg.place, Sign.PASSED_ELSEWHERE] += 1
    # By run, since the shards of one bad commit fail together wherever they are.
    failed = Counter(place for place, _ in {(leg.place, leg.run_id) for leg in bad})
    tried = Counter(place for place, _ in {(leg.place, leg.run_id) for leg in legs})
    in_all = failed.total(), tried.total()
    for place, count in failed.items():
        if count > 1 and _chance(count, tried[place], *in_all) < SIGNIFICANCE / len(tried):
            signs[place, Sign.FAILS_MORE] = count
    return (HostFailures(place, sign, count) for (place, sign), count in sorted(signs.items()))


def _chance(failed_here: int, here: int, failed: int, total: int) -> float:
    """Fisher's exact test: that at least so many of the failures would fall on this host by luck."""
    return sum(
        math.exp(_log_ways(here, some) + _log_ways(total - here, failed - some) - _log_ways(total, failed))
        for some in range(failed_here, min(here, failed) + 1)
    )


def _log_ways(of: int, chosen: int) -> float:
    return math.lgamma(of + 1) - math.lgamma(chosen + 1) - math.lgamma(of - chosen + 1)
