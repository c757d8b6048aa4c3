"""Workflow files in a checkout: as they are on disk, and as a commit has them."""

import os
import re
import subprocess
from pathlib import Path

from runyard.workflows.reader import READ_BYTES, Table, Unreadable, read_workflow

FOLDER = ".github/workflows"
SUFFIXES = (".yml", ".yaml")
MOST_FILES = 5000
MOST_TOTAL_MB = 32


class CheckoutError(Exception):
    """The message names the cause and the fix."""


def workflows_in(place: Path) -> dict[str, bytes | Unreadable]:
    """By path from the checkout's root. `place` is in a checkout, or is a bare folder of workflows."""
    root = Path(os.path.abspath(place))
    try:
        if not root.is_dir():
            raise CheckoutError(f"{place} is not a folder. Give the folder of a checkout.")
        top = next(filter(_is_top, (root, *root.parents)), None)
        folder = top / FOLDER if top else root
        entries = folder.iterdir() if folder.is_dir() else ()
        paths = sorted(
            each for each in entries if each.suffix.lower() in SUFFIXES and not os.path.isdir(each)
        )
    except OSError as error:
        raise CheckoutError(f"Cannot read {error.filename} ({error.strerror}).") from None
    if not paths and not top:
        raise CheckoutError(f"{place} has no {FOLDER}. Give the folder of a checkout.")
    sizes = (min(os.path.getsize(path), READ_BYTES) for path in paths if os.path.isfile(path))
    if len(paths) > MOST_FILES or sum(sizes) > MOST_TOTAL_MB * 1024**2:
        raise CheckoutError(
            f"{folder} is over the limit of {MOST_FILES:,} workflow files or {MOST_TOTAL_MB} MB. "
            "Lint copies of it in parts."
        )
    return {str(path.relative_to(top or root)): _content(path) for path in paths}


def _is_top(folder: Path) -> bool:
    return (folder / FOLDER).is_dir() or (folder / ".git").exists()


def _content(path: Path) -> bytes | Unreadable:
    try:
        if not path.is_file():
            return Unreadable("it is not a regular file; remove it")
        with path.open("rb") as file:
            return file.read(READ_BYTES)
    except OSError as error:
        return Unreadable(f"it cannot be opened ({error.strerror}); check its permissions")


def origin_of(folder: Path) -> str:
    """OWNER/NAME in lower case, or nothing."""
    try:
        url = _git_line("-C", str(folder), "config", "--get", "remote.origin.url")
    except CheckoutError:
        return ""
    found = re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", url)
    return found[1].lower() if found else ""


def commit_of(revision: str) -> str:
    """Empty if the checkout has no such commit."""
    if revision.startswith("-"):  # git would take it for an option
        return ""
    return _git_line("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")


def locate(workflow: Path, revision: str) -> tuple[str, str]:
    """The commit, and the path in it of a file that is named from the current folder or from the root."""
    if not (root := _git_line("rev-parse", "--show-toplevel")):
        raise CheckoutError("git finds no checkout that it trusts here. Run this after actions/checkout.")
    if not (commit := commit_of(revision)):
        raise CheckoutError(f"The checkout has no commit {revision!r}. Fetch it, or correct --head.")
    from_here = os.path.relpath(workflow.parent.resolve() / workflow.name, root)
    for path in (from_here, os.path.normpath(workflow)):
        if _has(commit, path):
            return commit, path
    raise CheckoutError(f"{revision} has no file {workflow}. Give a committed file, such as {FOLDER}/ci.yml.")


def workflow_at(commit: str, path: str) -> Table:
    """Raises `Unreadable`."""
    if not _has(commit, path):
        raise Unreadable("the file is new, or was renamed")
    return read_workflow(_git("cat-file", "blob", f"{commit}:{path}"))


def _has(commit: str, path: str) -> bool:
    return _git_line("cat-file", "-t", f"{commit}:{path}") == "blob"


def _git_line(*arguments: str) -> str:
    return os.fsdecode(_git(*arguments)).removesuffix("\n")


def _git(*arguments: str) -> bytes:
    """The start of its output, which is empty if it failed."""
    try:
        git = subprocess.Popen(
            ["git", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError as error:
        raise CheckoutError(f"Cannot run git ({error.strerror}). Install it.") from None
    with git:
        assert git.stdout is not None
        output = git.stdout.read(READ_BYTES)
    return output if git.returncode == 0 or len(output) == READ_BYTES else b""
