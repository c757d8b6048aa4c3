"""Finds the processes of every runner folder, whoever started them."""

import os
import threading
import time
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import psutil

from runyard.host import identity

KEEPER = "runyard-keeper"
_YOUNG_S = 2.0  # a new process may not have become its program yet
_CHECK_EVERY_S = 1.0
_REREAD_EVERY_S = 30.0
_SHARED_FOR_S = 2.0


class Role(Enum):
    LISTENER = auto()
    WORKER = auto()
    SCRIPT = auto()  # starts the listener again after an update


_COMMANDS = {("Runner.Listener", "run"): Role.LISTENER, ("Runner.Worker", "spawnclient"): Role.WORKER}


@dataclass(frozen=True, slots=True)
class Member:
    role: Role
    folder: str  # empty if its command could not be read
    process: str  # as `identity` names it
    started_at: float
    uid: int

    @property
    def pid(self) -> int:
        return identity.pid_of(self.process)


@dataclass(frozen=True, slots=True)
class Presence:
    listener: Member | None = None
    worker: Member | None = None
    script: Member | None = None
    hidden: bool = False  # it may have processes that we cannot see


class Census:
    """`take` costs a listing of the process table, and a read of only those processes that are new."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._young: dict[int, float] = {}
        self._members: dict[int, Member] = {}
        self._folders: dict[str, dict[Role, Member]] = {}
        self._unreadable_uids: set[int] = set()
        self._check_at = self._reread_at = 0.0

    def take(self, folder: str | None = None) -> "Census":
        """The end of a Worker, or of any process of `folder`, is noticed at once."""
        now, pids, before = time.monotonic(), set(psutil.pids()), dict(self._members)
        stale = pids & self._young.keys()
        self._young = {pid: until for pid, until in self._young.items() if until > now}
        if self._pids:
            self._young |= dict.fromkeys(pids - self._pids, now + _YOUNG_S)
        if now >= self._reread_at:
            self._reread_at, stale = now + _REREAD_EVERY_S, pids
        if check_all := now >= self._check_at:
            self._check_at = now + _CHECK_EVERY_S
        for pid, known in before.items():
            # An orphan that nobody reaps stays in the table.
            check = check_all or known.role is Role.WORKER or known.folder == folder
            if pid not in pids or (check and not identity.lives(known.process)):
                del self._members[pid]
        for pid in stale | (pids - self._pids):
            self._read(pid)
        self._pids = pids
        if self._members != before:
            self._index()
        return self

    def presence(self, folder: str, uid: int) -> Presence:
        # With /proc mounted `hidepid`, the processes of other users are not even listed.
        hidden = uid in self._unreadable_uids or (1 not in self._pids and uid != os.geteuid())
        found = self._folders.get(folder, {})
        return Presence(found.get(Role.LISTENER), found.get(Role.WORKER), found.get(Role.SCRIPT), hidden)

    def within(self, folder: str) -> list[Member]:
        return [member for member in self._members.values() if member.folder.startswith(folder + os.sep)]

    def workers(self) -> list[Member]:
        return [member for member in self._members.values() if member.role is Role.WORKER]

    def _read(self, pid: int) -> None:
        member, known = _member(pid), self._members.get(pid)
        if not member:
            self._members.pop(pid, None)
        elif not known or (known.role, known.process) != (member.role, member.process):
            self._members[pid] = member
            if member.started_at > time.time() - _YOUNG_S:  # a listener's fork may be about to be a Worker
                self._young.setdefault(pid, time.monotonic() + _YOUNG_S)

    def _index(self) -> None:
        # The oldest wins: a fork looks like its parent until it becomes something else.
        self._folders = {}
        for member in sorted(self._members.values(), key=lambda member: (member.started_at, member.pid)):
            self._folders.setdefault(member.folder, {}).setdefault(member.role, member)
        self._unreadable_uids = {member.uid for member in self._members.values() if not member.folder}


class _RecentCensus:
    """Shared by the stops and starts of one moment, or each of a batch would read the processes of all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._census, self._until = Census(), 0.0

    def presence(self, folder: str, uid: int) -> Presence:
        with self._lock:
            # A new one, as an old one remembers where each process was, and a folder may have moved.
            if (now := time.monotonic()) >= self._until:
                self._census, self._until = Census(), now + _SHARED_FOR_S
            return self._census.take(folder).presence(folder, uid)


RECENT = _RecentCensus()


def _member(pid: int) -> Member | None:
    try:
        process = psutil.Process(pid)
        try:
            found = _role_and_folder(process)
        except psutil.AccessDenied:
            found = (
                (Role.WORKER, "") if process.name().startswith(("Runner.Listener", "Runner.Worker")) else None
            )
        if found and (name := identity.identify(pid)):
            return Member(*found, name, process.create_time(), process.uids().real)
    except (psutil.Error, OSError):
        pass
    return None


def _role_and_folder(process: psutil.Process) -> tuple[Role, str] | None:
    for word, following in pairwise([*process.cmdline()[:5], ""]):
        folder, program = os.path.split(word)
        if word == KEEPER:
            return Role.SCRIPT, following
        if program == "run-helper.sh" and os.path.isabs(word):
            return Role.SCRIPT, os.path.realpath(folder)
        if role := _COMMANDS.get((program, following)):
            # A self-update makes `bin` a link to `bin.VERSION` beside it.
            folder = folder if os.path.isabs(word) else os.path.join(process.cwd(), folder)
            return role, os.path.dirname(os.path.realpath(folder))
    return None
