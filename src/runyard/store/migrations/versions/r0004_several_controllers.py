"""Stored webhooks, and what controllers that share a store tell each other."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "deliveries",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("epoch", BigInteger, nullable=False),
        Column("takings", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("deliveries_by_epoch", "deliveries", ["epoch"])
    op.create_table(
        "controllers",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("holder", "name", "own_host", "addresses")),
        Column("seen_at", Double, nullable=False),
    )
    op.create_table(
        "questions",
        Column("name", Text, primary_key=True),
        Column("take_by", Double, nullable=False),
        Column("taken", Boolean, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Column("answer", LargeBinary),
    )
    op.create_table(
        "shared_secrets", Column("name", Text, primary_key=True), Column("secret", Text, nullable=False)
    )
    if op.get_bind().dialect.name == "postgresql":  # SQLite's integers have 64 bits already
        op.alter_column("jobs", "run_attempt", type_=BigInteger)
        op.alter_column("fetched_runs", "attempt", type_=BigInteger)
