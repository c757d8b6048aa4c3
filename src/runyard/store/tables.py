"""The tables as they are today. Any change here needs a migration, and its number in `REVISIONS`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)

from runyard.store.columns import ExactText, NameSet, OutsideText

# Oldest first. Known here so that a current store opens without importing alembic.
REVISIONS = ("0001",)


# SQLite numbers a key by itself only if it is declared INTEGER, which there has 64 bits.
_Int64 = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()


def _condition(sql: str) -> ColumnElement[bool]:
    return literal_column(f"({sql})")


# A partial index serves only a query that repeats its condition, with no parameter in it.
IS_FAILED = _condition("conclusion IN ('failure', 'timed_out') OR failure IS NOT NULL")
HAS_FAILURE = _condition("failure IS NOT NULL")
IS_WOULD = _condition("substr(detail, 1, 6) = 'would '")
IS_HOLD = _condition("held_s > 0 AND verdict <> 'would-hold'")
IS_WOULD_HOLD = _condition("verdict = 'would-hold'")
IS_FLAKY = _condition("status = 'flaky'")


def _partial_index(name: str, where: ColumnElement[bool], *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


# One row: the fleet's id and the lease.
fleet = Table(
    "fleet",
    metadata,
    Column("id", Text, primary_key=True),
    Column("holder", ExactText, nullable=False),
    Column("epoch", BigInteger, nullable=False),
    Column("held_until", Double, nullable=False),
)

intents = Table(
    "intents",
    metadata,
    Column("name", ExactText, primary_key=True),
    Column("host", ExactText, nullable=False),
    Column("scope", ExactText, nullable=False),
    Column("labels", NameSet, nullable=False),
    Column("lanes", NameSet, nullable=False),
    Column("stage", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("github_id", BigInteger),
)

timers = Table(
    "timers",
    metadata,
    Column("name", ExactText, primary_key=True),
    Column("at", Double, nullable=False),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("at", Double, nullable=False),
    Column("epoch", BigInteger, nullable=False),
    Column("takings", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("deliveries_by_epoch", "epoch"),
)

controllers = Table(
    "controllers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("holder", ExactText, nullable=False),
    Column("name", OutsideText, nullable=False),
    Column("own_host", ExactText, nullable=False),
    Column("addresses", Text, nullable=False),  # JSON
    Column("seen_at", Double, nullable=False),
)

questions = Table(
    "questions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("take_by", Double, nullable=False),
    Column("taken", Boolean, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("answer", LargeBinary),
)

shared_secrets = Table(
    "shared_secrets", metadata, Column("name", Text, primary_key=True), Column("secret", Text, nullable=False)
)

host_invites = Table(
    "host_invites",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("host", ExactText, nullable=False),
    Column("state", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

host_credentials = Table(
    "host_credentials",
    metadata,
    Column("host", ExactText, primary_key=True),
    Column("secret_hash", Text, nullable=False),
    Column("joined_at", Double, nullable=False),
)

# What may use the API besides the file `token`: login links, browsers that have used one, read-only tokens.
api_keys = Table(
    "api_keys",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", OutsideText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
)

# In each table of history, `seq` is the order of arrival. A backfill brings old jobs after newer ones.
jobs = Table(
    "jobs",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("id", BigInteger, nullable=False),
    Column("repo", OutsideText, nullable=False),
    Column("run_id", BigInteger, nullable=False),
    Column("run_attempt", _Int64, nullable=False),
    Column("name", OutsideText, nullable=False),
    Column("workflow", OutsideText, nullable=False),
    Column("labels", NameSet, nullable=False),
    Column("status", Text, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("started_at", Double),
    Column("completed_at", Double),
    Column("conclusion", OutsideText, nullable=False),
    Column("runner_name", OutsideText, nullable=False),
    Column("host", OutsideText, nullable=False),
    Column("failure", Text),
    Column("pool", OutsideText, nullable=False),  # from `instances`
    Column("held_s", Double, nullable=False),  # from `admissions`
    _partial_index("failed_jobs", IS_FAILED, "queued_at", "repo"),
    _partial_index("jobs_with_failure", HAS_FAILURE, "queued_at"),
    Index("jobs_by_host", "host"),
    Index("jobs_by_id", "id", unique=True),
    Index("jobs_by_queued_at", "queued_at"),
    Index("jobs_by_run", "run_id"),
)

# Runs whose every job is stored, up to that attempt. `jobs` cannot tell: the controller may have seen some.
fetched_runs = Table(
    "fetched_runs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("attempt", _Int64, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("fetched_runs_by_created_at", "created_at"),
)

# Decisions and runner events share a table, so that those of one instant keep their order.
events = Table(
    "events",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("type", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("what", OutsideText, nullable=False),  # a decision's action, or a runner event's kind
    Column("reason", Text, nullable=False),
    Column("runner", OutsideText, nullable=False),
    Column("host", OutsideText, nullable=False),
    Column("scope", OutsideText, nullable=False),
    Column("job_id", BigInteger),
    Column("detail", OutsideText, nullable=False),
    Index("events_by_at", "at"),
    Index("events_by_job", "job_id"),
    Index("events_by_runner", "runner", "at"),
    Index("events_by_what", "what", "at"),
    _partial_index("observed_events", IS_WOULD, "what", "at"),
)

admissions = Table(
    "admissions",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("id", ExactText, nullable=False),
    Column("host", OutsideText, nullable=False),
    Column("at", Double, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("runner", OutsideText, nullable=False),
    Column("repo", OutsideText, nullable=False),
    Column("run_id", BigInteger, nullable=False),
    Column("job", OutsideText, nullable=False),
    Column("held_s", Double, nullable=False),
    Column("held_for", Text),
    Column("detail", OutsideText, nullable=False),
    Index("admissions_by_id", "id", unique=True),
    Index("admissions_by_at", "at"),
    _partial_index("holds_by_at", IS_HOLD, "at"),
    _partial_index("holds_by_run", IS_HOLD, "run_id"),
    _partial_index("observed_holds", IS_WOULD_HOLD, "at"),
)

instances = Table(
    "instances",
    metadata,
    Column("id", OutsideText, primary_key=True),
    Column("pool", OutsideText, nullable=False),
    Column("instance_type", OutsideText, nullable=False),
    Column("spot", Boolean, nullable=False),
    Column("hourly_usd", Double, nullable=False),
    Column("slots", Integer, nullable=False),
    Column("launched_at", Double, nullable=False),
    Column("ready_at", Double),
    Column("ended_at", Double),
    Column("reason", Text),
    Index("instances_by_ended_at", "ended_at"),
)

# Derived from the tables above. After its key, a row is a `Tally`.
rollups = Table(
    "rollups",
    metadata,
    Column("dimension", Text, primary_key=True),
    Column("span_s", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("jobs", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("wait_ms", BigInteger, nullable=False),
    Column("run_ms", BigInteger, nullable=False),
    Column("held", BigInteger, nullable=False),
    Column("held_ms", BigInteger, nullable=False),
    Column("minutes", BigInteger, nullable=False),
    Column("mac_minutes", BigInteger, nullable=False),
    Column("lost", BigInteger, nullable=False),
    Column("lost_ms", BigInteger, nullable=False),
    Column("queue_ms", BigInteger, nullable=False),
    Column("busy_ms", BigInteger, nullable=False),
    Column("offered_ms", BigInteger, nullable=False),
    Column("paid_microusd", BigInteger, nullable=False),
    Column("boot_microusd", BigInteger, nullable=False),
    Column("reclaims", BigInteger, nullable=False),
    Column("waits", LargeBinary, nullable=False),
    Column("runs", LargeBinary, nullable=False),
)

samples = Table(
    "samples",
    metadata,
    Column("span_s", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("place", OutsideText, primary_key=True),
    Column("taken", Integer, nullable=False),
    Column("slots", BigInteger, nullable=False),  # summed over the samples taken
    Column("used", BigInteger, nullable=False),
    Column("pressure", Integer, nullable=False),  # from here on, the worst
    Column("load_per_core", Double),
    Column("usable_disk_gb", Double),
)

alerts = Table(
    "alerts",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("id", Text, nullable=False),
    Column("closed_at", Double),
    Column("is_current", Boolean, nullable=False),  # open, or with news still to send
    Column("body", Text, nullable=False),  # JSON
    Index("alerts_by_id", "id", unique=True),
    Index("alerts_by_closed_at", "closed_at"),
    Index("current_alerts", "is_current"),
)

test_outcomes = Table(
    "test_outcomes",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("id", OutsideText, nullable=False),
    Column("leg", BigInteger, nullable=False),
    Column("test", BigInteger, nullable=False),  # a hash of repo, project, file and title
    Column("at", Double, nullable=False),
    Column("repo", OutsideText, nullable=False),
    Column("project", OutsideText, nullable=False),
    Column("file", OutsideText, nullable=False),
    Column("title", OutsideText, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("duration_ms", Integer, nullable=False),
    Index("test_outcomes_by_id", "id", unique=True),
    Index("test_outcomes_by_at", "at"),
    Index("test_outcomes_by_test", "test", "status", "at"),
    _partial_index("flaky_outcomes", IS_FLAKY, "at", "test", "status"),
)

# One job's tests in one browser, counted as they arrive. A row outlasts its outcomes when they hit their cap.
test_legs = Table(
    "test_legs",
    metadata,
    Column("seq", _Int64, primary_key=True),
    Column("id", BigInteger, nullable=False),  # a hash of the `Leg` and its host
    Column("repo", OutsideText, nullable=False),
    Column("head_sha", OutsideText, nullable=False),
    Column("run_id", BigInteger, nullable=False),
    Column("run_attempt", Integer, nullable=False),
    Column("runner", OutsideText, nullable=False),
    Column("browser", OutsideText, nullable=False),
    Column("install_s", Double),
    *(
        Column(name, Integer, nullable=False)
        for name in ("passed", "flaky", "failed", "skipped", "expected_failure")
    ),
    Column("at", Double, nullable=False),  # of its first test
    Column("result", Text, nullable=False),
    # From `jobs`, once its job is known. Until then the hook's word stands, and the span is its tests'.
    Column("job_id", BigInteger),
    Column("name", OutsideText, nullable=False),
    Column("workflow", OutsideText, nullable=False),
    Column("place", OutsideText, nullable=False),
    Column("began_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("wait_s", Double),
    Index("test_legs_by_id", "id", unique=True),
    Index("test_legs_by_at", "at"),
    Index("test_legs_by_browser", "repo", "browser", "at"),
    Index("test_legs_by_run", "run_id"),
)
