"""A made-up week for the demo's reports. Its workflows are named as generated, and it never ran anywhere."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from runyard.app.demo.outcomes import outcomes_of
from runyard.app.demo.work import LANE_LABEL, POOL, REPOS, STANDBY, STANDING_REPO, STUDIO
from runyard.core.history import AdmissionRecord, Decision, Entry, InstanceRecord, JobRecord, RunnerEvent
from runyard.core.hosts import Pressure, Vitals
from runyard.core.jobs import Job, JobStatus
from runyard.core.reasons import Reason
from runyard.core.standing import Admission, Verdict
from runyard.store.blocks import DAY_S, FIVE_MINUTES_S, HOUR_S
from runyard.store.database import Database
from runyard.store.history import History
from runyard.store.samples import Sample, add_samples
from runyard.store.tallies import place_of

DAYS = 7
RAISED_DAYS_AGO = 2.6  # when the first host got its third slot, and admission was enforced
POOL_SLOTS = 3
POOL_HOURLY_USD = 0.31
BOOT_S = 70
IDLE_S = 300

_FIRST_ID = 10**12  # far from those of the sandbox
_WORKFLOWS = {
    "ci": (("lint", 70), ("test", 420), ("build", 300)),
    "e2e": (("chromium", 540), ("webkit", 600)),
    "release": (("package", 660),),
}


@dataclass(slots=True)
class _Rental:
    id: str
    launched_at: float
    free_at: list[float]
    reclaimed: bool = False

    @property
    def ended_at(self) -> float:
        return max(self.free_at) + (0 if self.reclaimed else IDLE_S)


@dataclass(slots=True)
class _Week:
    now: float
    random: Random = field(default_factory=lambda: Random(0))
    entries: list[Entry] = field(default_factory=list)
    rentals: list[_Rental] = field(default_factory=list)
    spans: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # of jobs, by place
    free_at: dict[str, list[float]] = field(default_factory=dict)  # of each slot, by own host

    @property
    def raised_at(self) -> float:
        return self.now - RAISED_DAYS_AGO * DAY_S


def write_past(state_dir: Path) -> None:
    week = _Week(time.time())
    week.free_at = {STUDIO: [0, 0, week.raised_at], STANDBY: [0, 0]}
    for change in ("host.slots: 2 -> 3", 'admission.mode: "observe" -> "enforce"'):
        week.entries.append(Decision(week.raised_at, "settings", Reason.OPERATOR, detail=change))
    ids = itertools.count(_FIRST_ID)
    for queued_at in _pushes(week):
        repo, run_id = week.random.choices((*REPOS, STANDING_REPO), (5, 3, 2, 2))[0], next(ids)
        workflow = week.random.choices(list(_WORKFLOWS), (7, 2, 1))[0]
        in_lane = workflow == "release" and repo != STANDING_REPO  # whose runners lack the label
        labels = frozenset(("self-hosted", LANE_LABEL) if in_lane else ("self-hosted",))
        title = f"{workflow} (generated)"
        for name, usual_s in _WORKFLOWS[workflow]:
            job = Job(next(ids), repo, run_id, 1, name, title, labels, JobStatus.QUEUED, queued_at)
            _run(week, job, usual_s * week.random.lognormvariate(0, 0.25))
    week.entries += (entry for rental in week.rentals for entry in _rented(rental, week.now))
    with closing(Database.open(state_dir)) as database:
        History(database).append([*week.entries, *outcomes_of(week.entries)])
        for at in _sampled_at(week.now):
            add_samples(database, at, list(_samples(week, at)))


def _pushes(week: _Week) -> Iterator[float]:
    """Busiest at this time of each day, so that the latest hours have something to show."""
    at = week.now - DAYS * DAY_S
    while (at := at + week.random.expovariate(1 / 240)) < week.now - 600:
        if week.random.random() < 0.2 + 0.8 * math.cos((week.now - at) / DAY_S * math.pi - 0.6) ** 4:
            yield at


def _run(week: _Week, job: Job, duration_s: float) -> None:
    random, queued_at = week.random, job.queued_at
    host = min(week.free_at, key=lambda name: max(queued_at, min(week.free_at[name])))
    slots, place, rental = week.free_at[host], host, None
    if min(slots) > queued_at + BOOT_S and job.repo != STANDING_REPO and LANE_LABEL not in job.labels:
        rental = _rental_for(week, queued_at)
        host, slots, place = rental.id, rental.free_at, place_of("", POOL)
    started_at = max(queued_at, min(slots)) + random.uniform(2, 7)
    conclusion, failure = random.choices(("success", "failure"), (24, 1))[0], None
    if rental and random.random() < 0.025:
        conclusion, failure, rental.reclaimed = "failure", Reason.RUNNER_LOST, True
        duration_s /= 2
    ended_at = slots[slots.index(min(slots))] = min(started_at + duration_s, week.now)
    if started_at >= ended_at:
        return
    runner = f"{host}-generated"
    if job.repo == STANDING_REPO:
        week.entries += _decided(job, host, runner, started_at, enforced=queued_at > week.raised_at)
    week.spans.setdefault(place, []).append((started_at, ended_at))
    job = replace(job, status=JobStatus.COMPLETED, started_at=started_at, completed_at=ended_at)
    week.entries.append(JobRecord(replace(job, conclusion=conclusion, runner_name=runner), host, failure))


def _rental_for(week: _Week, at: float) -> _Rental:
    up = [each for each in week.rentals[-2:] if each.ended_at > at and not each.reclaimed]
    soonest = min(up, key=lambda each: min(each.free_at), default=None)
    if soonest and (len(up) == 2 or min(soonest.free_at) <= at + BOOT_S):
        return soonest
    week.rentals.append(_Rental(f"i-{week.random.getrandbits(32):08x}", at, [at + BOOT_S] * POOL_SLOTS))
    return week.rentals[-1]


def _decided(job: Job, host: str, runner: str, started_at: float, enforced: bool) -> Iterator[Entry]:
    reason = Reason.HOST_SATURATION if started_at > job.queued_at + 30 else None
    verdict = Verdict.WOULD_HOLD if reason and not enforced else Verdict.ADMITTED
    held_s = started_at - job.queued_at - 2 if reason and enforced else 0
    admission = Admission(
        str(job.id), started_at, verdict, runner, job.repo, job.run_id, job.name, held_s, reason
    )
    yield AdmissionRecord(host, admission)
    if started_at > job.queued_at + 60:
        yield Decision(
            started_at, "autoscale-would-add", Reason.REPO_CAPACITY, runner, host, job.repo, job.id
        )
        yield RunnerEvent(started_at, "tiers", Reason.QUEUE_AGE, "(tiers)", STANDBY, detail="would wake")


def _rented(rental: _Rental, now: float) -> Iterator[Entry]:
    reason, at = Reason.RECLAIMED if rental.reclaimed else Reason.INSTANCE_IDLE, rental.launched_at
    ended_at = min(rental.ended_at, now)
    yield Decision(at, "launch", Reason.JOB_QUEUED, detail=f"1 spot for {POOL}")
    yield Decision(ended_at, "instance-ended", reason, host=rental.id, detail=POOL)
    yield InstanceRecord(
        rental.id, POOL, "generated", True, POOL_HOURLY_USD, POOL_SLOTS, at, at + BOOT_S, ended_at, reason
    )


def _sampled_at(now: float) -> Iterator[float]:
    """As often as the charts have a point: each hour, and each five minutes of the last day."""
    yield from range(int(now) - DAYS * DAY_S, int(now) - DAY_S, HOUR_S)
    yield from range(int(now) - DAY_S, int(now), FIVE_MINUTES_S)


def _samples(week: _Week, at: float) -> Iterator[Sample]:
    rented = POOL_SLOTS * sum(each.launched_at <= at < each.ended_at for each in week.rentals)
    offered = {STUDIO: 2 + (at > week.raised_at), STANDBY: 2, place_of("", POOL): rented}
    for place, slots in offered.items():
        used = min(slots, sum(began_at <= at < ended_at for began_at, ended_at in week.spans.get(place, ())))
        strained = place == STUDIO and used == 3 and week.random.random() < 0.15
        vitals = Vitals(Pressure.WARNING if strained else Pressure.NORMAL, 180, 180, 0.1 + 0.3 * used)
        yield Sample(place, slots, used, [vitals] if slots else [])
