import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from runyard.cli.client import NotRunning, ask
from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, complain, counted, report, say
from runyard.workflows.findings import Level

if TYPE_CHECKING:
    from runyard.app.lint.repos import RepoLint
    from runyard.config.settings import Settings
    from runyard.insight.state import State
    from runyard.workflows.capacity import Capacity

FOUND = 1
CANNOT_CHECK = 2


def lint(
    folder: Annotated[
        Path | None, Parameter(name="DIR", help="A checkout. Default: the current one.")
    ] = None,
    /,
    *,
    fleet: Annotated[bool, Parameter(help="Read the fleet's repositories from GitHub instead.")] = False,
    annotations: Annotated[bool, Parameter(help="Print GitHub annotations, for a workflow's step.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Find what in your workflows wastes this fleet, or cannot run on it.

    Exits with 1 for an error or a warning, and with 2 if it could not check.
    """
    from runyard.app.lint.capacity import capacity_of
    from runyard.config.load import load_settings

    if fleet and folder:
        raise Failure("Give a folder or --fleet, not both.", CANNOT_CHECK)
    if annotations and (json or fleet):
        raise Failure("--annotations goes with neither --json nor --fleet. Leave one out.", CANNOT_CHECK)
    settings, state = load_settings(config), _live_state(config)
    capacity = capacity_of(settings, state)
    if fleet:
        repos = _on_github(settings, state, capacity)
        findings = [{**asdict(each), "repo": repo.repo} for repo in repos for each in repo.findings]
        files, unread = sum(repo.files for repo in repos), [repo for repo in repos if repo.problem]
    else:
        (findings, files), unread = _in_checkout(folder or Path(), capacity, state), []

    if annotations:
        say(*map(_annotation, findings), _summary(findings, files))
    else:
        report(findings, lambda _: [*_lines(findings), _summary(findings, files)], json)
    if unread:
        raise Failure("\n".join(f"{repo.repo} is unchecked: {repo.problem}" for repo in unread), CANNOT_CHECK)
    if any(each["level"] is not Level.NOTICE for each in findings):
        sys.exit(FOUND)


def _live_state(config: Path | None) -> "State | None":
    try:
        answer = ask(config, "GET", "/api/state")
    except Failure as failure:
        if not isinstance(failure, NotRunning):
            complain(f"Going by the config alone. {failure}")
        return None

    from pydantic import TypeAdapter

    from runyard.insight.state import State

    return TypeAdapter(State).validate_python(answer)


def _in_checkout(folder: Path, capacity: "Capacity", state: "State | None") -> tuple[list[Document], int]:
    from runyard.workflows.checkout import CheckoutError, origin_of, workflows_in
    from runyard.workflows.lint import lint_files

    try:
        files = workflows_in(folder)
    except CheckoutError as error:
        raise Failure(str(error), CANNOT_CHECK) from None
    # The origin of a developer's own fork says nothing of where the workflows will run.
    repo = origin_of(folder)
    is_served = capacity.policy.covers(repo) or (state and any(each.name == repo for each in state.repos))
    return [*map(asdict, lint_files(files, capacity, repo if is_served else ""))], len(files)


def _on_github(settings: "Settings", state: "State | None", capacity: "Capacity") -> list["RepoLint"]:
    import asyncio

    from runyard.app.lint.repos import lint_fleet
    from runyard.github.errors import GitHubError

    policy = settings.policy
    if not (state or policy.repos or policy.owners or policy.orgs):
        raise Failure("The config names no repository. Set github.repos, or lint a checkout.", CANNOT_CHECK)
    try:
        return asyncio.run(lint_fleet(settings, state, capacity))
    except GitHubError as error:
        raise Failure(f"Cannot read the fleet's repositories: {error}", CANNOT_CHECK) from None


def _lines(findings: list[Document]) -> Iterator[str]:
    for each in findings:
        place = os.path.join(each.get("repo", ""), each["file"])
        yield f"{place}:{each['line']}: {each['level']}: {each['message']} [{each['rule']}]"


def _summary(findings: list[Document], files: int) -> str:
    levels = Counter(each["level"] for each in findings)
    found = ", ".join(counted(levels[level], level) for level in Level if levels[level])
    return f"{counted(files, 'workflow file')}: {found or 'nothing found'}."


def _annotation(finding: Document) -> str:
    file = _escaped(finding["file"], "%\r\n:,")
    message = _escaped(finding["message"], "%\r\n")
    return f"::{finding['level']} file={file},line={finding['line']},title={finding['rule']}::{message}"


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in special})
