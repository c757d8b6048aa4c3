"""The store as first released. A migration never changes, so it imports nothing of runyard's."""

import secrets
import string
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text
from sqlalchemy.types import TypeEngine

revision = "0001"
down_revision = None

_INT64 = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    _create_journal()
    _create_controllers()
    _create_credentials()
    _create_jobs()
    _create_events()
    _create_charts()
    _create_outcomes()


def _create_journal() -> None:
    fleet = op.create_table(
        "fleet",
        _key(Text(), "id"),
        *_required(Text(), "holder"),
        *_required(BigInteger(), "epoch"),
        *_required(Double(), "held_until"),
    )
    fleet_id = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
    op.bulk_insert(fleet, [{"id": fleet_id, "holder": "", "epoch": 0, "held_until": 0}])
    op.create_table(
        "intents",
        _key(Text(), "name"),
        *_required(Text(), "host scope labels lanes stage"),
        *_required(Double(), "created_at"),
        Column("github_id", BigInteger),
    )
    op.create_table("timers", _key(Text(), "name"), *_required(Double(), "at"))


def _create_controllers() -> None:
    op.create_table(
        "deliveries",
        _key(_INT64, "seq"),
        *_required(Double(), "at"),
        *_required(BigInteger(), "epoch"),
        *_required(Integer(), "takings"),
        *_required(LargeBinary(), "body"),
    )
    _index("deliveries_by_epoch", "deliveries", "epoch")
    op.create_table(
        "controllers",
        _key(Text(), "id"),
        *_required(Text(), "holder name own_host addresses"),
        *_required(Double(), "seen_at"),
    )
    op.create_table(
        "questions",
        _key(Text(), "name"),
        *_required(Double(), "take_by"),
        *_required(Boolean(), "taken"),
        *_required(LargeBinary(), "body"),
        Column("answer", LargeBinary),
    )


def _create_credentials() -> None:
    op.create_table("shared_secrets", _key(Text(), "name"), *_required(Text(), "secret"))
    op.create_table(
        "host_invites",
        _key(Text(), "secret_hash"),
        *_required(Text(), "host state"),
        *_required(Double(), "expires_at"),
    )
    op.create_table(
        "host_credentials",
        _key(Text(), "host"),
        *_required(Text(), "secret_hash"),
        *_required(Double(), "joined_at"),
    )
    op.create_table(
        "api_keys",
        _key(Text(), "secret_hash"),
        *_required(Text(), "kind name"),
        *_required(Double(), "created_at"),
        Column("expires_at", Double),
    )


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        _key(_INT64, "seq"),
        *_required(BigInteger(), "id run_id"),
        *_required(_INT64, "run_attempt"),
        *_required(Text(), "repo name workflow labels status conclusion runner_name host pool"),
        *_required(Double(), "queued_at held_s"),
        Column("started_at", Double),
        Column("completed_at", Double),
        Column("failure", Text),
    )
    _index("jobs_by_id", "jobs", "id", unique=True)
    _index("jobs_by_host", "jobs", "host")
    _index("jobs_by_queued_at", "jobs", "queued_at")
    _index("jobs_by_run", "jobs", "run_id")
    is_failed = "conclusion IN ('failure', 'timed_out') OR failure IS NOT NULL"
    _index("failed_jobs", "jobs", "queued_at repo", is_failed)
    _index("jobs_with_failure", "jobs", "queued_at", "failure IS NOT NULL")
    op.create_table(
        "fetched_runs",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        *_required(_INT64, "attempt"),
        *_required(Double(), "created_at"),
    )
    _index("fetched_runs_by_created_at", "fetched_runs", "created_at")
    op.create_table(
        "instances",
        _key(Text(), "id"),
        *_required(Text(), "pool instance_type"),
        *_required(Boolean(), "spot"),
        *_required(Double(), "hourly_usd launched_at"),
        *_required(Integer(), "slots"),
        Column("ready_at", Double),
        Column("ended_at", Double),
        Column("reason", Text),
    )
    _index("instances_by_ended_at", "instances", "ended_at")


