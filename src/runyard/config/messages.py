"""Pydantic's errors in the terms of someone who edits a TOML file."""

import difflib
import json
import re
from collections.abc import Sequence
from functools import cache

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from runyard.config.fields import Table
from runyard.config.schema import ANY_NAME, ConfigFile, Key, keys

MOST_ERRORS = 40

Location = Sequence[str | int]

_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list in square brackets",
    "dict_type": "a table",
    "model_type": "a table",
}
# Only the kind of a wrong value is named, since the value may be a secret.
_FOUND = {
    str: "text in quotes",
    int: "a number",
    float: "a number with a point",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_BOUNDS = {
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:g}",
    "finite_number": "must be a finite number",
    "missing": "is required",
}


def describe(invalid: ValidationError, file: type[Table] = ConfigFile) -> list[tuple[str, str]]:
    """Each error as (dotted key, message). A file with very many is some other file, and is not read out."""
    errors = invalid.errors()
    described = [(dotted(error["loc"]), _message(error, file)) for error in errors[:MOST_ERRORS]]
    if len(errors) > MOST_ERRORS:
        described.append(("", f"and {len(errors) - MOST_ERRORS:,} more; check that it is the config file"))
    return described


def dotted(location: Location) -> str:
    """The key as TOML would spell it. An item of a list is reported under the list's key."""
    parts = (part for part in location if isinstance(part, str) and part != "[key]")
    return ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part) for part in parts)


def _message(error: ErrorDetails, file: type[Table]) -> str:
    kind, location = error["type"], error["loc"]
    if kind == "extra_forbidden":
        return f"unknown key; {_suggestion(location, _keys(file))}"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind in _EXPECTED:
        item = f"item {location[-1] + 1} " if isinstance(location[-1], int) else ""
        return f"{item}must be {_EXPECTED[kind]}, not {_FOUND.get(type(error['input']), 'a date or time')}"
    if kind in _BOUNDS:
        return _BOUNDS[kind].format_map(error.get("ctx", {}))
    return error["msg"]


def _suggestion(location: Location, known: list[Key]) -> str:
    *table, written = location
    typed = str(written).lower().replace("-", "_")
    here = [key.name for key in known if _is_table(key.table, table)]

    def likeness(key: Key) -> float:
        score = difflib.SequenceMatcher(None, typed[:100], key.name).ratio()
        if len(typed) > 2 and typed in key.name:
            score = max(score, 0.8)
        # A near miss in this table beats one elsewhere, but seldom the very key in the wrong table.
        return score if _is_table(key.table, table) else score - 0.15

    nearest = max(known, key=likeness)
    if likeness(nearest) < 0.6:
        return f"the keys here are {', '.join(here)}"
    if _is_table(nearest.table, table):
        return f"did you mean {dotted((*table, nearest.name))}?"
    if nearest.opens:
        return f"did you mean the table [{dotted(nearest.opens)}]?"
    place = f"under [{dotted(nearest.table)}]" if nearest.table else "above the first [table]"
    return f"did you mean {dotted((*nearest.table, nearest.name))}? It goes {place}"


@cache
def _keys(file: type[Table]) -> list[Key]:
    # Shallow keys first, so that they win ties: a stray `slots` is the host's before it is a lane's.
    return sorted(keys(file), key=lambda key: len(key.table))


def _is_table(path: tuple[str, ...], table: Location) -> bool:
    return len(path) == len(table) and all(
        part in (written, ANY_NAME) for part, written in zip(path, table, strict=True)
    )
