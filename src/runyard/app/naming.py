from collections.abc import Iterable, Sequence


def some(names: Sequence[str], most: int = 5) -> str:
    others = len(names) - most
    return ", ".join(names[:most]) + (f" and {others:,} more" if others > 0 else "")


def some_sorted(names: Iterable[str]) -> str:
    return some(sorted(set(names)))
