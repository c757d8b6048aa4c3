"""Who holds this host's slots and who waits for one: a folder, changed under `flock`, that needs no daemon.

An entry is a file, and lasts while one of its owners lives. Its arrival, state and owners are in the file's
name, which changes atomically and cannot be torn, so a damaged entry still counts and still ends.

A waiter sleeps on a bell, a FIFO beside its entry. A change rings only those whose turn it may be.

The job hook shares this file. It must run on Python 3.9 and import only what costs next to nothing.
"""

from __future__ import annotations

import fcntl
import os
import stat
import time

from runyard.admission import HOST, admit
from runyard.host.identity import lives, pid_of, worker_of

LOCK_TIMEOUT_S = 2.0
_LOCK_TRIES = 200  # about; those who wait longer try less often, and leave the CPU to the lock's owner


class Entry:
    """`name` and `lanes` are None if the file is damaged. `starved_on` is a device that is short of room."""

    __slots__ = ("admitted", "arrival", "keeper", "lanes", "name", "owners", "starved_on")

    def __init__(
        self,
        arrival: int,
        admitted: bool,
        owners: tuple[str, ...],
        name: str | None,
        lanes: frozenset[str] | None,
        starved_on: int | None = None,
    ) -> None:
        self.arrival = arrival
        self.admitted = admitted
        self.owners = owners
        self.name = name
        self.lanes = lanes
        self.starved_on = starved_on
        self.keeper = ""  # the process that was found to keep it alive

    def is_for(self, name: str, owners: tuple[str, ...]) -> bool:
        """A damaged entry is known by its last owner, so list the one that is yours alone last."""
        return self.name == name if self.name is not None else self.owners[-1:] == owners[-1:]

    @property
    def filename(self) -> str:
        waiting = "waiting" if self.starved_on is None else f"disk={self.starved_on}"
        return ",".join((str(self.arrival), "admitted" if self.admitted else waiting, *self.owners))

    @property
    def bell(self) -> str:
        return f"bell-{self.owners[-1]}"


class FolderLock:
    """On the folder itself, so that there is no lock file to lose. The kernel frees it with its owner."""

    def __init__(self, folder: str, timeout_s: float) -> None:
        self._folder = folder
        self._timeout_s = timeout_s

    def __enter__(self) -> None:
        self._fd = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        deadline, pause_s = time.monotonic() + self._timeout_s, 0.001
        while time.monotonic() < deadline:
            try:
                return fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(pause_s)
                pause_s = min(pause_s * 1.3, self._timeout_s / _LOCK_TRIES)
        os.close(self._fd)
        raise TimeoutError(f"another process keeps {self._folder} locked")

    def __exit__(self, *_: object) -> None:
        # A child between fork and exec shares the descriptor, so closing alone may not unlock.
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)


