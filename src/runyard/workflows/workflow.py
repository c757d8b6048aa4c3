"""A repository's workflows, read, with the comments that silence rules."""

import bisect
import re
from collections.abc import Mapping
from dataclasses import dataclass

from runyard.workflows.reader import Table, Unreadable, as_text, listed, read_workflow

Files = Mapping[str, bytes | Unreadable]  # by path from the repository's root

_IGNORE = re.compile(rb"#\s?\s?runyard: ?ignore\[([\w, -]*)\]")


@dataclass(frozen=True, slots=True, eq=False)
class Workflow:
    file: str
    document: Table
    triggers: Table  # `on` as a table, however it was written
    ignored: frozenset[tuple[str, str]]  # job and rule; no job stands for all


def read_all(files: Files) -> tuple[dict[str, Workflow], dict[str, Unreadable]]:
    workflows, broken = {}, {}
    for file, content in files.items():
        try:
            if isinstance(content, Unreadable):
                raise content
            document = read_workflow(content)
            _check_jobs(document["jobs"])
            workflows[file] = Workflow(file, document, _triggers(document), _ignored(content, document))
        except Unreadable as error:
            broken[file] = error
    return workflows, broken


def _check_jobs(jobs: Table) -> None:
    """A job with a misspelt `runs-on` would pass every rule."""
    for key, job in jobs.items():
        if "runs-on" not in job and "uses" not in job:
            raise Unreadable(f"job {key} has neither `runs-on` nor `uses`; add one", jobs.lines[key])


def _triggers(document: Table) -> Table:
    if "on" not in document and "true" in document:
        advice = "`on:` has become `true:`, as YAML 1.1 tools rewrite it; change it back"
        raise Unreadable(advice, document.lines["true"])
    written, line = document.get("on"), document.lines.get("on", 1)
    if not written or not isinstance(written, Table | list | str):
        raise Unreadable("it names no event under `on`; add one, such as `on: push`", line)
    if isinstance(written, Table):
        return written
    triggers = Table()
    for name in map(as_text, listed(written)):
        triggers[name], triggers.lines[name] = None, line
    return triggers


def _ignored(content: bytes, document: Table) -> frozenset[tuple[str, str]]:
    """A comment belongs to the job that it is in, or that it stands right above."""
    if not _IGNORE.search(content):
        return frozenset()
    starts = sorted(
        [(0, "")]
        + [(line, "") for line in document.lines.values()]
        + [(line, key) for key, line in document["jobs"].lines.items()]
    )
    found: set[tuple[str, str]] = set()
    below_line, below_indent = 0, -1
    for number, line in reversed([*enumerate(content.splitlines(), 1)]):
        text = line.lstrip()
        indent = len(line) - len(text)
        if text and not text.startswith(b"#"):
            below_line, below_indent = number, indent
        if comment := _IGNORE.search(line):
            about = below_line if indent <= below_indent else number
            job = starts[bisect.bisect(starts, about, key=lambda start: start[0]) - 1][1]
            found.update((job, rule) for rule in comment[1].decode().replace(",", " ").split())
    return frozenset(found)
