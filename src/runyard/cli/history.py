import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, clock, counted, duration, report, table

if TYPE_CHECKING:
    from runyard.config.settings import Settings

app = App(name="history", help="List, export and backfill past jobs.")

DAYS = validators.Number(gte=1, lte=36500)


@app.command
def jobs(
    *,
    limit: Annotated[
        int, Parameter(help="How many. Default: 20.", validator=validators.Number(gte=1, lte=10_000))
    ] = 20,
    failed: Annotated[bool, Parameter(help="Only those that failed.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the most recently queued jobs."""
    from dataclasses import asdict

    from runyard.app.history.stored import recent_jobs

    with _stored(config) as settings:
        found = [asdict(job) for job in recent_jobs(settings, limit, failed)]
    none = "No stored job failed." if failed else "No job is stored. `runyard history backfill` fetches some."
    report(found, lambda found: _job_lines(found) if found else [none], json)


@app.command
def export(
    file: Annotated[Path | None, Parameter(help="Gzipped if it ends in .gz. Default: print it.")] = None,
    /,
    *,
    days: Annotated[int | None, Parameter(help="Only the last N days.", validator=DAYS)] = None,
    repo: Annotated[tuple[str, ...], Parameter(help="Only this OWNER/NAME. Repeatable.")] = (),
    config: ConfigFile = None,
    json: Annotated[bool, Parameter(help="With FILE, print the summary as JSON.")] = False,
) -> None:
    """Write the finished jobs as the CSV that `runyard replay` reads."""
    from contextlib import closing
    from dataclasses import asdict

    from runyard.app.history.export import export_file, print_trace
    from runyard.app.history.stored import trace_jobs
    from runyard.config.values import exact_repo

    if json and file is None:
        raise Failure("The history is always CSV; --json is for the summary. Name a FILE, or drop --json.", 2)
    since = None if days is None else time.time() - days * 86400
    with (
        _stored(config) as settings,
        closing(trace_jobs(settings, since, _repos(settings, repo, exact_repo))) as found,
    ):
        if file is None:
            print_trace(found)
        else:
            report(asdict(export_file(found, file)), _export_lines, json)


@app.command
def backfill(
    *,
    days: Annotated[int, Parameter(help="How far back. Default: 30.", validator=DAYS)] = 30,
    repo: Annotated[
        tuple[str, ...], Parameter(help="OWNER/NAME or OWNER/*, in place of the config's. Repeatable.")
    ] = (),
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Fetch past jobs from GitHub. Safe to stop, to repeat, and to run beside the controller."""
    from runyard.cli.history_backfill import run_backfill
    from runyard.config.values import repo_or_wildcard

    with _settings(config) as settings:
        sys.exit(run_backfill(settings, _repos(settings, repo, repo_or_wildcard), days, json))


@contextmanager
def _stored(config: Path | None) -> Iterator["Settings"]:
    from runyard.cli.client import fill_store

    with _settings(config) as settings:
        fill_store(settings)
        yield settings


@contextmanager
def _settings(config: Path | None) -> Iterator["Settings"]:
    from runyard.app.history import HistoryError
    from runyard.config.load import load_settings

    try:
        yield load_settings(config)
    except HistoryError as error:
        raise Failure(str(error)) from None


def _repos(settings: "Settings", given: tuple[str, ...], read: Callable[[str, str], str]) -> list[str]:
    try:
        return [read(text, settings.github.url) for text in given]
    except ValueError as error:
        raise Failure(f"--repo: {error}", 2) from None


def _export_lines(exported: Document) -> Iterator[str]:
    yield f"Wrote {counted(exported['jobs'], 'job')} to {exported['file']}."
    if not exported["replayable"]:
        yield "That is more than `runyard replay` reads from a file. Narrow it with --days or --repo."


def _job_lines(found: list[Document]) -> Iterator[str]:
    from runyard.cli.status import sentence

    heads = ["QUEUED", "ID", "REPO", "JOB", "WAIT", "DURATION", "HOST", "CONCLUSION"]
    head, *rows = table([heads, *map(_cells, found)], indent="")
    yield head
    for row, job in zip(rows, found, strict=True):
        yield row
        if job["failure"]:
            yield f"  Not your code: {sentence(job['failure'])}."


def _cells(job: Document) -> list[str]:
    queued_at, started_at, completed_at = job["queued_at"], job["started_at"], job["completed_at"]
    waited_until = started_at or completed_at
    return [
        clock(queued_at, dated=True),
        str(job["id"]),
        job["repo"],
        " / ".join(filter(None, (job["workflow"], job["name"]))),
        duration(waited_until - queued_at) if waited_until else "-",
        duration(completed_at - started_at) if started_at and completed_at else "-",
        job["host"] or (f"({job['runner']})" if job["runner"] else "-"),
        job["conclusion"] or job["status"],
    ]
