"""Instances, what the dashboard charts, and who may log in to it."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, Text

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
    op.create_index("events_by_what", "events", ["what", "at"])
