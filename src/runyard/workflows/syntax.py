"""The grammar of GitHub's expressions. A node is its kind and then its operands."""

import re
from functools import lru_cache
from typing import Any

from runyard.workflows.reader import number_in

MAX_CHARACTERS = 21_000  # GitHub's limit
MAX_TOKENS = 400  # bounds the depth of a tree too

Node = tuple[Any, ...]

_EMBEDDED = re.compile(r"\$\{\{((?:'[^']*+'|[^'}]|\}(?!\}))*+)\}\}")
_TOKEN = re.compile(r"'(?:[^']|'')*+'|[-+]?\d[\w.+-]*|[\w-]+|&&|\|\||[=!<>]=|\S")
_NAME = re.compile(r"[\w-]+")
_BINDING = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4}
_TIGHTEST = 5
_WORDS = {"true": True, "false": False, "null": None}


class BadExpression(Exception):
    pass


@lru_cache(maxsize=256)
def split(text: str) -> tuple[Node, ...]:
    """The expressions in a text, and what is between them as literals."""
    if len(text) > MAX_CHARACTERS:
        raise BadExpression
    nodes: list[Node] = []
    rest = text.strip()
    while (start := rest.find("${{")) >= 0:
        if not (found := _EMBEDDED.match(rest, start)):
            raise BadExpression
        nodes += [("literal", rest[:start]), parse(found[1])]
        rest = rest[found.end() :]
    return tuple(node for node in (*nodes, ("literal", rest)) if node != ("literal", "")) or (
        ("literal", ""),
    )


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    tokens = _TOKEN.findall(text[:MAX_CHARACTERS])[::-1]
    if len(text) > MAX_CHARACTERS or len(tokens) > MAX_TOKENS:
        raise BadExpression
    try:
        node = _operation(tokens, 0)
    except (IndexError, RecursionError):
        raise BadExpression from None
    if tokens:
        raise BadExpression
    return node


def _operation(tokens: list[str], above: int) -> Node:
    node = ("!", _operation(tokens, _TIGHTEST)) if _take(tokens, "!") else _path(tokens)
    while tokens and _BINDING.get(tokens[-1], 0) > above:
        sign = tokens.pop()
        node = (sign, node, _operation(tokens, _BINDING[sign]))
    return node


def _path(tokens: list[str]) -> Node:
    node = _atom(tokens)
    while True:
        if _take(tokens, "."):
            name = tokens.pop()
            # A filter's result is either empty or unknown, whichever member is then picked.
            node = ("*", node) if name == "*" or node[0] == "*" else ("member", node, ("literal", name))
        elif _take(tokens, "["):
            node = ("member", node, _closed(tokens, "]"))
        else:
            return node


def _atom(tokens: list[str]) -> Node:
    token = tokens.pop()
    if token == "(":
        return _closed(tokens, ")")
    if token.startswith("'") and len(token) > 1:
        return ("literal", token[1:-1].replace("''", "'"))
    if (number := number_in(token)) is not None:
        return ("literal", float(number))
    if token in _WORDS:
        return ("literal", _WORDS[token])
    if not _NAME.fullmatch(token):
        raise BadExpression
    if not _take(tokens, "("):
        return ("context", token.lower())
    arguments = []
    while not _take(tokens, ")"):
        arguments.append(_operation(tokens, 0))
        _take(tokens, ",")
    return (f"{token.lower()}()", *arguments)


def _closed(tokens: list[str], bracket: str) -> Node:
    node = _operation(tokens, 0)
    if not _take(tokens, bracket):
        raise BadExpression
    return node


def _take(tokens: list[str], token: str) -> bool:
    return tokens[-1:] == [token] and bool(tokens.pop())
