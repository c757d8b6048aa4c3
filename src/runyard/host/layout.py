"""The agent's part of the state folder.

The agent owns every folder down to a runner's root, a work folder and the ledger, which are the job user's.
So a job of another user cannot swap a step of any path that the agent uses for a link.
"""

import os
import stat
import subprocess
import uuid
from collections.abc import Collection
from itertools import count
from pathlib import Path
from urllib.parse import quote

import structlog

from runyard.host.account import Account
from runyard.host.errors import HostError
from runyard.host.ledger import LOCK_TIMEOUT_S, FolderLock
from runyard.host.trees import remove

log = structlog.get_logger()


ROOT = "root"  # in a runner's folder: where GitHub's runner runs


class HostPaths:
    def __init__(self, state_dir: Path) -> None:
        self.base = state_dir.resolve() / "host"
        self.ledger = self.base / "ledger"
        self.runners = self.base / "runners"
        self.work = self.base / "work"
        self.browsers = self.base / "browsers"
        self.installs = self.base / "installs"
        self.stock = self.base / "stock"
        self.logs = self.base / "logs"
        self.trash = self.base / "trash"

    def lease_lock(self) -> FolderLock:
        """Held from choosing a runner's folders until its record names them, and to take an idle one away."""
        return FolderLock(str(self.base), LOCK_TIMEOUT_S)


class Layout(HostPaths):
    def __init__(self, state_dir: Path, account: Account) -> None:
        super().__init__(state_dir)
        self._account = account
        try:
            self._create(self.base.parent)
        except OSError as error:
            raise HostError(
                f"cannot set up {self.base} ({error.strerror}): fix that, or change state_dir"
            ) from error

    def _create(self, state_dir: Path) -> None:
        for folder in (self.runners, self.work, self.installs):
            make_folder(folder)
        for folder in (self.stock, self.logs, self.trash):
            make_folder(folder, 0o700)
        self.make_ledger()
        # GitHub's runner fails every job unless it can list each folder above its work folder. What is in a
        # state folder that others may enter is guarded by its own mode, so listing it gives away only names.
        access, mode = os.R_OK | os.X_OK, stat.S_IMODE(state_dir.stat().st_mode)
        if mode & stat.S_IXOTH and self._account.closed_folder(state_dir, access) == state_dir:
            state_dir.chmod(mode | 0o055)
        if closed := self._account.closed_folder(self.work, access):
            raise HostError(
                f"the job user {self._account.name!r} cannot enter and list {closed}: "
                "run `chmod a+rx` on it, or set state_dir to a folder outside it"
            )

    def make_ledger(self) -> None:
        make_folder(self.ledger)
        self._account.give(self.ledger)

    def runner(self, name: str) -> Path:
        return self.runners / component(name)

    def free_folder(self, parent: Path, leased: Collection[str]) -> Path:
        """The lowest that is not leased, as it is the likeliest to be warm."""
        make_folder(parent)
        return next(parent / str(number) for number in count(1) if str(parent / str(number)) not in leased)

    def lease_work(self, repo: str, leased: Collection[str]) -> Path:
        folder = self.free_folder(self.work.joinpath(*map(component, repo.lower().split("/", 1))), leased)
        self.hand_over(folder)
        os.utime(folder)
        return folder

    def hand_over(self, folder: Path) -> None:
        """Make it the job user's alone."""
        # After a change of `run_as`, the new user could not write to what the old one left.
        if folder.is_symlink() or (folder.exists() and folder.stat().st_uid != self._account.uid):
            self.discard(folder)
        make_folder(folder, 0o700)
        self._account.give(folder)
        folder.chmod(0o700)

    def return_work(self, folder: Path) -> None:
        """Discard it if another user has left files in it, as a container's root does.

        They would fail the next job's checkout. To change their owner instead, root would have to trust a
        tree that a job has made.
        """
        if self._account.uid != 0:
            command = ["find", str(folder), "-xdev", "!", "-user", str(self._account.uid), "-print", "-quit"]
            if foreign := subprocess.run(command, capture_output=True, start_new_session=True).stdout:
                log.info(
                    "work folder removed", path=str(folder), not_the_job_users=os.fsdecode(foreign.strip())
                )
                self.discard(folder)

    def discard(self, path: Path) -> None:
        """Remove a tree, or else move what cannot be removed (a container's files, say) out of the way."""
        if not remove(path.parent.resolve(), path.name):
            log.warning("files could not be removed", path=str(path), moved_to=str(self.trash))
            path.rename(self.trash / uuid.uuid4().hex)


def make_folder(path: Path, mode: int = 0o755) -> None:
    """With its parents, and whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(mode)


def create_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)


def component(name: str) -> str:
    quoted = quote(name, safe="")
    return quoted if quoted.strip(".") else f"%{quoted}"