def _create_events() -> None:
    op.create_table(
        "events",
        _key(_INT64, "seq"),
        *_required(Double(), "at"),
        *_required(Text(), "type what reason runner host scope detail"),
        Column("job_id", BigInteger),
    )
    _index("events_by_at", "events", "at")
    _index("events_by_job", "events", "job_id")
    _index("events_by_runner", "events", "runner at")
    _index("events_by_what", "events", "what at")
    _index("observed_events", "events", "what at", "substr(detail, 1, 6) = 'would '")
    op.create_table(
        "admissions",
        _key(_INT64, "seq"),
        *_required(Double(), "at held_s"),
        *_required(BigInteger(), "run_id"),
        *_required(Text(), "id host verdict runner repo job detail"),
        Column("held_for", Text),
    )
    is_hold = "held_s > 0 AND verdict <> 'would-hold'"
    _index("admissions_by_id", "admissions", "id", unique=True)
    _index("admissions_by_at", "admissions", "at")
    _index("holds_by_at", "admissions", "at", is_hold)
    _index("holds_by_run", "admissions", "run_id", is_hold)
    _index("observed_holds", "admissions", "at", "verdict = 'would-hold'")
    op.create_table(
        "alerts",
        _key(_INT64, "seq"),
        *_required(Text(), "id body"),
        *_required(Boolean(), "is_current"),
        Column("closed_at", Double),
    )
    _index("alerts_by_id", "alerts", "id", unique=True)
    _index("alerts_by_closed_at", "alerts", "closed_at")
    _index("current_alerts", "alerts", "is_current")


def _create_charts() -> None:
    op.create_table(
        "rollups",
        _key(Text(), "dimension"),
        _key(Integer(), "span_s"),
        _key(BigInteger(), "start"),
        _key(Text(), "name"),
        *_required(BigInteger(), "jobs failed wait_ms run_ms held held_ms minutes mac_minutes lost lost_ms"),
        *_required(BigInteger(), "queue_ms busy_ms offered_ms paid_microusd boot_microusd reclaims"),
        *_required(LargeBinary(), "waits runs"),
    )
    op.create_table(
        "samples",
        _key(Integer(), "span_s"),
        _key(BigInteger(), "start"),
        _key(Text(), "place"),
        *_required(Integer(), "taken pressure"),
        *_required(BigInteger(), "slots used"),
        Column("load_per_core", Double),
        Column("usable_disk_gb", Double),
    )


def _create_outcomes() -> None:
    op.create_table(
        "test_outcomes",
        _key(_INT64, "seq"),
        *_required(Text(), "id repo project file title status"),
        *_required(BigInteger(), "leg test"),
        *_required(Double(), "at"),
        *_required(Integer(), "attempts duration_ms"),
    )
    _index("test_outcomes_by_id", "test_outcomes", "id", unique=True)
    _index("test_outcomes_by_at", "test_outcomes", "at")
    _index("test_outcomes_by_test", "test_outcomes", "test status at")
    _index("flaky_outcomes", "test_outcomes", "at test status", "status = 'flaky'")
    op.create_table(
        "test_legs",
        _key(_INT64, "seq"),
        *_required(Text(), "repo head_sha runner browser result name workflow place"),
        *_required(BigInteger(), "id run_id"),
        *_required(Integer(), "run_attempt passed flaky failed skipped expected_failure"),
        *_required(Double(), "at began_at ended_at"),
        Column("job_id", BigInteger),
        Column("install_s", Double),
        Column("wait_s", Double),
    )
    _index("test_legs_by_id", "test_legs", "id", unique=True)
    _index("test_legs_by_at", "test_legs", "at")
    _index("test_legs_by_browser", "test_legs", "repo browser at")
    _index("test_legs_by_run", "test_legs", "run_id")


def _key(kind: TypeEngine[Any], name: str) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(kind: TypeEngine[Any], names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _index(name: str, table: str, columns: str, where: str = "", unique: bool = False) -> None:
    condition = text(where) if where else None
    op.create_index(
        name, table, columns.split(), unique=unique, sqlite_where=condition, postgresql_where=condition
    )
