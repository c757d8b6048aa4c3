"""What some of runyard's modules can come to import, read from their source."""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import runyard

PACKAGE = Path(runyard.__file__).parent


@dataclass(frozen=True, slots=True)
class Reach:
    libraries: frozenset[str]  # top-level names, outside runyard and the standard library
    strings: frozenset[str]  # every literal, among them the AWS services that it has clients for


def reach_of(modules: Iterable[str]) -> Reach:
    seen: set[str] = set()
    strings: set[str] = set()
    waiting = [*modules]
    while waiting:
        if (module := waiting.pop()) and module not in seen:
            seen.add(module)
            imported, literals = _read(module)
            waiting += [module.rpartition(".")[0], *imported]
            strings |= literals
    tops = {module.partition(".")[0] for module in seen}
    return Reach(frozenset(tops - {"runyard", *sys.stdlib_module_names}), frozenset(strings))


@cache
def _read(module: str) -> tuple[list[str], set[str]]:
    imported: list[str] = []
    literals: set[str] = set()
    top, *inner = module.split(".")
    path = PACKAGE.joinpath(*inner)
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if top == "runyard" and file.is_file():
        for node in _running(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names):
                    imported += (each.name for each in names)
                case ast.ImportFrom(str(origin), names):
                    imported += (f"{origin}.{each.name}" for each in names)
                case ast.Constant(str(text)):
                    literals.add(text)
    return imported, literals


def _running(tree: ast.AST) -> Iterator[ast.AST]:
    """Function bodies count, since slow imports are made there."""
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.If(test=ast.Name("TYPE_CHECKING")):
                waiting += node.orelse
            case _:
                yield node
                waiting += ast.iter_child_nodes(node)
