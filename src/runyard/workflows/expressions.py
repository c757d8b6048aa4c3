"""GitHub's `${{ }}` expressions, evaluated before a run, when only part of their context is known."""

import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from runyard.workflows.reader import as_text, number_in
from runyard.workflows.syntax import MAX_CHARACTERS, BadExpression, Node, parse, split

MOST_OPTIONS = 32

Context = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Unknown:
    unlike: str | None = None  # one text that it is known not to be


@dataclass(frozen=True, slots=True)
class Either:
    options: tuple[Any, ...]


class Partial(dict[str, Any]):
    """A key that it lacks is unknown. In any other table, it is null."""


UNKNOWN = Unknown()
_EITHER_WAY = Either((True, False))
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def options(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Either) else (value,)


def either(values: Iterable[Any]) -> Any:
    distinct = {
        (type(each), id(each) if isinstance(each, dict | list) else each): each
        for value in values
        for each in options(value)
    }
    if not 0 < len(distinct) <= MOST_OPTIONS:
        return UNKNOWN
    return Either(tuple(distinct.values())) if len(distinct) > 1 else distinct.popitem()[1]


def is_known(value: Any) -> bool:
    return not isinstance(value, Unknown | Either)


def may_be_true(value: Any) -> bool:
    return any(map(_is_true, options(value)))


def resolve(written: Any, context: Context) -> Any:
    """A value of a workflow, with the expressions anywhere in it replaced."""
    if isinstance(written, list):
        return [resolve(each, context) for each in written]
    if isinstance(written, dict):
        return {key: resolve(each, context) for key, each in written.items()}
    if not isinstance(written, str) or "${{" not in written:
        return written
    parts = parts_of(written, context)
    return parts[0] if len(parts) == 1 else combine(lambda *each: _bounded([*map(as_text, each)]), parts)


def parts_of(text: str, context: Context) -> list[Any]:
    """The value of each expression in it, and the text between them."""
    try:
        return [_evaluate(part, context) for part in split(text)]
    except BadExpression:
        return [UNKNOWN]


def may_hold(condition: Any, context: Context) -> bool:
    """An `if:`, which needs no braces."""
    if not isinstance(condition, str) or "${{" in condition:
        return condition is None or may_be_true(resolve(condition, context))
    try:
        return may_be_true(_evaluate(parse(condition), context))
    except BadExpression:
        return True


def combine(function: Callable[..., Any], values: list[Any]) -> Any:
    """Two values that each have options may well turn on one condition, so their pairs are not guessed."""
    if sum(isinstance(value, Either) for value in values) > 1:
        return UNKNOWN
    return either(
        function(*each) if all(map(is_known, each)) else UNKNOWN for each in product(*map(options, values))
    )


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return left.lower() == right.lower()
    return left is right or _number(left) == _number(right)


def member(owner: Any, key: Any) -> Any:
    if not is_known(owner) or not is_known(key):
        return either(member(each, key) for each in owner.options) if isinstance(owner, Either) else UNKNOWN
    if isinstance(owner, dict):
        name = as_text(key)
        if name in owner:
            return owner[name]
        missing = UNKNOWN if isinstance(owner, Partial) else None
        return next((value for each, value in owner.items() if each.lower() == name.lower()), missing)
    if isinstance(owner, list) and 0 <= (place := _number(key)) < len(owner):
        return owner[int(place)]
    return None


