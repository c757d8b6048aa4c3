"""The state folder: one process at a time, and the files by which commands find it."""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runyard.app.errors import CannotStart
from runyard.config import state_files
from runyard.config.whole_files import write_whole
from runyard.host.account import find_account
from runyard.host.layout import make_folder
from runyard.host.writers import first_writable_towards


def make(state_dir: Path) -> None:
    with writing_in(state_dir):
        make_folder(state_dir, 0o711)  # the job user must get through to its work folders


@contextmanager
def claim(state_dir: Path, run_as: str | None = None) -> Iterator[None]:
    """The kernel frees the lock with its holder, so there is never a stale one to remove."""
    if any(character.isspace() for character in str(state_dir.resolve())):
        raise CannotStart(
            f"GitHub's runner cannot run steps under a path with a space in it, as {state_dir} has. "
            "Set state_dir to a path without one."
        )
    make(state_dir)
    with writing_in(state_dir):
        _check_closed_to_jobs(state_dir, run_as)
        lock = os.open(state_dir / state_files.LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = os.read(lock, 20).decode().strip()
            raise CannotStart(
                f"runyard is already running on {state_dir}, as process {pid}. "
                "Stop that one, or give this one another state_dir."
            ) from None
        with writing_in(state_dir):
            os.write(lock, f"{os.getpid():<19}\n".encode())
        yield
    finally:
        os.close(lock)


def _check_closed_to_jobs(state_dir: Path, run_as: str | None) -> None:
    """Else a job could put a link where root is about to write, or swap the store for its own."""
    user = find_account(run_as) if run_as and os.geteuid() == 0 else None
    if user and not user.is_ours and (folder := first_writable_towards(user, state_dir)):
        raise CannotStart(
            f"Jobs run as {user.name}, who can change {folder}, and so the files that root keeps in "
            f"{state_dir}. Set state_dir to a folder such as /var/lib/runyard, or run this as {user.name}."
        )


def api_token(state_dir: Path) -> str:
    return lasting_secret(state_dir / state_files.TOKEN)


def lasting_secret(file: Path, make: Callable[[], str] = secrets.token_urlsafe) -> str:
    with writing_in(file.parent):
        if not file.exists() or not file.read_text().strip():
            write_private(file, make())
        file.chmod(0o600)
        return file.read_text().strip()


@contextmanager
def published(file: Path, text: str) -> Iterator[None]:
    with writing_in(file.parent):
        write_private(file, text)
    with file.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


def write_private(file: Path, text: str, durable: bool = True) -> None:
    write_whole(file, f"{text}\n".encode(), 0o600, durable=durable)


@contextmanager
def writing_in(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(
            f"Cannot write in {state_dir} ({error.strerror}). "
            "Make it a folder with free space that this user can write to, or set another state_dir."
        ) from error
