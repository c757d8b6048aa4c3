"""A scratch root that passes for Amazon Linux 2023. All of this machine that shows in it is read-only.

Real in it: bash, coreutils, tar, curl, useradd and usermod. The stand-ins are below, and note their calls.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

UNSHARE = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
PATH = "/stand-ins:/usr/sbin:/usr/bin:/sbin:/bin"

_STAND_INS = {
    # It installs nothing: the programs are this machine's, and there is no Docker and no sudo.
    "dnf": "groupadd --force docker; mkdir -p /etc/sudoers.d",
    "aws": """
        curl --fail --silent --show-error --output "${@: -1}" \\
          --header "Authorization: AWS4-HMAC-SHA256 Credential=$SIGNER/20270101/us-east-1/s3/aws4_request" \\
          "$AWS_ENDPOINT_URL/$(echo "${@: -2:1}" | cut -c6-)"
    """,
    # The venv that it makes is the one that runs these tests.
    "python3.11": f"""
        mkdir -p "${{@: -1}}/bin" && cd "${{@: -1}}/bin"
        printf '#!/bin/sh\\nexec %q "$@"\\n' {shlex.quote(sys.executable)} >python
        chmod +x python
        ln -sf /stand-ins/pip pip
    """,
    "pip": 'ls "${@: -2:1}"/runyard-*.whl >/dev/null',
    # A timer does not fire by itself.
    "systemctl": """
        command_of() { sed -n 's/^ExecStart=//p' "/etc/systemd/system/$1"; }
        case $1 in
          start) $(command_of "$2") ;;
          enable)
            for unit in "${@:3}"; do
              [ "$unit" = docker.service ] && continue
              ln -s "/etc/systemd/system/$unit" "/run/$unit"
              if grep -qx Restart=always "/run/$unit"; then
                (set +e; while :; do setsid $(command_of "$unit"); sleep 0.1; done) &>>/dev/console &
              fi
            done ;;
        esac
    """,
    "poweroff": "kill 1",  # the first process of this root's own PID namespace
    "shutdown": ":",  # only ever asked to power off an hour later
    "sync": ":",
    "init": """
        trap exit TERM
        /var/lib/user-data &
        sleep infinity &
        wait $!
    """,
}
_FOLDERS = ("dev", "proc", "run", "root", "home", "tmp", "var/tmp", "var/log", "var/lib", "var/mail")
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/login.defs": "USERGROUPS_ENAB yes\n",
    "etc/systemd/system/.keep": "",
}
_SHOWN = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")

needs_scratch_root = pytest.mark.skipif(
    sys.platform != "linux"
    or os.geteuid() != 0
    or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0,
    reason="needs root on Linux, for namespaces and a second user",
)


def make_root(root):
    for folder in (*_FOLDERS, "stand-ins"):
        (root / folder).mkdir(parents=True)
    for name, text in _FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name, body in _STAND_INS.items():
        program = root / "stand-ins" / name
        program.write_text(f'#!/bin/bash -e\necho "{name} $*" >>/run/calls\n{body}\n')
        program.chmod(0o755)
    (root / "dev/fd").symlink_to("/proc/self/fd")
    for folder in ("tmp", "var/tmp"):
        (root / folder).chmod(0o1777)


def boot_command(root, console, shared):
    """`shared` is the one folder of this machine that it can write to."""
    python = {
        Path(sys.base_prefix).resolve(),
        Path(sys.base_prefix),
        Path(sys.prefix),
        Path(__file__).parents[2],
    }
    shown = sorted({*map(Path, _SHOWN), *python})
    outermost = [each for each in shown if each.exists() and not {*each.parents} & {*shown}]
    binds = [(each, each, "ro") for each in outermost] + [(Path(each), each, "rw") for each in _DEVICES]
    binds += [(console, "/dev/console", "rw"), (shared, shared, "rw")]
    lines = [["mount", "-t", "proc", "proc", root / "proc"], ["mount", "-t", "tmpfs", "run", root / "run"]]
    for source, place, access in binds:
        target = root / Path(place).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir(exist_ok=True) if source.is_dir() else target.touch()
        lines.append(["mount", "--bind", "-o", access, source, target])
    lines.append(["exec", "chroot", root, "/stand-ins/init"])
    return [*UNSHARE, "sh", "-ec", "\n".join(shlex.join(map(str, line)) for line in lines)]
