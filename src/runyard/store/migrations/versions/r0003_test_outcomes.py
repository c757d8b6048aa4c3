"""Playwright's outcomes, and their sums by job and browser."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text
from sqlalchemy.types import TypeEngine

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "test_outcomes",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_required(Text(), "id repo project file title status"),
        *_required(BigInteger(), "leg test"),
        *_required(Double(), "at"),
        *_required(Integer(), "attempts duration_ms"),
    )
    op.create_index("test_outcomes_by_id", "test_outcomes", ["id"], unique=True)
    op.create_index("test_outcomes_by_at", "test_outcomes", ["at"])
    op.create_index("test_outcomes_by_test", "test_outcomes", ["test", "status", "at"])
    flaky = text("status = 'flaky'")
    op.create_index(
        "flaky_outcomes",
        "test_outcomes",
        ["at", "test", "status"],
        sqlite_where=flaky,
        postgresql_where=flaky,
    )
    op.create_table(
        "test_legs",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_required(Text(), "repo head_sha runner browser result name workflow place"),
        *_required(BigInteger(), "id run_id"),
        *_required(Integer(), "run_attempt passed flaky failed skipped expected_failure"),
        *_required(Double(), "at began_at ended_at"),
        Column("job_id", BigInteger),
        Column("install_s", Double),
        Column("wait_s", Double),
    )
    op.create_index("test_legs_by_id", "test_legs", ["id"], unique=True)
    op.create_index("test_legs_by_at", "test_legs", ["at"])
    op.create_index("test_legs_by_browser", "test_legs", ["repo", "browser", "at"])
    op.create_index("test_legs_by_run", "test_legs", ["run_id"])


def _required(kind: TypeEngine[Any], names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]
