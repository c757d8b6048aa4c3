"""Instances, what the dashboard charts, and who may log in to it."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "api_keys",
        Column("secret_hash", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double),
    )
    op.create_table(
        "instances",
        Column("id", Text, primary_key=True),
        Column("pool", Text, nullable=False),
        Column("instance_type", Text, nullable=False),
        Column("spot", Boolean, nullable=False),
        Column("hourly_usd", Double, nullable=False),
        Column("slots", Integer, nullable=False),
        Column("launched_at", Double, nullable=False),
        Column("ready_at", Double),
        Column("ended_at", Double),
        Column("reason", Text),
    )
    op.create_index("instances_by_ended_at", "instances", ["ended_at"])
    _extend_history()
    _create_charts()
    op.create_table(
        "alerts",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("closed_at", Double),
        Column("is_current", Boolean, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_index("alerts_by_id", "alerts", ["id"], unique=True)
    op.create_index("alerts_by_closed_at", "alerts", ["closed_at"])
    op.create_index("current_alerts", "alerts", ["is_current"])


def _extend_history() -> None:
    op.add_column("jobs", Column("pool", Text, nullable=False, server_default=""))
    op.add_column("jobs", Column("held_s", Double, nullable=False, server_default="0"))
    op.drop_index("jobs_by_failure")
    op.drop_index("events_by_runner")
    op.create_index("jobs_by_host", "jobs", ["host"])
    op.create_index("events_by_runner", "events", ["runner", "at"])
    op.create_index("events_by_what", "events", ["what", "at"])
    is_hold = "held_s > 0 AND verdict <> 'would-hold'"
    for name, table, columns, where in (
        (
            "failed_jobs",
            "jobs",
            ["queued_at"],
            "conclusion IN ('failure', 'timed_out') OR failure IS NOT NULL",
        ),
        ("jobs_with_failure", "jobs", ["queued_at"], "failure IS NOT NULL"),
        ("observed_events", "events", ["what", "at"], "substr(detail, 1, 6) = 'would '"),
        ("holds_by_at", "admissions", ["at"], is_hold),
        ("holds_by_run", "admissions", ["run_id"], is_hold),
        ("observed_holds", "admissions", ["at"], "verdict = 'would-hold'"),
    ):
        op.create_index(name, table, columns, sqlite_where=text(where), postgresql_where=text(where))


def _create_charts() -> None:
    """The rollups start empty: opening a store that was migrated rebuilds them."""
    sums = (
        "jobs failed wait_ms run_ms held held_ms minutes mac_minutes lost lost_ms "
        "queue_ms busy_ms offered_ms paid_microusd boot_microusd reclaims"
    )
    op.create_table(
        "rollups",
        Column("dimension", Text, primary_key=True),
        *_block(),
        Column("name", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in sums.split()),
        *(Column(name, LargeBinary, nullable=False) for name in ("waits", "runs")),
    )
    op.create_table(
        "samples",
        *_block(),
        Column("place", Text, primary_key=True),
        *(Column(name, Integer, nullable=False) for name in ("taken", "pressure")),
        *(Column(name, BigInteger, nullable=False) for name in ("slots", "used")),
        *(Column(name, Double) for name in ("load_per_core", "usable_disk_gb")),
    )


def _block() -> list[Column[int]]:
    return [Column("span_s", Integer, primary_key=True), Column("start", BigInteger, primary_key=True)]
