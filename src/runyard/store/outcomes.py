"""Adding test outcomes. They may come twice, and before or after their job; the rows end up the same."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, fields
from enum import StrEnum

from sqlalchemy import Connection, bindparam, select

from runyard.core.history import OutcomesRecord
from runyard.core.outcomes import OTHER_BROWSER, Leg, SpecOutcome, SpecStatus
from runyard.store.rows import Values, batches
from runyard.store.tables import jobs, test_legs, test_outcomes
from runyard.store.tallies import place_of

COUNTS = {status: status.name.lower() for status in SpecStatus}  # their columns in `test_legs`

_OUTCOME_FIELDS = [field.name for field in fields(SpecOutcome)]
_KNOWN = select(test_outcomes.c.id).where(test_outcomes.c.id.in_(bindparam("ids", expanding=True)))
_LEGS_OF_RUNS = select(test_legs).where(test_legs.c.run_id.in_(bindparam("run_ids", expanding=True)))
_UPDATE_LEG = test_legs.update().where(test_legs.c.id == bindparam("leg_id"))


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    LOST = "lost"  # it failed through no fault of its own code
    VOID = "void"  # cancelled, or every test was skipped


def add_outcomes(connection: Connection, records: Sequence[OutcomesRecord]) -> set[int]:
    """Returns the ids of their runs, for `settle_legs`."""
    for record in records:
        for leg, outcomes in record.batch.legs:
            new = {each.id: each for each in outcomes}
            for ids in batches(list(new)):
                for known in connection.scalars(_KNOWN, {"ids": ids}).all():
                    del new[known]
            if new:
                _add(connection, record.host, leg, new.values())
    return {leg.run_id for record in records for leg, _ in record.batch.legs}


def _add(connection: Connection, host: str, leg: Leg, outcomes: Collection[SpecOutcome]) -> None:
    leg_id = _hash(host, *astuple(leg))
    connection.execute(test_outcomes.insert(), [_outcome_values(leg_id, leg, each) for each in outcomes])
    first_at = min(each.at for each in outcomes)
    stored = connection.execute(select(test_legs).where(test_legs.c.id == leg_id)).first()
    row = stored._asdict() if stored else _new_leg(leg_id, host, leg, first_at)
    for each in outcomes:
        row[COUNTS[each.status]] += 1
        row["ended_at"] = max(row["ended_at"], each.at + each.duration_ms / 1000)
    row |= {"at": min(row["at"], first_at), "began_at": min(row["began_at"], first_at)}
    if stored:
        connection.execute(_UPDATE_LEG, row | {"leg_id": leg_id})
    else:
        connection.execute(test_legs.insert(), row)


def _outcome_values(leg_id: int, leg: Leg, outcome: SpecOutcome) -> Values:
    own = {name: getattr(outcome, name) for name in _OUTCOME_FIELDS}
    test = _hash(leg.repo, outcome.project, outcome.file, outcome.title)
    return own | {"leg": leg_id, "test": test, "repo": leg.repo}


def _new_leg(leg_id: int, host: str, leg: Leg, at: float) -> Values:
    given = ("repo", "head_sha", "run_id", "run_attempt", "runner", "browser", "install_s")
    return (
        {name: getattr(leg, name) for name in given}
        | dict.fromkeys(COUNTS.values(), 0)
        | dict.fromkeys(("at", "began_at", "ended_at"), at)
        | {"id": leg_id, "result": Result.VOID, "name": leg.job, "workflow": "", "place": host}
    )


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:8], signed=True)


def settle_legs(connection: Connection, run_ids: Collection[int]) -> None:
    """Gives each leg of these runs what its job is known to have done."""
    for some in batches(list(run_ids)):
        legs = [row._asdict() for row in connection.execute(_LEGS_OF_RUNS, {"run_ids": some})]
        if not legs:
            continue
        takers: defaultdict[tuple[int, str], list[Values]] = defaultdict(list)
        of_runs = jobs.c.run_id.in_({leg["run_id"] for leg in legs}) & jobs.c.started_at.is_not(None)
        for row in connection.execute(select(jobs).where(of_runs)):
            takers[row.run_id, row.runner_name.lower()].append(row._asdict())
        pairs = [(leg, _job_of(leg, takers[leg["run_id"], leg["runner"].lower()])) for leg in legs]
        blamed = {
            job["id"] for leg, job in pairs if job and leg["failed"] and leg["browser"] != OTHER_BROWSER
        }
        for leg, job in pairs:
            settled = leg | (_from_job(leg, job) if job else {}) | {"result": _result(leg, job, blamed)}
            if settled != leg:
                connection.execute(_UPDATE_LEG, settled | {"leg_id": leg["id"]})


def _job_of(leg: Values, takers: list[Values]) -> Values | None:
    """The hook knows no job's id. Of its runner's jobs in the run, a leg's is the nearest in time."""

    def distance(job: Values) -> tuple[float, ...]:
        off_s = max(0, job["started_at"] - leg["at"], leg["at"] - (job["completed_at"] or math.inf))
        return off_s, -job["started_at"], job["run_attempt"]

    fitting = (job for job in takers if leg["run_attempt"] in (0, job["run_attempt"]))
    return min(fitting, key=distance, default=None)


def _from_job(leg: Values, job: Values) -> Values:
    began_at = job["started_at"] + job["held_s"]
    return {
        "job_id": job["id"],
        "name": job["name"],
        "workflow": job["workflow"],
        "place": place_of("", job["pool"]) or leg["place"],
        "began_at": began_at,
        "ended_at": job["completed_at"] or leg["ended_at"],
        "wait_s": max(0, began_at - job["queued_at"]),
    }


def _result(leg: Values, job: Values | None, blamed: Collection[int]) -> Result:
    """`blamed` are the jobs whose failure some browser's tests explain. It counts against that one alone."""
    if job and job["failure"]:
        return Result.LOST
    if leg["failed"] or (job and job["conclusion"] in ("failure", "timed_out") and job["id"] not in blamed):
        return Result.FAILED
    ran = leg["passed"] or leg["flaky"] or leg["expected_failure"]
    return Result.PASSED if ran and not (job and job["conclusion"] == "cancelled") else Result.VOID
