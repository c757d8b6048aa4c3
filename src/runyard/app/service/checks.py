"""What could break the services, or the wall between their users."""

import grp
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import runyard
from runyard.app.naming import some
from runyard.app.service.steps import Caution, output_of, run_as
from runyard.core.standing import Supervisor
from runyard.host.account import Account
from runyard.host.errors import HostError
from runyard.host.standing.files import read_service
from runyard.host.standing.roll import Roll
from runyard.host.standing.supervisors import sudoers_line
from runyard.host.writers import first_writable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
USUAL_TOOLS = ("git", "tar", "bash")
TOOLS_NAMED = 8
_FLEETING = ("/tmp", "/private/tmp", "/var/folders", "/private/var/folders", "/run/user")
_ROOT_IN_EFFECT = frozenset(("docker", "lxd", "incus-admin", "disk"))
_REINSTALL = (
    "Install it where root alone can write and everyone can read, with a Python of that kind. In runyard's "
    "source folder: `sudo python3 -m venv /opt/runyard`, `sudo /opt/runyard/bin/pip install .`, "
    "then `sudo /opt/runyard/bin/runyard service install`"
)


def check_runnable(user: Account) -> None:
    try:
        run_as(user, {}, [sys.executable, "-I", "-c", "import runyard.cli.commands"])
    except HostError as error:
        raise HostError(f"{user.name} cannot run this runyard ({error}). {_REINSTALL}") from None


def check_unwritable(rivals: Mapping[Account, str]) -> None:
    """No user must be able to change the code that the other, who is named with them, runs."""
    package = Path(runyard.__file__).parent
    libraries = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))
    files = (Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"))
    code = {package, *libraries, *files}
    for user, other in rivals.items():
        if path := first_writable(user, code):
            raise HostError(
                f"{user.name} can change {path}, and so the code that {other} would run. {_REINSTALL}"
            )


def missing_command() -> Iterator[Caution]:
    """sudo has a PATH of its own, and a copy in a home folder is one that jobs may have changed."""
    own, found = Path(sysconfig.get_path("scripts"), "runyard"), shutil.which("runyard")
    if not found or Path(found).resolve() != own.resolve():
        says = f"`sudo runyard` {f'runs {found}, another copy' if found else 'is not found'}."
        link = f"sudo mkdir -p /usr/local/bin && sudo ln -sf {shlex.quote(str(own))} /usr/local/bin/runyard"
        yield Caution("not-on-path", f"{says} Run `{link}`, and uninstall any other copy.")


def lasting_path(user: Account, login_path: str) -> tuple[str, list[Caution]]:
    """The part of a login's PATH that this user's service can rely on, and what is lost with the rest."""
    entries = list(dict.fromkeys([*login_path.split(os.pathsep), *SYSTEM_PATH.split(os.pathsep)]))
    kept = [entry for entry in entries if _lasts(user, Path(entry))]
    path, cautions = os.pathsep.join(kept), []
    for entry in (
        each for each in entries if each not in kept and os.path.isabs(each) and os.path.isdir(each)
    ):
        tools = (name for name in sorted(os.listdir(entry)) if shutil.which(name, path=entry))
        if lost := [name for name in tools if not shutil.which(name, path=path)]:
            says = f"{entry} is temporary, or closed to {user.name}, so jobs lose {some(lost, TOOLS_NAMED)}."
            cautions.append(Caution("tools-lost", f"{says} Install them elsewhere, and see host.env.PATH."))
    return path, cautions


def missing_tools(path: str) -> Iterator[Caution]:
    if missing := [name for name in USUAL_TOOLS if not shutil.which(name, path=path)]:
        says = f"Jobs will not find {some(missing)}: install what is missing, or change host.env.PATH."
        yield Caution("tools-missing", says)


def ways_to_root(user: Account) -> Iterator[Caution]:
    consequence = "so a job can become root and read the GitHub credential"
    groups = os.getgrouplist(user.name, user.gid)
    for name in sorted(_ROOT_IN_EFFECT & {each.gr_name for each in grp.getgrall() if each.gr_gid in groups}):
        yield Caution("job-user-is-root", f"{user.name} is in the group {name}, {consequence}.")
    if "NOPASSWD: ALL" in (output_of("sudo", "-n", "-l", "-U", user.name) or ""):
        yield Caution("job-user-is-root", f"{user.name} has sudo without a password, {consequence}.")


def units_out_of_reach(user: Account, state_dir: Path) -> Iterator[Caution]:
    units = []
    for runner in Roll(state_dir).read():
        with suppress(OSError, HostError):  # the agent reports it
            supervisor, service = read_service(runner.folder)
            if supervisor is Supervisor.SYSTEMD:
                units.append(service)
    if units:
        says = (
            f"As {user.name}, the agent needs sudo to drain or restart standing runners under systemd. "
            "Unless it is there, add the next line with `sudo visudo -f /etc/sudoers.d/runyard`."
        )
        yield Caution("sudoers-needed", says, sudoers_line(user.name, sorted(units)))


def can_read(user: Account, path: Path) -> bool:
    try:
        run_as(user, {}, ["/bin/sh", "-c", 'test -r "$1"', "sh", str(path)])
    except HostError:
        return False
    return True


def _lasts(user: Account, folder: Path) -> bool:
    if not folder.is_absolute() or any(map(folder.is_relative_to, _FLEETING)):
        return False
    return not folder.is_dir() or user.closed_folder(folder, os.X_OK) is None