class Ledger:
    """Owners come from `identity.identify`. One that is a listener lives on in its Worker."""

    def __init__(self, folder: str, caps: dict[str, int], lock_timeout_s: float = LOCK_TIMEOUT_S) -> None:
        self._folder = folder
        self._caps = caps
        self._lock_timeout_s = lock_timeout_s

    def claim(self, name: str, lanes: frozenset[str], owners: tuple[str, ...]) -> str | None:
        """Take a slot and return None, or return the lane that is full. It overtakes nobody."""
        with self._lock():
            entries = self._sweep()
            old = _find(entries, name, owners)
            if old and old.admitted:
                return None
            new = Entry(old.arrival if old else _next_arrival(entries), True, owners, name, lanes)
            full, _ = self._turn(entries, new, os.stat(self._folder).st_dev)
            if full is None:
                self._write(entries, old, new)
            return full

    def queue(
        self,
        name: str,
        lanes: frozenset[str],
        worker: str,
        device: int,
        starved: bool = False,
        anyway: bool = False,
    ) -> tuple[str | None, list[str]]:
        """Take a slot for a Worker that has none, or else keep its place in the arrival order.

        Returns the lane that is full, if any, and the processes after whose end it should try again. One that
        is `starved` of room on `device` waits even so. With `anyway` it is counted as running in any case.
        """
        with self._lock():
            entries = self._sweep()
            old = next((entry for entry in entries if entry.owners == (worker,)), None)
            # If it is admitted, the agent counted it before its hook began. That gave it no slot.
            arrival = old.arrival if old and not old.admitted else _next_arrival(entries)
            new = Entry(arrival, False, (worker,), name, lanes)
            full, watched = self._turn([entry for entry in entries if entry is not old], new, device)
            new.admitted = anyway or not (full or starved)
            if starved and not anyway:
                new.starved_on, watched = device, []
            self._write(entries, old, new)
            return full, watched

    def open_bell(self, worker: str) -> int:
        """For a Worker that waits: a descriptor that becomes readable when it should try again."""
        path = self._path(Entry(0, False, (worker,), None, None).bell)
        if not os.path.lexists(path):
            os.mkfifo(path, 0o600)
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def waits(self, entry: Entry) -> bool:
        """Whether its hook still listens. One that gave up on the lock has left its entry as it was."""
        try:
            os.close(os.open(self._path(entry.bell), os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def hold(self, name: str, lanes: frozenset[str], owners: tuple[str, ...]) -> None:
        """Count something that already runs, room or not, in place of any entry it had."""
        with self._lock():
            entries = self._sweep()
            old = _find(entries, name, owners)
            arrival = old.arrival if old else _next_arrival(entries)
            self._write(entries, old, Entry(arrival, True, owners, name, lanes))

    def release(self, name: str, owners: tuple[str, ...]) -> None:
        with self._lock():
            entries = self._sweep()
            if entry := _find(entries, name, owners):
                os.unlink(self._path(entry.filename))
                self._ring([each for each in entries if each is not entry])

    def sweep(self) -> None:
        """Remove all but the live entries, as every change does."""
        with self._lock():
            self._sweep()

    def entries(self) -> list[Entry]:
        """The live entries in arrival order. This takes no lock, so it is for showing, not for deciding."""
        entries = self._read()
        for entry in entries:
            entry.keeper = _keeper(entry.owners)
        return [entry for entry in entries if entry.keeper]

    def lanes_of(self, entry: Entry) -> frozenset[str]:
        """A damaged entry could be in any lane."""
        if entry.lanes is None:
            return frozenset(self._caps) - {HOST}
        return entry.lanes

    def _turn(self, entries: list[Entry], new: Entry, device: int) -> tuple[str | None, list[str]]:
        """Whoever asks has room on `device`, so those starved on it are about to have room too."""
        holders = [entry for entry in entries if entry.admitted]
        ahead = [
            entry
            for entry in entries
            if not entry.admitted and entry.arrival < new.arrival and entry.starved_on in (None, device)
        ]
        *verdicts, full = self._admit(holders, [*ahead, new])
        # Behind a waiter for the same lanes, only that one matters. So a freed slot wakes only a few.
        alike = [entry for at, entry in enumerate(ahead) if verdicts[at] and entry.lanes == new.lanes]
        starting = [entry for at, entry in enumerate(ahead) if not verdicts[at]]
        return full, [entry.keeper for entry in alike[-1:] or holders + starting]

    def _admit(self, holders: list[Entry], waiters: list[Entry]) -> list[str | None]:
        return admit(self._caps, [*map(self.lanes_of, holders)], [*map(self.lanes_of, waiters)])

    def _ring(self, entries: list[Entry]) -> None:
        """Those who may start, and for each set of lanes the first who may not: it watches the holders."""
        waiters = [entry for entry in entries if not entry.admitted and entry.starved_on is None]
        verdicts = self._admit([entry for entry in entries if entry.admitted], waiters)
        led: set[frozenset[str] | None] = set()
        for at, entry in enumerate(waiters):
            if entry.lanes not in led:
                _ring_bell(self._path(entry.bell))
            if verdicts[at]:
                led.add(entry.lanes)

    def _lock(self) -> FolderLock:
        return FolderLock(self._folder, self._lock_timeout_s)

    def _path(self, filename: str) -> str:
        return f"{self._folder}/{filename}"

    def _read(self) -> list[Entry]:
        entries = []
        for filename in os.listdir(self._folder):
            try:
                arrival, state, *owners = filename.split(",")
                starved_on = int(state[5:]) if state.startswith("disk=") else None
                entry = Entry(int(arrival), state == "admitted", tuple(owners), None, None, starved_on)
                if entry.filename == filename and all(0 < pid_of(owner) < 2**31 for owner in owners):
                    entries.append(self._fill(entry))
            except ValueError:
                continue  # not an entry
        return sorted(entries, key=lambda entry: entry.arrival)

    def _fill(self, entry: Entry) -> Entry:
        try:
            # Jobs can write here and the reader may be root: follow no link, and wait on no pipe.
            fd = os.open(self._path(entry.filename), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                name, *lanes, end = os.read(fd, 65536).decode().split("\0")
            finally:
                os.close(fd)
        except (OSError, ValueError):
            return entry
        if end == "end":
            entry.name, entry.lanes = name, frozenset(lanes)
        return entry

    def _sweep(self) -> list[Entry]:
        live = self.entries()
        kept = {entry.filename for entry in live} | {entry.bell for entry in live if not entry.admitted}
        ended = False
        for filename in set(os.listdir(self._folder)) - kept:
            try:
                os.unlink(self._path(filename))
            except OSError:
                continue  # it does not count, so it can stay
            ended = ended or "," in filename
        if ended:
            self._ring(live)
        return live

    def _write(self, entries: list[Entry], old: Entry | None, new: Entry) -> None:
        moved = old is None or old.filename != new.filename
        rewritten = old is None or (old.name, old.lanes) != (new.name, new.lanes)
        if old and moved:
            os.rename(self._path(old.filename), self._path(new.filename))
        if rewritten:
            self._save(new)
        if (moved or rewritten) and (old or new.admitted):  # one more at the back is nobody's news
            self._ring(sorted((new, *(e for e in entries if e is not old)), key=lambda entry: entry.arrival))

    def _save(self, new: Entry) -> None:
        draft = self._path(f"draft-{os.urandom(8).hex()}")
        with open(draft, "xb", buffering=0) as file:
            try:
                os.fchmod(file.fileno(), 0o644)
                file.write("\0".join((new.name or "", *(new.lanes or ()), "end")).encode())
                os.rename(draft, self._path(new.filename))
            except OSError:
                os.unlink(draft)
                raise


def _keeper(owners: tuple[str, ...]) -> str:
    return next(filter(lives, owners), "") or next(filter(None, map(worker_of, owners)), "")


def _ring_bell(path: str) -> None:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if stat.S_ISFIFO(os.fstat(fd).st_mode):
                os.write(fd, b"!")
        finally:
            os.close(fd)
    except OSError:
        return  # nobody listens yet, or it is ringing already


def _find(entries: list[Entry], name: str, owners: tuple[str, ...]) -> Entry | None:
    return next((entry for entry in entries if entry.is_for(name, owners)), None)


def _next_arrival(entries: list[Entry]) -> int:
    return entries[-1].arrival + 1 if entries else 1