def _evaluate(node: Node, context: Context) -> Any:
    kind, *rest = node
    if kind == "literal":
        return rest[0]
    if kind == "context":
        return context.get(rest[0], UNKNOWN)
    values = [_evaluate(each, context) for each in rest]
    match kind:
        case "&&":
            stops = [each if is_known(each) else None for each in options(values[0]) if _may_be_false(each)]
            return either(stops + values[1:] * may_be_true(values[0]))
        case "||":
            stops = [*filter(_is_true, options(values[0]))]
            return either(stops + values[1:] * any(map(_may_be_false, options(values[0]))))
        case "!":
            return either(
                not _is_true(each) if is_known(each) else _EITHER_WAY for each in options(values[0])
            )
        case "member":
            return either(member(values[0], key) for key in options(values[1]))
        case "*":
            return [] if values[0] == [] else UNKNOWN
        case "==" | "!=" | "<" | "<=" | ">" | ">=":
            return either(_compare(kind, *pair) for pair in product(*map(options, values)))
        case "case()" if len(values) % 2:
            return _case(values)
    return _call(kind, values)


def _case(values: list[Any]) -> Any:
    reached = []
    for test, value in zip(values[::2], values[1::2], strict=False):
        reached += [value] * may_be_true(test)
        if not any(map(_may_be_false, options(test))):
            return either(reached)
    return either([*reached, values[-1]])


def _compare(sign: str, left: Any, right: Any) -> Any:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Unknown):
            differs = one.unlike is not None and equal(one.unlike, other)
            return sign == "!=" if differs and sign not in _ORDERS else _EITHER_WAY
    if sign not in _ORDERS:
        return equal(left, right) == (sign == "==")
    if isinstance(left, str) and isinstance(right, str):
        return _ORDERS[sign](left.lower(), right.lower())
    return _ORDERS[sign](_number(left), _number(right))


def _call(name: str, values: list[Any]) -> Any:
    def apply(*arguments: Any) -> Any:
        try:
            return _FUNCTIONS[name](*arguments)
        except (LookupError, TypeError, ValueError, RecursionError):
            return UNKNOWN

    result = combine(apply, values)
    is_test = name in ("contains()", "startswith()", "endswith()")
    return _EITHER_WAY if is_test and UNKNOWN in options(result) else result


def _contains(whole: Any, part: Any) -> Any:
    if not isinstance(whole, list):
        return as_text(part).lower() in as_text(whole).lower()
    return any(equal(each, part) for each in whole) or (False if all(map(is_known, whole)) else UNKNOWN)


def _format(pattern: Any, *values: Any) -> Any:
    texts = {f"{{{place}}}": as_text(value) for place, value in enumerate(values)} | {"{{": "{", "}}": "}"}
    pieces = re.split(r"(\{\{|\}\}|\{\d+\})", as_text(pattern))
    return _bounded([texts[piece] if place % 2 else piece for place, piece in enumerate(pieces)])


def _join(items: Any, between: Any = ",") -> Any:
    if not isinstance(items, list):
        return as_text(items)
    pieces = [piece for each in items for piece in (as_text(between), as_text(each))]
    return _bounded(pieces[1:]) if all(map(is_known, items)) else UNKNOWN


def _to_json(value: Any) -> Any:
    return UNKNOWN if isinstance(value, Partial) else _bounded([json.dumps(value)])


def _bounded(pieces: list[str]) -> Any:
    return "".join(pieces) if sum(map(len, pieces)) <= MAX_CHARACTERS else UNKNOWN


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains()": _contains,
    "startswith()": lambda whole, part: as_text(whole).lower().startswith(as_text(part).lower()),
    "endswith()": lambda whole, part: as_text(whole).lower().endswith(as_text(part).lower()),
    "format()": _format,
    "join()": _join,
    "fromjson()": lambda text: json.loads(as_text(text), parse_int=float),
    "tojson()": _to_json,
}


def _is_true(value: Any) -> bool:
    """So is an unknown value, which may be."""
    return isinstance(value, dict | list) or bool(value)


def _may_be_false(value: Any) -> bool:
    return isinstance(value, Unknown) or not _is_true(value)


def _number(value: Any) -> float:
    if isinstance(value, str):
        number = number_in(value.strip() or "0")
        return math.nan if number is None else number
    return float(value or 0) if value is None or isinstance(value, int | float) else math.nan
