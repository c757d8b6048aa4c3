"""Adding to the history. Entries may come twice, late or out of order; the rows end up the same."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, CursorResult, bindparam, select

from runyard.core.jobs import JobStatus
from runyard.core.standing import Verdict
from runyard.store.bulk import insert_rows
from runyard.store.rows import Values, batches
from runyard.store.tables import IS_HOLD, admissions, events, instances, jobs
from runyard.store.tallies import Columns, Difference

WOULD = "would "  # begins the detail of what the tiers only observed
OBSERVED_ACTIONS = ("autoscale-would-add", "autoscale-would-remove")
WOULD_HOLD = "admission-would-hold"

_JOBS = select(jobs)
_JOBS_BY_ID = _JOBS.where(jobs.c.id.in_(bindparam("ids", expanding=True)))
_DELETE_JOBS = jobs.delete().where(jobs.c.id.in_(bindparam("ids", expanding=True)))
_HOLDS = select(admissions).where(IS_HOLD, admissions.c.run_id.in_(bindparam("run_ids", expanding=True)))
_POOLS = select(instances.c.id, instances.c.pool).where(
    instances.c.id.in_(bindparam("hosts", expanding=True))
)
_NEW_JOB: Values = {"pool": "", "held_s": 0.0}


def upsert_jobs(connection: Connection, difference: Difference, rows: Sequence[Values]) -> None:
    found = connection.execute(_JOBS_BY_ID, {"ids": [row["id"] for row in rows]})
    stored = {row["id"]: row for row in _values(found)}
    hosts = list({row["host"] for row in rows if row["host"]})
    pools = {host: pool for host, pool in connection.execute(_POOLS, {"hosts": hosts})} if hosts else {}  # noqa: C416
    merged = dict(stored)
    for row in rows:
        job = merged[row["id"]] = _merge(merged[row["id"]], row) if row["id"] in merged else row | _NEW_JOB
        before = stored.get(row["id"])
        kept_pool = before["pool"] if before and before["host"] == job["host"] else ""
        job["pool"] = pools.get(job["host"], kept_pool)
    added = [row for job_id, row in merged.items() if job_id not in stored]
    insert_rows(connection, jobs, added)
    for row in added:
        difference.job(row, 1)
    _change_jobs(connection, difference, [(row, merged[job_id]) for job_id, row in stored.items()])
    _settle_holds(connection, difference, {row["run_id"] for row in merged.values() if row["runner_name"]})


def upsert_instances(connection: Connection, difference: Difference, rows: Sequence[Values]) -> None:
    """The newer word wins, but what it leaves blank stays: a repeat of the launch does not undo the end."""
    by_id = instances.c.id.in_({row["id"] for row in rows})
    stored = {row.id: row._asdict() for row in connection.execute(select(instances).where(by_id))}
    merged = dict(stored)
    for row in rows:
        known = {name: value for name, value in row.items() if value is not None}
        merged[row["id"]] = merged.get(row["id"], row) | known
    connection.execute(instances.delete().where(by_id))
    connection.execute(instances.insert(), list(merged.values()))
    for sign, states in ((-1, stored), (1, merged)):
        for row in states.values():
            difference.instance(row, sign)
    early = connection.execute(_JOBS.where(jobs.c.host.in_(merged.keys() - stored.keys()))).all()
    placed = [(job._asdict(), job._asdict() | {"pool": merged[job.host]["pool"]}) for job in early]
    _change_jobs(connection, difference, placed)


def add_admissions(connection: Connection, difference: Difference, rows: Sequence[Values]) -> None:
    """A host reports each until it hears that it is stored, so most may come more than once."""
    new = {row["id"]: row for row in rows}
    for stored in connection.scalars(select(admissions.c.id).where(admissions.c.id.in_(new))).all():
        del new[stored]
    if new:
        connection.execute(admissions.insert(), list(new.values()))
    for row in new.values():
        _count_admission(difference, row)
    _settle_holds(connection, difference, {row["run_id"] for row in new.values() if row["held_s"] > 0})


def add_events(connection: Connection, difference: Difference, rows: Sequence[Values]) -> None:
    insert_rows(connection, events, rows)
    for row in rows:
        _count_event(difference, row)


def _count_admission(difference: Difference, row: Columns) -> None:
    if row["verdict"] == Verdict.WOULD_HOLD:
        difference.observed(row["at"], WOULD_HOLD, row["held_for"] or "")


def _count_event(difference: Difference, row: Columns) -> None:
    if row["what"] in OBSERVED_ACTIONS:
        difference.observed(row["at"], row["what"], row["reason"])
    elif row["what"] == "tiers" and row["detail"].startswith(WOULD):
        verb = row["detail"].removeprefix(WOULD).partition(" ")[0]
        difference.observed(row["at"], f"tiers-would-{verb}", row["reason"])


def _settle_holds(connection: Connection, difference: Difference, run_ids: Collection[int]) -> None:
    """The hook knows no job's id. Of its runner's jobs in the run, a hold's is the nearest in time."""
    holds = connection.execute(_HOLDS, {"run_ids": list(run_ids)}).all() if run_ids else []
    if not holds:
        return
    takers: defaultdict[tuple[int, str], list[Values]] = defaultdict(list)
    of_runs = _JOBS.where(jobs.c.run_id.in_({hold.run_id for hold in holds}), jobs.c.started_at.is_not(None))
    for row in connection.execute(of_runs).all():
        takers[row.run_id, row.runner_name.lower()].append(row._asdict())
    held_s: dict[int, float] = {}
    for hold in holds:
        began_at = hold.at - hold.held_s
        near = [
            (abs(job["started_at"] - began_at), job["id"]) for job in takers[hold.run_id, hold.runner.lower()]
        ]
        if near:
            held_s[min(near)[1]] = max(held_s.get(min(near)[1], 0.0), hold.held_s)
    pairs = [(job, job | {"held_s": held_s.get(job["id"], 0.0)}) for some in takers.values() for job in some]
    _change_jobs(connection, difference, pairs)


def _change_jobs(connection: Connection, difference: Difference, pairs: list[tuple[Values, Values]]) -> None:
    changed = [(old, new) for old, new in pairs if old != new]
    for some in batches([new for _, new in changed]):  # each keeps its `seq`; an UPDATE each costs far more
        connection.execute(_DELETE_JOBS, {"ids": [job["id"] for job in some]})
        insert_rows(connection, jobs, some)
    for old, new in changed:
        difference.job(old, -1)
        difference.job(new, 1)


def _values(found: CursorResult[Any]) -> list[Values]:
    names = tuple(found.keys())
    return [dict(zip(names, row, strict=True)) for row in found.all()]


def _merge(old: Values, new: Values) -> Values:
    """The newer word wins, except over a completed job. The loser still fills in the winner's blanks."""
    is_late = old["status"] == JobStatus.COMPLETED and new["status"] != JobStatus.COMPLETED
    loser, winner = (new, old) if is_late else (old, new)
    return old | loser | {name: value for name, value in winner.items() if value not in (None, "")}
