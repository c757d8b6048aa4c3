"""systemd, launchd and our own keeper. Every call here blocks, and none looks for a job first."""

import contextlib
import os
import plistlib
import pwd
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal
from xml.parsers.expat import ExpatError

from runyard.config.whole_files import write_whole
from runyard.core.standing import Supervisor
from runyard.host import identity
from runyard.host.account import Account
from runyard.host.errors import HostError
from runyard.host.processes import start_detached
from runyard.host.signs import read_from
from runyard.host.standing.census import KEEPER, Member
from runyard.host.standing.disk import text_of
from runyard.host.standing.rights import rights_of
from runyard.host.standing.users import groups_of

_COMMAND_TIMEOUT_S = 330.0  # the runner's unit allows five minutes for a stop
_UNLOAD_WITHIN_S = 35.0  # by when launchd has killed a service that does not exit
_UNIT_NAME = re.compile(r'^SVC_NAME="(actions\.runner\.[A-Za-z0-9._ -]+\.service)"$', re.MULTILINE)
_UNITS = Path("/etc/systemd/system")
_UNIT = """[Unit]
Description=GitHub Actions runner ({unit})
Wants=network-online.target
After=network-online.target

[Service]
User={user}
WorkingDirectory={folder}
ExecStart=/bin/bash {folder}/runsvc.sh
KillMode=process
TimeoutStopSec=5min

[Install]
WantedBy=multi-user.target
"""

# The exit codes are those of the runner's run-helper.sh. After any other, the agent's back-off takes over.
_KEEPER_SCRIPT = """
mkdir -p _diag && exec >_diag/keeper.log 2>&1
until [ -e .drain ]; do
  "$1/bin/Runner.Listener" run
  case $? in
    2) sleep 5 ;;
    3 | 4)
      waited=0
      until [ -e update.finished ] || [ $((waited += 1)) -gt 30 ]; do sleep 1; done
      rm -f update.finished ;;
    *) break ;;
  esac
done
"""


def run(
    *command: str | Path,
    user: Account | None = None,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: tuple[int, ...] = (),
    given: str = "",
) -> str:
    """Returns the output, or raises HostError with the end of it."""
    other = user if user and not user.is_ours else None
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=env,
            pass_fds=pass_fds,
            input=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
            start_new_session=True,
            umask=0o022,
            user=other.uid if other else None,
            group=other.gid if other else None,
            extra_groups=groups_of(other) if other else None,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise HostError(f"`{shown}` failed: {error}") from error
    if done.returncode:
        last_lines = [line.strip() for line in done.stdout.splitlines() if line.strip()][-3:]
        raise HostError(f"`{shown}` failed: {' '.join(last_lines)[:500] or f'exit code {done.returncode}'}")
    return done.stdout


def is_root() -> bool:
    return os.geteuid() == 0


def run_as_root(*command: str | Path, given: str = "") -> str:
    return run(*(() if is_root() else ("sudo", "-n")), *command, given=given)


def systemctl(verb: Literal["stop", "restart"], unit: str) -> None:
    try:
        run_as_root("systemctl", verb, unit)
    except HostError as error:
        if is_root():
            raise
        line = sudoers_line(pwd.getpwuid(os.getuid()).pw_name, [unit])
        raise HostError(f"{error}. If sudo refused, add to sudoers: {line}") from error


def sudoers_line(user: str, units: Iterable[str]) -> str:
    """What lets `user` drain and revive these. A job may have chosen a name, so it stays one word."""
    program = shutil.which("systemctl") or "/usr/bin/systemctl"
    words = [re.sub(r"[,:=#\\]", r"\\\g<0>", unit) for unit in units]
    allowed = ", ".join(f"{program} {verb} {word}" for word in words for verb in ("stop", "restart"))
    return f"{user} ALL=(root) NOPASSWD: {allowed}"


def _property(unit: str, name: str) -> str:
    return run("systemctl", "show", f"--property={name}", "--value", unit).strip()


def check_serves(supervisor: Supervisor, service: str, folder: Path) -> None:
    """A copied folder still names the original's service, and stopping that would end the original's job."""
    served = ""
    if supervisor is Supervisor.SYSTEMD:
        served = _property(service, "WorkingDirectory").lstrip("!")
    elif supervisor is Supervisor.LAUNCHD:
        with contextlib.suppress(OSError, ValueError, ExpatError):  # launchctl says what is wrong with it
            served = plistlib.loads(read_from(service, 0)).get("WorkingDirectory", "")
    if os.path.isabs(served) and Path(served).resolve() != folder:
        raise HostError(f"{folder}/.service names the service of the runner in {served}: delete that file")


