"""The tables of Playwright's outcomes. As in `tables`, any change here needs a migration."""

from sqlalchemy import BigInteger, Column, ColumnElement, Double, Index, Integer, Table, Text, literal_column

from runyard.store.tables import OutsideText, metadata

_SEQ = BigInteger().with_variant(Integer, "sqlite")
# With no parameter, or its index would not serve.
IS_FLAKY: ColumnElement[bool] = literal_column("(status = 'flaky')")

test_outcomes = Table(
    "test_outcomes",
    metadata,
    Column("seq", _SEQ, primary_key=True),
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
    Index("flaky_outcomes", "at", "test", "status", sqlite_where=IS_FLAKY, postgresql_where=IS_FLAKY),
)

# One job's tests in one browser, counted as they arrive. A row outlasts its outcomes when they hit their cap.
test_legs = Table(
    "test_legs",
    metadata,
    Column("seq", _SEQ, primary_key=True),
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
