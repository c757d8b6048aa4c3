"""A service, as systemd and launchd want it written. Stopping one signals its own process alone."""

import plistlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from runyard.app.sockets import OPEN_FILES
from runyard.insight import log_file

RESTART_AFTER_S = 5
STOP_WITHIN_S = 60  # the controller removes its idle runners first


class Role(StrEnum):
    CONTROLLER = "controller"
    AGENT = "agent"


@dataclass(frozen=True, slots=True)
class Service:
    role: Role
    user: str
    command: Sequence[str]
    state_dir: Path

    @property
    def name(self) -> str:
        return f"runyard-{self.role}"


def systemd_unit(service: Service, environment_file: Path) -> str:
    program, *arguments = service.command
    own = (
        # The kernel ending one job for its memory must not stop the agent, and all jobs share its task limit.
        ("OOMPolicy=continue", "TasksMax=infinity")
        if service.role is Role.AGENT
        else ("UMask=0077", "NoNewPrivileges=yes")
    )
    lines = (
        "[Unit]",
        f"Description=runyard {service.role}",
        "Wants=network-online.target",
        "After=network-online.target",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        "Type=exec",
        f"User={service.user}",
        f"EnvironmentFile=-{str(environment_file).replace('%', '%%')}",
        # The colon turns off the expansion of $NAME.
        f"ExecStart={' '.join(_quoted(word).replace('%', '%%') for word in (f':{program}', *arguments))}",
        "KillMode=process",
        "Restart=always",
        f"RestartSec={RESTART_AFTER_S}",
        f"TimeoutStopSec={STOP_WITHIN_S}",
        *own,
        "",
        "[Install]",
        "WantedBy=multi-user.target",
    )
    return "\n".join(lines) + "\n"


def launchd_plist(service: Service, environment: Mapping[str, str], log: Path) -> str:
    own = (
        # No SessionCreate, which would cut jobs off from the login keychain.
        {"LimitLoadToSessionType": "Aqua", "SoftResourceLimits": {"NumberOfFiles": OPEN_FILES}}
        if service.role is Role.AGENT
        # No NumberOfFiles, which in a daemon also sets the whole machine's kern.maxfiles.
        else {"UserName": service.user, "Umask": 0o077}
    )
    keys = {
        "Label": service.name,
        "ProgramArguments": list(service.command),
        "EnvironmentVariables": {**environment, log_file.VARIABLE: str(log)},
        "RunAtLoad": True,
        "KeepAlive": True,
        "ProcessType": "Interactive",  # any other, or none, has its CPU and I/O throttled
        "AbandonProcessGroup": True,
        "ExitTimeOut": STOP_WITHIN_S,
        "StandardOutPath": str(log),
        "StandardErrorPath": str(log),
    }
    return plistlib.dumps(keys | own).decode()


def environment_text(environment: Mapping[str, str]) -> str:
    return "".join(f"{name}={_quoted(text)}\n" for name, text in sorted(environment.items()))


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
