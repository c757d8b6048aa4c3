"""YAML as GitHub reads it: the scalars of YAML 1.2, aliases without merge keys, and no key twice.

Values are built from the parser's events, as GitHub builds them, so the limits hold while the file is read.
The parser is libyaml, of which GitHub's is a port.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

# GitHub's own limits.
MAX_FILE_KB = 1024
MAX_DEPTH = 50
MAX_NODES = 50_000  # with aliases written out, as for the next
MAX_CHARACTERS = 5 * 1024 * 1024

READ_BYTES = MAX_FILE_KB * 1024 + 1  # enough to tell that a file is over the limit

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_BASED = re.compile(r"0x[0-9a-fA-F]{1,8}|0o[0-7]{1,11}")
_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("str", "bool", "int", "float", "null")]
_TOO_DEEP = f"it is nested over the limit of {MAX_DEPTH} levels; flatten it"
# What people type, of which the parser's own words say little.
_SLIPS = {
    r"^ *\t": "a tab indents this line; use spaces",
    "\xa0": "this line has a no-break space, as text from a web page can; type a plain one",
    r"^(<{7}|={7}|>{7})": "a merge conflict is marked here; resolve it",
    r"^```": "this line is a Markdown fence; remove it",
    r"[:-] +\*[ /*.]": "a value that starts with `*` is read as an alias; put it in quotes",
    r": \[[^'\"]*\$\{\{": "an expression inside `[ ]` needs quotes; add them",
}


class Unreadable(Exception):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class Table(dict[str, Any]):
    """A mapping that knows the line of each key."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


def table(value: object) -> Table:
    """What has the wrong shape counts as absent: syntax is for actionlint to judge."""
    return value if isinstance(value, Table) else Table()


def listed(value: object) -> list[Any]:
    """For the keys that take one value or a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def number_in(text: str) -> float | None:
    return float(text) if _DECIMAL.fullmatch(text) else int(text, 0) if _BASED.fullmatch(text) else None


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.15G}" if isinstance(value, float) else "" if value is None else str(value)


def read_workflow(content: bytes) -> Table:
    """Its `jobs` is a table of tables. Raises `Unreadable`."""
    if len(content) >= READ_BYTES:
        raise Unreadable(f"it is over the limit of {MAX_FILE_KB} KB; split it into reusable workflows")
    try:
        document = table(_Builder(yaml.parse(content.decode(), yaml.CBaseLoader)).document())
    except yaml.MarkedYAMLError as error:
        raise _explained(error, content) from None
    except (UnicodeDecodeError, yaml.reader.ReaderError) as error:
        at = error.start if isinstance(error, UnicodeDecodeError) else error.position
        line = content.count(b"\n", 0, at) + 1
        raise Unreadable(f"it is not plain text ({error.reason}); save it as UTF-8", line) from None
    jobs = table(document.get("jobs"))
    if not jobs:
        raise Unreadable(
            "it has no table of `jobs`; add one, or move the file", document.lines.get("jobs", 1)
        )
    for key, job in jobs.items():
        if not isinstance(job, Table):
            raise Unreadable(f"job {key} is not a table; check its indentation", jobs.lines[key])
    return document


def _explained(error: yaml.MarkedYAMLError, content: bytes) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and can meet its own limit first
        return Unreadable(_TOO_DEEP, line)
    lines = dict(enumerate(content.splitlines(), 1))
    for suspect in (line, line - 1):  # the parser often stumbles only on the line after a slip
        for pattern, advice in _SLIPS.items():
            if re.search(pattern, lines.get(suspect, b"").decode()[:500]):
                # It may be harmless, as in a comment or a script, so the parser has its say too.
                return Unreadable(f"{advice} (YAML stops at line {line}: {error.problem})", suspect)
    began = error.context_mark
    within = f" ({error.context} from line {began.line + 1})" if began else ""
    return Unreadable(
        f"it is not valid YAML: {error.problem}{within}; check quotes, colons and indents", line
    )


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # value, nodes, characters, height
        self._nodes = self._characters = self._deepest = 0

    def document(self) -> Any:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return None
        value = self._value(next(self._events), 0)
        next(self._events)
        if not isinstance(after := next(self._events), yaml.StreamEndEvent):
            raise Unreadable("a second YAML document starts here; remove the `---`", _line(after))
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(f"*{event.anchor} names no anchor that ends before it", _line(event))
            value, nodes, characters, height = self._anchors[event.anchor]
            self._count(event, nodes, characters, depth + height)
            return value
        if event.anchor is None:
            return self._written(event, depth)
        self._anchors.pop(event.anchor, None)
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        value = self._written(event, depth)
        size = (self._nodes - nodes, self._characters - characters, self._deepest - depth)
        self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1, len(event.value), depth)
            return _scalar(event)
        self._count(event, 1, 0, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, depth + 1) for item in self._inside()]
        found, seen = Table(), set()
        for item in self._inside():
            written, line = self._value(item, depth + 1), _line(item)
            if isinstance(written, dict | list):
                raise Unreadable("a key is not text; put `{{ }}` in quotes, or `$` before it", line)
            if (key := as_text(written)) == "<<":
                raise Unreadable("GitHub does not merge keys with `<<`; alias a whole value instead", line)
            if key.lower() in seen:
                raise Unreadable(f"the key {key} is there twice; remove one", line)
            seen.add(key.lower())
            found[key], found.lines[key] = self._value(next(self._events), depth + 1), line
        return found

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, _line(event))
        if self._nodes > MAX_NODES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_NODES:,} values or {MAX_CHARACTERS:,} characters"
            raise Unreadable(
                f"with aliases written out it is over the limit of {limit}; split it", _line(event)
            )


def _scalar(event: Any) -> Any:
    text, tag = event.value, event.tag
    if tag is not None and tag not in _TAGS:
        raise Unreadable(f"{tag} is read as a YAML tag; put the value in quotes", _line(event))
    if event.style or tag == _TAGS[0]:
        return text
    if text in _WORDS:
        return _WORDS[text]
    number = number_in(text)
    return text if number is None else float(number)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
