"""History's entries as rows, and back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any, TypeVar

from sqlalchemy import Row

from runyard.core.history import AdmissionRecord, Decision, InstanceRecord, JobRecord, RunnerEvent
from runyard.core.jobs import Job, JobStatus
from runyard.core.reasons import Reason
from runyard.core.standing import Admission, Verdict

MAX_DETAIL_LENGTH = 2000
IDS_PER_QUERY = 500
JOB_FIELDS = tuple(field.name for field in fields(Job))
EVENT_TYPES: dict[str, Callable[..., Decision | RunnerEvent]] = {"decision": Decision, "runner": RunnerEvent}

_REASONS = frozenset(Reason)

Values = dict[str, Any]
T = TypeVar("T")


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + IDS_PER_QUERY] for start in range(0, len(items), IDS_PER_QUERY))


def is_storable(number: int) -> bool:
    """An id from outside may be too long for the database even to compare."""
    return number.bit_length() < 64


def job_values(record: JobRecord) -> Values:
    return {name: getattr(record.job, name) for name in JOB_FIELDS} | {
        "host": record.host,
        "failure": record.failure,
    }


def job_record(row: Row[Any]) -> JobRecord:
    values: Values = row._asdict() | {"status": JobStatus(row.status)}
    host, failure = values.pop("host"), known_reason(values.pop("failure"))
    return JobRecord(Job(**values), host, failure)


def admission_values(record: AdmissionRecord) -> Values:
    admission = record.admission
    return asdict(admission) | {
        "host": record.host,
        "run_id": admission.run_id if is_storable(admission.run_id) else 0,
        "detail": admission.detail[:MAX_DETAIL_LENGTH],
    }


def admission_record(row: Row[Any]) -> AdmissionRecord:
    values: Values = {field.name: getattr(row, field.name) for field in fields(Admission)}
    values |= {"verdict": Verdict(row.verdict), "held_for": known_reason(row.held_for)}
    return AdmissionRecord(row.host, Admission(**values))


def instance_record(row: Row[Any]) -> InstanceRecord:
    """By position, since a month can have many thousands."""
    values: list[Any] = list(row)
    values[-1] = known_reason(values[-1])
    return InstanceRecord(*values)


def event_values(entry: Decision | RunnerEvent) -> Values:
    kind, what = ("decision", entry.action) if isinstance(entry, Decision) else ("runner", entry.kind)
    return {
        "type": kind,
        "at": entry.at,
        "what": what,
        "reason": entry.reason,
        "runner": entry.runner,
        "host": entry.host,
        "scope": entry.scope,
        "job_id": entry.job_id,
        "detail": entry.detail[:MAX_DETAIL_LENGTH],
    }


def event(row: Row[Any], kind: Callable[..., T]) -> T:
    values = (row.at, row.what, Reason(row.reason), row.runner, row.host, row.scope, row.job_id, row.detail)
    return kind(*values)


def known_reason(stored: str | None) -> Reason | None:
    """None also for one that a later version wrote."""
    return Reason(stored) if stored in _REASONS else None
