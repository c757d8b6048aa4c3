"""`runyard service` on a scratch root. No real user or unit is made.

As a program, this file is runyard with that root, or a stand-in for the tool that it is named after. The
stand-ins really start and signal a service's command. Jobs run as `nobody`, and the controller's new user is
another name for `daemon`.
"""

import json
import os
import plistlib
import pwd
import shlex
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

JOB_USER, CONTROLLER_USER = "nobody", "daemon"
TOOLS = ("systemctl", "launchctl", "useradd", "dscl", "sudo")


class Box:
    def __init__(self, root, mac=False):
        self.root, self.mac = root, mac
        root.chmod(0o755)
        for folder in ("run/systemd/system", "tools", "pids", "home/root", "etc", "var/lib"):
            (root / folder).mkdir(parents=True)
        self.home = root / "home" / JOB_USER
        self.give(self.home)
        self.env = {"PATH": f"{root}/tools:/usr/sbin:/usr/bin:/bin", "SUDO_USER": JOB_USER}
        for tool in TOOLS:
            words = shlex.join([sys.executable, __file__, str(root), tool])
            (root / "tools" / tool).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
            (root / "tools" / tool).chmod(0o755)
        (root / "calls").touch()

    def give(self, path, text=None, mode=0o644):
        """A folder, or with `text` a file, of the job user's."""
        if not path.parent.exists():
            self.give(path.parent)
        if text is None:
            path.mkdir()
        else:
            path.write_text(text)
            path.chmod(mode)
        user = pwd.getpwnam(JOB_USER)
        os.chown(path, user.pw_uid, user.pw_gid)
        return path

    def sudo(self, *arguments):
        """runyard, as root, with no more than sudo leaves of the environment."""
        program = "mac" if self.mac else "linux"
        return self._run([sys.executable, __file__, self.root, program, *arguments])

    def report(self, *arguments):
        done = self.sudo(*arguments, "--json")
        assert done.returncode == 0, done.stderr + self.logs
        return json.loads(done.stdout)

    def foreground(self, *arguments, user=JOB_USER, **env):
        """A plain runyard, in a terminal of this user's."""
        found = pwd.getpwnam(user)
        drop = ["setpriv", f"--reuid={found.pw_uid}", f"--regid={found.pw_gid}", "--clear-groups"]
        with (self.root / "pids/foreground.log").open("ab") as log:
            return subprocess.Popen(
                [*self._opened(), *drop, sys.executable, "-m", "runyard", *map(str, arguments)],
                env={"PATH": "/usr/bin:/bin", "HOME": str(self.root / "home" / user), **env},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def calls(self):
        return [json.loads(line) for line in (self.root / "calls").read_text().splitlines()]

    @property
    def logs(self):
        return "".join(f"\n{log.name}:\n{log.read_text()}" for log in self.root.glob("pids/*.log"))

    def _run(self, command):
        return subprocess.run(
            [*self._opened(), *map(str, command)],
            env=self.env | {"HOME": str(self.root / "home/root")},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )

    def _opened(self):
        """A private view in which other users can reach this Python and this checkout, even under /root."""
        needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
        lines = []
        for closed in sorted({_first_closed(path) for path in needed} - {None}):
            aside = self.root / "pids" / f"aside{len(lines)}"
            lines += [["mkdir", "-p", "-m", "700", aside], ["mount", "--rbind", closed, aside]]
            lines += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed]]
            for path in sorted(path for path in needed if path.is_relative_to(closed)):
                lines += [["mkdir", "-p", path], ["mount", "--rbind", aside / path.relative_to(closed), path]]
            lines += [["umount", "-l", aside]]
        script = "".join(f"{shlex.join(map(str, line))}\n" for line in lines)
        return ["unshare", "--mount", "sh", "-ec", f'{script}exec "$@"', "sh"]


def _first_closed(path):
    return next((each for each in reversed(path.parents) if not each.stat().st_mode & stat.S_IXOTH), None)


def _user(root, name):
    is_new = name.endswith("runyard")
    if is_new and not (root / "pids/user").exists():
        raise KeyError(name)
    found = _getpwnam(CONTROLLER_USER if is_new else name)
    return pwd.struct_passwd((name, *found[1:5], str(root / "home" / name), found.pw_shell))


def _runyard(root, is_mac, arguments):
    pwd.getpwnam = lambda name: _user(root, name)
    pwd.getpwuid = lambda uid: _user(root, _getpwuid(uid).pw_name)
    from runyard.app.service import places, platforms
    from runyard.cli import main

    places.ROOT, platforms.is_mac = root, lambda: is_mac
    sys.argv[1:] = arguments
    main()


def _stop(root, name):
    file = root / "pids" / name
    if file.exists():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(file.read_text()))
            process.terminate()
            while process.status() != psutil.STATUS_ZOMBIE:
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.05)
        file.unlink()


def _start(root, name, user_name, command, env):
    user = _user(root, user_name)
    with (root / "pids" / f"{name}.log").open("ab") as log:
        process = subprocess.Popen(
            command,
            env={"PATH": "/usr/bin:/bin", "HOME": user.pw_dir, **env},
            cwd="/",
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (root / "pids" / name).write_text(str(process.pid))


def _systemctl(root, verb, unit=""):
    name = unit.removesuffix(".service")
    if verb in ("stop", "restart"):
        _stop(root, name)
    if verb == "restart":
        lines = (root / "etc/systemd/system" / unit).read_text().splitlines()
        keys = dict(line.split("=", 1) for line in lines if "=" in line)
        program, *arguments = shlex.split(keys["ExecStart"])
        env = shlex.split(Path(keys["EnvironmentFile"].lstrip("-")).read_text())
        _start(
            root, name, keys["User"], [program.lstrip(":"), *arguments], dict(e.split("=", 1) for e in env)
        )


def _launchctl(root, verb, *words):
    target, *files = (word for word in words if not word.startswith("-"))
    name = target.rpartition("/")[2]
    if verb == "print":
        logged_out = target.startswith("gui/") and (root / "logged-out").exists()
        sys.exit(113 if logged_out or ("runyard" in name and not (root / "pids" / name).exists()) else 0)
    if verb == "bootout":
        _stop(root, name)
    if verb == "bootstrap":
        keys = plistlib.loads(Path(*files).read_bytes())
        if (root / "pids" / keys["Label"]).exists():
            sys.exit(5)
        user = keys["UserName"] if target == "system" else _getpwuid(int(name)).pw_name
        loaded = [keys["Label"], user, keys["ProgramArguments"], keys["EnvironmentVariables"]]
        (root / "pids" / f"{keys['Label']}.loaded").write_text(json.dumps(loaded))
        _start(root, *loaded)
    if verb == "kickstart" and "-kp" in words:  # it does not read the file again
        _stop(root, name)
        _start(root, *json.loads((root / "pids" / f"{name}.loaded").read_text()))


def _main(root, program, *arguments):
    if program not in TOOLS:
        return _runyard(root, program == "mac", list(arguments))
    with (root / "calls").open("a") as calls:
        print(json.dumps([program, *arguments]), file=calls)
    if program == "useradd" or "UniqueID" in arguments:
        (root / "pids/user").touch()
    stand_in = {"systemctl": _systemctl, "launchctl": _launchctl}.get(program)
    return stand_in and stand_in(root, *arguments)


_getpwnam, _getpwuid = pwd.getpwnam, pwd.getpwuid

if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
