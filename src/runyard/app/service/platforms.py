"""What differs between systemd and launchd: the user database, the files and the commands."""

import grp
import pwd
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from runyard.app.service import steps
from runyard.app.service.places import at, places
from runyard.app.service.steps import Step, account_named, command, output_of
from runyard.app.service.units import Role, Service, launchd_plist, systemd_unit
from runyard.host.errors import HostError
from runyard.host.signs import read_from

_MAC_SERVICE_IDS = range(499, 299, -1)  # people start at 501, and Apple's own count up from the low end


class Platform(Protocol):
    controller_user: str

    def create_user(self, home: Path) -> Iterator[Step]: ...

    def file_of(self, service: Service) -> Path: ...

    def can_start(self, service: Service) -> bool: ...

    def start(self, service: Service, environment: Mapping[str, str]) -> Iterator[Step]:
        """Writes its file, and has it run now and at boot, in place of one that is running."""

    def remove(self, service: Service) -> Iterator[Step]: ...

    def log_of(self, service: Service) -> str: ...


def this_platform() -> Platform:
    if is_mac():
        return Launchd()
    if not (shutil.which("systemctl") and at("/run/systemd/system").is_dir()):
        raise HostError("this machine does not run systemd: start `runyard up` from its own supervisor")
    return Systemd()


def is_mac() -> bool:
    return sys.platform == "darwin"


class Systemd:
    controller_user = "runyard"

    def create_user(self, home: Path) -> Iterator[Step]:
        options = ("--system", "--user-group", "--no-create-home", "--shell", "/usr/sbin/nologin")
        yield command("useradd", *options, "--home-dir", home, self.controller_user)

    def file_of(self, service: Service) -> Path:
        return at(f"/etc/systemd/system/{service.name}.service")

    def can_start(self, service: Service) -> bool:
        return True

    def start(self, service: Service, environment: Mapping[str, str]) -> Iterator[Step]:
        file, text = self.file_of(service), systemd_unit(service, places().environment)
        yield steps.write(file, text, "root", 0o644, shown=text)
        yield command("systemctl", "daemon-reload")
        yield command("systemctl", "enable", file.name)
        yield command("systemctl", "restart", file.name)

    def remove(self, service: Service) -> Iterator[Step]:
        file = self.file_of(service)
        # Stopped while its file, and so its KillMode, is still there.
        yield command("systemctl", "stop", file.name)
        yield command("systemctl", "disable", file.name)
        yield Step(f"remove {file}", file.unlink)
        yield command("systemctl", "daemon-reload")

    def log_of(self, service: Service) -> str:
        return f"sudo journalctl -u {service.name}"


class Launchd:
    controller_user = "_runyard"

    def create_user(self, home: Path) -> Iterator[Step]:
        name = self.controller_user
        taken = {user.pw_uid for user in pwd.getpwall()}
        taken |= {group.gr_gid for group in grp.getgrall() if group.gr_name != name}
        number = next((str(each) for each in _MAC_SERVICE_IDS if each not in taken), None)
        if number is None:
            raise HostError(f"no user id from 300 to 499 is free: create the user {name} yourself")
        yield command("dscl", ".", "-create", f"/Groups/{name}", "PrimaryGroupID", number)
        attributes = {
            "PrimaryGroupID": number,
            "UserShell": "/usr/bin/false",
            "NFSHomeDirectory": str(home),
            "Password": "*",
            "IsHidden": "1",
            "UniqueID": number,
        }
        for key, value in attributes.items():
            yield command("dscl", ".", "-create", f"/Users/{name}", key, value)

    def file_of(self, service: Service) -> Path:
        if service.role is Role.CONTROLLER:
            return at(f"/Library/LaunchDaemons/{service.name}.plist")
        return Path(account_named(service.user).home, "Library/LaunchAgents", f"{service.name}.plist")

    def can_start(self, service: Service) -> bool:
        """A user's domain exists only while they are logged in at the screen."""
        return _exists(_domain(service))

    def start(self, service: Service, environment: Mapping[str, str]) -> Iterator[Step]:
        file, text = self.file_of(service), partial(launchd_plist, service, log=_log_file(service))
        target = _target(service)
        if _exists(target) and _holds(file, text(environment)):
            # The manual says what outlives a service's process, but not what outlives its bootout.
            yield command("launchctl", "kickstart", "-kp", target)
            return
        yield from self._stop(service)  # launchd reads the file only when it loads it
        shown = text(dict.fromkeys(environment, "..."))  # a proxy's address can hold a password
        yield steps.write(file, text(environment), _owner(service), 0o600, shown)
        if self.can_start(service):
            yield command("launchctl", "enable", target)
            yield command("launchctl", "bootstrap", _domain(service), file)
            yield command("launchctl", "kickstart", target)  # launchd may put off the start of what it loads

    def remove(self, service: Service) -> Iterator[Step]:
        yield from self._stop(service)
        yield Step(f"remove {self.file_of(service)}", self.file_of(service).unlink)

    def log_of(self, service: Service) -> str:
        return f"sudo tail {_log_file(service)}"

    def _stop(self, service: Service) -> Iterator[Step]:
        target = _target(service)

        def boot_out() -> None:
            output_of("launchctl", "bootout", target)  # it fails, and goes on, if the exit is slow
            steps.wait_until(
                lambda: not _exists(target), f"{target} does not stop: run `sudo launchctl bootout {target}`"
            )

        if _exists(target):
            yield Step(f"run launchctl bootout {target}", boot_out)


def _exists(target: str) -> bool:
    return output_of("launchctl", "print", target) is not None


def _holds(file: Path, text: str) -> bool:
    try:
        return read_from(file, 0) == text.encode()
    except OSError:
        return False


def _domain(service: Service) -> str:
    return "system" if service.role is Role.CONTROLLER else f"gui/{account_named(service.user).uid}"


def _target(service: Service) -> str:
    return f"{_domain(service)}/{service.name}"


def _owner(service: Service) -> str:
    return "root" if service.role is Role.CONTROLLER else service.user


def _log_file(service: Service) -> Path:
    return service.state_dir / "service.log"
