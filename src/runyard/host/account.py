"""The user that jobs run as, and what they inherit."""

import os
import pwd
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runyard.host.errors import HostError

_PROXY_NAMES = ("http_proxy", "https_proxy", "no_proxy")
_TRUST_NAMES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")  # actions run on Node
_MACHINE_NAMES = frozenset(
    ("LANG", "LANGUAGE", "TZ", *_TRUST_NAMES, *_PROXY_NAMES, *map(str.upper, _PROXY_NAMES))
)
# These point into one user's session, and are wrong for any other user.
_SESSION_NAMES = frozenset(("PATH", "HOME", "TMPDIR", "XDG_RUNTIME_DIR", "__CF_USER_TEXT_ENCODING"))
_SYSTEM_PATH = "/opt/homebrew/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    uid: int
    gid: int
    home: str
    shell: str

    @property
    def is_ours(self) -> bool:
        return self.uid == os.geteuid()

    def environment(self, settings_env: Mapping[str, str]) -> dict[str, str]:
        names = _MACHINE_NAMES | _SESSION_NAMES if self.is_ours else _MACHINE_NAMES
        inherited = {
            name: text for name, text in os.environ.items() if name in names or name.startswith("LC_")
        }
        own = {"USER": self.name, "LOGNAME": self.name, "HOME": self.home, "SHELL": self.shell}
        return {"PATH": _SYSTEM_PATH, **own, **inherited, **settings_env}

    def give(self, path: Path) -> None:
        if not self.is_ours:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def closed_folder(self, path: Path, access: int) -> Path | None:
        """The first folder on the way to `path` whose mode denies this user `access` (R_OK, X_OK)."""
        if self.is_ours:
            return None
        groups = os.getgrouplist(self.name, self.gid)
        for folder in (*reversed(path.parents), path):
            found = folder.stat()
            shift = 6 if found.st_uid == self.uid else 3 if found.st_gid in groups else 0
            if stat.S_IMODE(found.st_mode) >> shift & access != access:
                return folder
        return None


def job_account(run_as: str | None) -> Account:
    uid = os.geteuid()
    if run_as is None and uid == 0:
        raise HostError(
            'jobs would run as root: set host.run_as to the user for jobs, or to "root" if you mean it'
        )
    user = user_named(uid if run_as is None else run_as)
    if uid not in (0, user.uid):
        raise HostError(
            f"only root can run jobs as {run_as!r}: run as that user or as root, or remove host.run_as"
        )
    return user


def find_account(name: str | int) -> Account | None:
    try:
        user = pwd.getpwuid(name) if isinstance(name, int) else pwd.getpwnam(name)
    except KeyError:
        return None
    return Account(user.pw_name, user.pw_uid, user.pw_gid, user.pw_dir, user.pw_shell or "/bin/sh")


def user_named(name: str | int) -> Account:
    if account := find_account(name):
        return account
    raise HostError(f"there is no user {name!r} on this machine: create it, or change host.run_as")


def account_of(uid: int) -> Account:
    if account := find_account(uid):
        return account
    raise HostError(f"there is no user {uid} on this machine: give the runner's folder to one")
