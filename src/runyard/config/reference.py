"""The tables of the configuration reference, generated from the schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from runyard.config.schema import Key, keys
from runyard.config.settings import Address
from runyard.core.pools import Growth, Market
from runyard.core.rules import Mode

_TYPE_NAMES = {
    str: "text",
    Mode: "off, observe or enforce",
    int: "whole number",
    float: "number",
    bool: "true or false",
    Path: "path",
    Address: "address",
    list: "list",
    dict: "table",
}
_BOUNDS = {"ge": "from", "gt": "above", "lt": "below", "le": "up to"}


def reference_tables() -> str:
    """Markdown: a second-level heading and a table for each table of the config file."""
    sections = {(): ["## Top level"]} | {
        key.opens: [f"## `[{'.'.join(key.opens)}]`", str(key.field.description)]
        for key in keys()
        if key.opens
    }
    return "\n\n".join(block for table, head in sections.items() for block in (*head, _rows(table))) + "\n"


def _rows(table: tuple[str, ...]) -> str:
    rows = (_row(key) for key in keys() if key.table == table and not key.opens)
    return "\n".join(("| Key | Type | Default | Meaning |", "|---|---|---|---|", *rows))


def _row(key: Key) -> str:
    field = key.field
    kind = _type_name(field.annotation) + _range(field)
    return f"| `{key.name}` | {kind} | {_default(field)} | {field.description} |"


def _range(field: FieldInfo) -> str:
    rules = list(_rules(field))
    bounds = [
        f"{words} {getattr(rule, name):,}"
        for name, words in _BOUNDS.items()
        for rule in rules
        if hasattr(rule, name)
    ]
    return f", {' '.join(bounds)}" if bounds else ""


def _rules(part: Any) -> Iterator[object]:
    """Pydantic keeps them on the field, or within its type if that is optional."""
    if isinstance(part, FieldInfo):
        yield from part.metadata
        yield from _rules(part.annotation)
    elif get_origin(part) in (Annotated, Union, UnionType):
        for each in get_args(part):
            yield from _rules(each)


def _type_name(annotation: Any) -> str:
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        return _type_name(get_args(annotation)[0])
    if origin is Literal or annotation in (Market, Growth):
        return _TYPE_NAMES[str]
    return _TYPE_NAMES[origin or annotation]


def _default(field: FieldInfo) -> str:
    if isinstance(field.json_schema_extra, dict):
        return str(field.json_schema_extra["default_text"])
    if field.is_required():
        return "required"
    return "none" if field.default is None else f"`{json.dumps(field.default)}`"
