"""A repository's workflow files, as its default branch has them."""

import asyncio
from typing import Annotated

from pydantic import Base64Bytes, BaseModel, Field, RootModel

from runyard.core.reasons import Reason
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError, none_if_missing
from runyard.github.exchange import Exchange, scope_path
from runyard.github.payloads import decode
from runyard.github.permissions import READ_CONTENTS

FOLDER = ".github/workflows"
MOST_FILES = 500
MOST_FILE_KB = 1024
MOST_TOTAL_KB = 8 * 1024
AT_ONCE = 8


class Entry(BaseModel):
    type: str
    path: str
    size: int
    sha: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]


class Blob(BaseModel):
    content: Base64Bytes


Listing = RootModel[list[Entry] | Entry]  # the latter where the path is no folder


async def read_workflows(github: GitHub, repo: str) -> dict[str, bytes]:
    """By path. With the same client, a repeat asks only for what has changed. Raises `GitHubError`."""
    exchange = github.exchange(repo)
    listing = exchange.read(f"{scope_path(repo)}/contents/{FOLDER}", READ_CONTENTS, _workflows)
    entries = await none_if_missing(listing)
    if entries is None:
        await github.is_public(repo)  # raises if what is missing is the repository
        return {}
    _check_limits(entries)
    files: dict[str, bytes] = {}
    for start in range(0, len(entries), AT_ONCE):
        files.update(
            await asyncio.gather(*(_read(exchange, repo, each) for each in entries[start : start + AT_ONCE]))
        )
    return files


def _workflows(body: bytes) -> list[Entry]:
    listed = decode(Listing, body).root
    if isinstance(listed, Entry):
        return []
    return [each for each in listed if each.type == "file" and each.path.lower().endswith((".yml", ".yaml"))]


def _check_limits(entries: tuple[Entry, ...]) -> None:
    if large := next((each for each in entries if each.size > MOST_FILE_KB * 1024), None):
        raise GitHubError(
            Reason.GITHUB_ERROR, f"{large.path} is over the limit of {MOST_FILE_KB} KB; split it"
        )
    if len(entries) > MOST_FILES or sum(each.size for each in entries) > MOST_TOTAL_KB * 1024:
        raise GitHubError(
            Reason.GITHUB_ERROR,
            f"{FOLDER} is over the limit of {MOST_FILES} files or {MOST_TOTAL_KB} KB; lint a checkout",
        )


async def _read(exchange: Exchange, repo: str, entry: Entry) -> tuple[str, bytes]:
    """By its hash, so that a push meanwhile cannot mix two commits."""
    path = f"{scope_path(repo)}/git/blobs/{entry.sha}"
    return entry.path, await exchange.read_once(path, READ_CONTENTS, lambda body: decode(Blob, body).content)
