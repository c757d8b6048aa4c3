"""A plan is a list of steps, so that a dry run shows what the real one does. Each is safe to repeat."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from runyard.config.whole_files import replace_file
from runyard.host.account import Account, find_account
from runyard.host.errors import HostError
from runyard.host.layout import make_folder
from runyard.host.standing import users
from runyard.host.standing.supervisors import run

PATIENCE_S = 90.0
ANSWER_WITHIN_S = 45


@dataclass(frozen=True, slots=True)
class Step:
    says: str
    do: Callable[[], object]
    content: str = ""  # of the file that it writes, unless that may hold a secret
    way_back: str = ""  # a shell command that gives the user back the file of theirs that it takes


@dataclass(frozen=True, slots=True)
class Caution:
    code: str
    says: str
    to_copy: str = ""  # shown on a line of its own


@dataclass(slots=True)
class Plan:
    steps: list[Step] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)


def command(*words: str | Path) -> Step:
    return Step(f"run {shlex.join(map(str, words))}", partial(run, *words))


def folder(path: Path, owner: str, mode: int) -> Step:
    def make() -> None:
        make_folder(path, mode)
        user = account_named(owner)
        os.chown(path, user.uid, user.gid)
        path.chmod(mode)

    return Step(f"make {path}, for {owner}, with mode {mode:o}", make)


def write(path: Path, text: str, owner: str, mode: int, shown: str = "") -> Step:
    return Step(
        f"write {path}, for {owner}, with mode {mode:o}",
        partial(write_as, owner, path, text.encode(), mode),
        shown,
    )


def share(path: Path, text: str, reader: Account, shown: str) -> Step:
    def write_for_group() -> None:
        write_as("root", path, text.encode(), 0o640)
        os.chown(path, 0, reader.gid)

    return Step(f"write {path}, for root, and for the group of {reader.name} to read", write_for_group, shown)


def write_as(owner: str, path: Path, content: bytes, mode: int) -> None:
    with acting_as(owner):
        make_folder(path.parent)
        replace_file(path, content, mode)


def acting_as(name: str) -> AbstractContextManager[None]:
    return users.acting_as(account_named(name))


def run_as(user: Account, environment: Mapping[str, str], words: list[str], given: bytes = b"") -> bytes:
    """Its output may hold secrets, so only its errors are ever quoted."""
    try:
        done = subprocess.run(
            words,
            input=given,
            capture_output=True,
            env=environment,
            cwd="/",
            timeout=ANSWER_WITHIN_S,
            start_new_session=True,
            user=user.uid,
            group=user.gid,
            extra_groups=users.groups_of(user),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(f"{words[0]} did not run as {user.name}: {error}") from None
    if done.returncode:
        raise HostError(f"{words[0]} failed as {user.name}: {done.stderr.decode(errors='replace')[-300:]}")
    return done.stdout


def account_named(name: str) -> Account:
    if account := find_account(name):
        return account
    raise HostError(f"there is no user {name!r} on this machine: create it, and run this again")


def wait_until(condition: Callable[[], object], otherwise: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise HostError(otherwise)
        time.sleep(0.05)


def output_of(*words: str | Path) -> str | None:
    """None if it fails."""
    try:
        return run(*words)
    except HostError:
        return None
