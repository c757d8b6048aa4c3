"""The agent's part of the state folder.

The agent owns every folder down to a runner's root, a work folder and the ledger, which are the job user's.
So a job of another user cannot swap a step of any path that the agent uses for a link.
"""

import os
import stat
import subprocess
import uuid
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

import structlog

from runyard.host.account import Account
from runyard.host.errors import HostError

log = structlog.get_logger()


class Layout:
    def __init__(self, state_dir: Path, account: Account) -> None:
        self._account = account
        state_dir = state_dir.resolve()
        self.base = state_dir / "host"
        self.ledger = self.base / "ledger"
        self.runners = self.base / "runners"
        self.work = self.base / "work"
        self.installs = self.base / "installs"
        self.stock = self.base / "stock"
        self.logs = self.base / "logs"
        self._trash = self.base / "trash"
        try:
            self._create(state_dir)
        except OSError as error:
            raise HostError(
                f"cannot set up {self.base} ({error.strerror}): fix that, or change state_dir"
            ) from error

    def _create(self, state_dir: Path) -> None:
        for folder in (self.runners, self.work, self.installs):
            make_folder(folder)
        for folder in (self.stock, self.logs, self._trash):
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
        return self.runners / _component(name)

    def lease_work(self, repo: str, leased: Collection[str]) -> Path:
        """The repo's lowest work folder that is not leased, as it is the likeliest to be warm."""
        parent = self.work.joinpath(*map(_component, repo.lower().split("/", 1)))
        folders = (parent / str(number) for number in range(1, len(leased) + 2))
        folder = next(folder for folder in folders if str(folder) not in leased)
        make_folder(parent)
        # After a change of `run_as`, the new user could not write to what the old one left.
        if folder.is_symlink() or (folder.exists() and folder.stat().st_uid != self._account.uid):
            self.discard(folder)
        make_folder(folder, 0o700)
        self._account.give(folder)
        folder.chmod(0o700)
        os.utime(folder)
        return folder

    def return_work(self, folder: Path) -> None:
        """Discard it if another user has left files in it, as a container's root does.

        They would fail the next job's checkout. To change their owner instead, root would have to trust a
        tree that a job has made.
        """
        if self._account.uid != 0:
            command = ["find", folder, "-xdev", "!", "-user", str(self._account.uid), "-print", "-quit"]
            if foreign := subprocess.run(command, capture_output=True, start_new_session=True).stdout:
                log.info(
                    "work folder removed", path=str(folder), not_the_job_users=os.fsdecode(foreign.strip())
                )
                self.discard(folder)

    def idle_work(self, leased: Collection[str]) -> list[tuple[float, Path]]:
        """The work folders that are not leased, each after the time of its last use, the oldest first."""
        folders = (folder for folder in self.work.glob("*/*/*") if str(folder) not in leased)
        return sorted((folder.lstat().st_mtime, folder) for folder in folders)

    def discard(self, path: Path) -> None:
        """Remove a tree, or else move what cannot be removed (a container's files, say) out of the way."""
        if not _remove(path):
            log.warning("files could not be removed", path=str(path), moved_to=str(self._trash))
            self.move_to_trash(path)

    def move_to_trash(self, path: Path) -> None:
        path.rename(self._trash / uuid.uuid4().hex)

    def empty_trash(self) -> None:
        for path in self._trash.iterdir():
            _remove(path)


def make_folder(path: Path, mode: int = 0o755) -> None:
    """With its parents, and whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(mode)


def create_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)


def _component(name: str) -> str:
    quoted = quote(name, safe="")
    return quoted if quoted.strip(".") else f"%{quoted}"


def _remove(path: Path) -> bool:
    # rm follows no link, takes a tree of any depth, and keeps a big one off this process's interpreter lock.
    def run(*command: str) -> bool:
        return not subprocess.run([*command, path], capture_output=True, start_new_session=True).returncode

    if not os.path.lexists(path) or run("rm", "-rf"):
        return True
    if os.geteuid() != 0:  # no mode stops root, and root must not chmod what a job may swap for a link
        run("chmod", "-R", "u+rwX")
    return run("rm", "-rf")
