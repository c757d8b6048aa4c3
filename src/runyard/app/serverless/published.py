"""What the Lambda leaves in the table for `status`, `why` and `history`, and how it is told what to do."""

import base64
import secrets
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from runyard.aws.account import AWS_ERRORS
from runyard.aws.letters import Request
from runyard.aws.table import Table
from runyard.core.commands import DrainHost, PoolCommand, Reply, ResumeHost
from runyard.core.history import Decision, Entry, InstanceRecord, JobRecord, OutcomesRecord, RunnerEvent
from runyard.core.jobs import JobKey
from runyard.core.journal import Unwritable
from runyard.insight.alerts.life import Alert
from runyard.insight.jobs import JobView
from runyard.insight.state import State

MOST_PACKED_BYTES = 350_000  # an item holds 400 kB
MOST_JOBS = 2000
MOST_DURATIONS = 2000
REQUEST_LASTS_S = 90.0  # long enough for the schedule, should the wake fail
REPLY_KEPT_S = 3600.0

Relayed = PoolCommand | DrainHost | ResumeHost  # the other commands are for the user's own hosts


@dataclass(frozen=True, slots=True)
class Snapshot:
    state: State
    jobs: list[JobView]  # the live ones, the oldest first
    stale_at: float  # by when there should be a newer one


_SNAPSHOT_KEY, _DURATIONS_KEY = ("stack", "snapshot"), ("stack", "durations")
_ALERTS_KEY = ("stack", "alerts")
_Durations = list[tuple[JobKey, float]]
_COMMANDS = {kind.__name__: kind for kind in get_args(Relayed)}
_KEPT = (JobRecord, Decision, RunnerEvent, InstanceRecord, OutcomesRecord)
_ENTRIES = {kind.__name__: kind for kind in _KEPT}


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Each is slow to build, and a command needs one or two."""
    return TypeAdapter(kind)


def _pack(document: bytes) -> str:
    return base64.b64encode(zlib.compress(document)).decode()


def _unpack(body: str) -> bytes:
    return zlib.decompress(base64.b64decode(body))


def write_snapshot(table: Table, snapshot: Snapshot) -> None:
    """A fleet too large for one item loses the later half of its lists, until it fits."""
    while len(body := _pack(_adapter(Snapshot).dump_json(snapshot))) > MOST_PACKED_BYTES and (
        snapshot.jobs or snapshot.state.hosts
    ):
        state, jobs = snapshot.state, snapshot.jobs
        hosts = state.hosts if jobs else state.hosts[: len(state.hosts) // 2]
        state = replace(state, waiting=state.waiting[: len(jobs) // 2], hosts=hosts)
        snapshot = replace(snapshot, state=state, jobs=jobs[: len(jobs) // 2])
    table.put(*_SNAPSHOT_KEY, body)


def read_snapshot(table: Table) -> Snapshot | None:
    body = table.get(*_SNAPSHOT_KEY)
    return None if body is None else _adapter(Snapshot).validate_json(_unpack(body))


def write_durations(table: Table, durations_s: dict[JobKey, float]) -> None:
    table.put(
        *_DURATIONS_KEY, _pack(_adapter(_Durations).dump_json([*durations_s.items()][-MOST_DURATIONS:]))
    )


def read_durations(table: Table) -> dict[JobKey, float]:
    body = table.get(*_DURATIONS_KEY)
    return {} if body is None else dict(_adapter(_Durations).validate_json(_unpack(body)))


def write_alerts(table: Table, alerts: list[Alert]) -> None:
    table.put(*_ALERTS_KEY, _pack(_adapter(list[Alert]).dump_json(alerts)))


def read_alerts(table: Table) -> list[Alert]:
    body = table.get(*_ALERTS_KEY)
    return [] if body is None else _adapter(list[Alert]).validate_json(_unpack(body))


class TableHistory:
    """Batches of entries, named so that they sort in the order of their writing."""

    def __init__(self, table: Table, keep_days: int) -> None:
        self._table = table
        self._keep_s = keep_days * 86_400
        # A write that failed may have been made, so its repeat replaces it.
        self._unconfirmed: str | None = None

    def append(self, entries: Sequence[Entry]) -> None:
        kept = [entry for entry in entries if type(entry) in _KEPT]
        if not kept:
            return
        name = self._unconfirmed = self._unconfirmed or f"{time.time_ns():020d}"
        try:
            for part, body in enumerate(_bodies(kept)):
                self._table.put("history", f"{name} {part:03d}", body, time.time() + self._keep_s)
        except AWS_ERRORS as error:
            raise Unwritable(str(error)) from error
        self._unconfirmed = None

    def prune(self, now: float, keep_days: int) -> bool:
        return False  # DynamoDB expires them


def _bodies(entries: Sequence[Entry]) -> Iterator[str]:
    body = _pack(to_json([(kind.__name__, [*alike]) for kind, alike in groupby(entries, type)]))
    if len(body) <= MOST_PACKED_BYTES:
        yield body
    elif half := len(entries) // 2:
        yield from _bodies(entries[:half])
        yield from _bodies(entries[half:])


def history_after(table: Table, name: str) -> Iterator[tuple[str, list[Entry]]]:
    for found, body in table.items("history", name or "\0"):
        runs = ((_adapter(_ENTRIES[kind]), alike) for kind, alike in from_json(_unpack(body)))
        yield found, [adapter.validate_python(each) for adapter, alike in runs for each in alike]


def request_for(command: Relayed) -> Request:
    return Request(
        secrets.token_hex(), type(command).__name__, asdict(command), time.time() + REQUEST_LASTS_S
    )


def command_in(request: Request) -> Relayed:
    """Raises `KeyError` or `ValueError` for one of another version."""
    command: Relayed = _adapter(_COMMANDS[request.command]).validate_python(request.arguments)
    return command


def write_reply(table: Table, request: Request, reply: Reply) -> None:
    table.put("replies", request.id, _adapter(Reply).dump_json(reply).decode(), time.time() + REPLY_KEPT_S)


def read_reply(table: Table, request: Request) -> Reply | None:
    body = table.get("replies", request.id)
    return None if body is None else _adapter(Reply).validate_json(body)