def obstacle_to(supervisor: Supervisor, user: Account) -> str:
    """Why this process could not install a service for `user`. Empty if it could."""
    try:
        if supervisor is Supervisor.SYSTEMD:
            run_as_root("systemctl", "show", "--property=Version")
        elif supervisor is Supervisor.LAUNCHD:
            run("launchctl", "print", f"gui/{user.uid}")
    except HostError as error:
        return str(error)
    return ""


def install_service(supervisor: Supervisor, folder: Path, user: Account) -> None:
    if supervisor is Supervisor.SYSTEMD:
        _install_unit(folder, user)
    else:
        run("./svc.sh", "install", user=user, folder=folder, env=user.environment({}))


def _install_unit(folder: Path, user: Account) -> None:
    """What `svc.sh install` does. Root must not run that: any job on this host can change it."""
    if not (named := _UNIT_NAME.search(text_of(folder / "svc.sh") or "")):
        raise HostError(f"{folder}/svc.sh names no plain unit: read it, then run `sudo ./svc.sh install`")
    unit = named[1].replace(" ", "_")
    if not re.fullmatch(r"[\w/.+@-]+", str(folder)):
        raise HostError(f"a unit cannot name {folder}: keep runners in a path without spaces or signs")
    if (_UNITS / unit).exists():
        raise HostError(f"{_UNITS / unit} is there already: remove it, and run `sudo ./svc.sh install`")
    run("cp", "bin/runsvc.sh", ".", user=user, folder=folder)
    run_as_root("tee", _UNITS / unit, given=_UNIT.format(unit=unit, folder=folder, user=user.name))
    with rights_of(user.uid):
        write_whole(folder / ".service", f"{unit}\n".encode())
    run_as_root("systemctl", "daemon-reload")
    run_as_root("systemctl", "enable", unit)


def uninstall_unit(unit: str) -> None:
    """What `svc.sh uninstall` does, without running as root a script that jobs have been able to change."""
    if path := _property(unit, "FragmentPath"):
        try:
            run_as_root("systemctl", "disable", "--now", unit)
            if Path(path).name == unit:  # that of a masked unit can be /dev/null
                run_as_root("rm", "-f", path)
            run_as_root("systemctl", "daemon-reload")
        except HostError as error:
            raise HostError(f"{error}. Run `sudo ./svc.sh uninstall` in its folder, and try again") from error


def launchd_start(plist: str, uid: int) -> None:
    target = _target(plist, uid)
    if _is_loaded(target):
        run("launchctl", "kickstart", "-k", target)
    else:
        run("launchctl", "enable", target)
        run("launchctl", "bootstrap", f"gui/{uid}", plist)


def launchd_stop(plist: str, uid: int) -> None:
    """`bootout` does not wait for a slow exit, and a start before it is over would be undone by it.

    It then also fails, in words that may change with any release. So only the service's absence counts.
    """
    if not _is_loaded(target := _target(plist, uid)):
        return
    why = f"launchd has not unloaded {target}"
    try:
        run("launchctl", "bootout", target)
    except HostError as error:
        why = str(error)
    deadline = time.monotonic() + _UNLOAD_WITHIN_S
    while _is_loaded(target):
        if time.monotonic() > deadline:
            raise HostError(f"{why}: see `launchctl print {target}`")
        time.sleep(0.1)


def _target(plist: str, uid: int) -> str:
    return f"gui/{uid}/{Path(plist).stem}"


def _is_loaded(target: str) -> bool:
    try:
        run("launchctl", "print", target)
    except HostError:
        return False
    return True


def start_keeper(folder: Path, user: Account, env: Mapping[str, str]) -> None:
    path = (text_of(folder / ".path") or "").strip()
    argv = ["/bin/sh", "-c", _KEEPER_SCRIPT, KEEPER, str(folder)]
    start_detached(argv, {**env, "PATH": path} if path else env, folder, user)


def send_signal(member: Member, number: signal.Signals) -> None:
    try:
        with contextlib.suppress(ProcessLookupError):
            if identity.lives(member.process):
                os.kill(member.pid, number)
    except PermissionError:
        raise HostError(f"process {member.pid} is another user's: run runyard as that user") from None
