"""A matrix's legs, by GitHub's steps: the product, less `exclude`, then `include`."""

from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from runyard.workflows.expressions import UNKNOWN, Partial, equal, is_known, member

MOST_LEGS = 256  # GitHub fails a run that has more
MOST_COMPARISONS = 100_000


@dataclass(frozen=True, slots=True)
class Matrix:
    legs: list[Any]  # at most one over the limit
    exact: bool  # else some of these may not run
    values_read: int = 0


def expand(matrix: Any) -> Matrix:
    """`matrix` has its expressions resolved."""
    if not isinstance(matrix, dict):
        return Matrix([None if matrix is None else UNKNOWN], True)
    axes = {
        name: values if isinstance(values, list) else [UNKNOWN]
        for name, values in matrix.items()
        if name not in ("include", "exclude")
    }
    include, exclude = _entries(matrix.get("include")), _entries(matrix.get("exclude"))
    filters = [{key: value for key, value in entry.items() if key in axes} for entry in include]
    exact = _is_wholly_known([matrix.get("exclude"), filters])
    exact = exact and (not exclude or _is_wholly_known([*axes.values()]))
    rows = product(*axes.values()) if axes else iter(())
    legs: list[Any] = []
    matched = set()
    per_row = 1 + len(axes) + sum(len(entry) or 1 for entry in include + exclude)
    read = per_row + sum(map(len, axes.values()))
    for row in islice(rows, MOST_COMPARISONS // per_row):
        read += per_row
        original = dict(zip(axes, row, strict=True))
        if any(_matches(entry, original) for entry in exclude):
            continue
        leg = dict(original)
        for place, entry in enumerate(include):
            if _matches(filters[place], original):
                matched.add(place)
                leg |= {key: value for key, value in entry.items() if key not in axes}
        legs.append(leg)
        if len(legs) > MOST_LEGS:
            return Matrix(legs, exact, read)
    if next(rows, None):
        return Matrix([UNKNOWN], False, read)
    legs += [entry for place, entry in enumerate(include) if place not in matched]
    if not is_known(added := matrix.get("include")) or (
        isinstance(added, list) and len(added) > len(include)
    ):
        legs = [*map(Partial, legs)] or [UNKNOWN]
    return Matrix(legs[: MOST_LEGS + 1], exact, read)


def has_known_size(matrix: Any) -> bool:
    return all(map(is_known, matrix.values() if isinstance(matrix, dict) else [matrix]))


def _entries(written: Any) -> list[dict[str, Any]]:
    return [each for each in written if isinstance(each, dict)] if isinstance(written, list) else []


def _matches(wanted: Any, found: Any) -> bool:
    """Every leaf of a filter must be equal. What the filter leaves out does not matter."""
    if isinstance(wanted, dict | list):
        parts = wanted.items() if isinstance(wanted, dict) else enumerate(wanted)
        return all(_matches(part, member(found, key)) for key, part in parts)
    return is_known(wanted) and is_known(found) and equal(wanted, found)


def _is_wholly_known(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_wholly_known, value.values() if isinstance(value, dict) else value))
    return is_known(value)
