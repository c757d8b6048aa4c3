import json as json_text
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from runyard.cli.options import Json
from runyard.cli.terminal import Document, Failure, report
from runyard.workflows import checkout
from runyard.workflows.changes import FULL_LABEL, Forced, Why, asked_for_by, compare, force_all
from runyard.workflows.reader import Table, Unreadable

MAX_EVENT_MB = 25  # GitHub's limit for a payload
ASKED = {
    Why.FULL_LABEL: f"the pull request has the label {FULL_LABEL}",
    Why.FULL_DISPATCH: "a full run was asked for",
}


def changed_jobs(
    workflow: Annotated[Path, Parameter(help="The workflow's file, from here or from the checkout's root.")],
    /,
    *,
    base: Annotated[str, Parameter(help="The commit before the edit. If it is missing, all are forced.")],
    head: Annotated[str, Parameter(help="The commit after the edit. Default: HEAD.")] = "HEAD",
    label: Annotated[
        tuple[str, ...], Parameter(help="A label of the pull request; ci:full forces all. Repeatable.")
    ] = (),
    full: Annotated[bool, Parameter(help="Force all, as a dispatch with the input `full` does.")] = False,
    event: Annotated[
        Path | None, Parameter(help="The event to read both from. Default: $GITHUB_EVENT_PATH.")
    ] = None,
    config: Annotated[Path | None, Parameter(show=False)] = None,  # every command takes it
    json: Json = False,
) -> None:
    """Say which jobs an edit to a workflow file must force, also in $GITHUB_OUTPUT. Needs only git."""
    flagged = {"inputs": {"full": full}, "pull_request": {"labels": [{"name": name} for name in label]}}
    asked = asked_for_by(flagged) or asked_for_by(_read_event(event or os.environ.get("GITHUB_EVENT_PATH")))
    try:
        commit, path = checkout.locate(workflow, head)
        after = checkout.workflow_at(commit, path)
        forced = force_all(after, asked, ASKED[asked]) if asked else _since(base, path, after)
    except checkout.CheckoutError as error:
        raise Failure(str(error), 2) from None
    except Unreadable as error:
        raise Failure(f"Cannot use {workflow}:{error.line} at {head}: {error}", 2) from None
    if output := os.environ.get("GITHUB_OUTPUT"):
        _write_outputs(output, forced)
    report(asdict(forced), _lines, json)


def _since(base: str, path: str, after: Table) -> Forced:
    try:
        if not (commit := checkout.commit_of(base)):
            raise Unreadable("the checkout has no such commit; if it is shallow, raise fetch-depth")
        return compare(checkout.workflow_at(commit, path), after)
    except Unreadable as error:
        return force_all(after, Why.UNREADABLE_BASE, f"the base {base!r} is unreadable: {error}")


def _read_event(file: Path | str | None) -> object:
    if not file:
        return None
    try:
        with open(file, "rb") as stream:
            return json_text.loads(stream.read(MAX_EVENT_MB * 1024 * 1024))
    except (OSError, ValueError, RecursionError) as error:
        raise Failure(
            f"Cannot read the event in {file} ({error}). It must be JSON of up to {MAX_EVENT_MB} MB; "
            "check --event or $GITHUB_EVENT_PATH.",
            2,
        ) from None


def _write_outputs(file: str, forced: Forced) -> None:
    """As JSON each value is one line of ASCII, so no name can start another output."""
    values = {"jobs": forced.jobs, "steps": forced.steps, "all": forced.all}
    lines = [f"{name}={json_text.dumps(value, separators=(',', ':'))}\n" for name, value in values.items()]
    try:
        with open(file, "a") as stream:
            stream.write("".join(lines) + f"reason={forced.reason}\n")
    except OSError as error:
        raise Failure(f"Cannot write to {file} ({error.strerror}). Check $GITHUB_OUTPUT.", 2) from None


def _lines(forced: Document) -> Iterator[str]:
    if forced["all"]:
        yield f"Every job is forced: {forced['detail']}."
    else:
        yield "Forced by an edit to their definition:" if forced["jobs"] else "No job is forced."
    yield from (f"  job {job}" for job in forced["jobs"])
    yield from (f"  step {step}" for step in forced["steps"])
