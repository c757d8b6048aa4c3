from collections.abc import Sequence


def some(names: Sequence[str], most: int = 5) -> str:
    others = len(names) - most
    return ", ".join(names[:most]) + (f" and {others:,} more" if others > 0 else "")
