"""The kinds of column that hold text from outside."""

import json
from functools import lru_cache

from sqlalchemy import Dialect, Text, TypeDecorator


def storable_text(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")


class OutsideText(TypeDecorator[str]):
    """Text that may hold what a database refuses: NUL or a lone surrogate becomes a question mark."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable_text(value)


class ExactText(TypeDecorator[str]):
    """Outside text that must come back unchanged, so it is stored escaped."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode("unicode_escape").decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode().decode("unicode_escape")


class NameSet(TypeDecorator[frozenset[str]]):
    """A sorted JSON list, so that equal sets are equal text."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: frozenset[str] | None, dialect: Dialect) -> str:
        return _listed(frozenset(value or ()))

    def process_result_value(self, value: str | None, dialect: Dialect) -> frozenset[str]:
        return _names(value or "[]")


@lru_cache(maxsize=1024)
def _listed(names: frozenset[str]) -> str:
    return json.dumps(sorted(names))


@lru_cache(maxsize=1024)  # a million jobs share a few label sets
def _names(stored: str) -> frozenset[str]:
    return frozenset(json.loads(stored))
