"""A host with the hooks installed. Its jobs run the real hook, under a shell that passes for a Worker."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from runyard.config.load import load_settings
from runyard.host.account import job_account
from runyard.host.hook.envfile import EnvFile
from runyard.host.hook.site import HookSite
from runyard.host.hook.stubs import STAGES
from runyard.host.ledger import Ledger
from tests.support.waiting import until

BASH = "bash -e"
USER = job_account("root" if os.geteuid() == 0 else None)
WORKER = '$HOOK_SHELL "$HOOK" >"$LOG" 2>&1; echo "exit $?" >>"$LOG"; read _'


class Job:
    def __init__(self, folder, log, stage, user, env):
        self.folder, self._log = folder, log
        log.touch()
        env = {
            "PATH": os.environ["PATH"],
            "HOOK_SHELL": BASH,
            "HOOK": EnvFile(folder).get(STAGES[stage]),
            "LOG": str(log),
            "RUNNER_NAME": folder.name,
            "GITHUB_REPOSITORY": "Acme/App",
            "GITHUB_RUN_ID": "7",
            "GITHUB_JOB": "build",
        } | env
        command = ["/bin/sh", "-c", WORKER, "Runner.Worker", "spawnclient"]
        user.give(log)
        self.worker = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.PIPE, start_new_session=True, user=user.uid
        )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def exit_code(self):
        last = ["", *self.log.splitlines()][-1]
        return int(last[5:]) if last.startswith("exit ") else None

    def through(self):
        until(lambda: self.exit_code is not None, f"the hook of {self.folder.name} to end")
        return self

    def started(self):
        assert self.through().exit_code == 0, self.log
        return self

    def held(self, reason="host-saturation"):
        until(lambda: f"[{reason}]" in self.log or self.exit_code is not None, f"a hold for {reason}")
        assert self.exit_code is None, self.log
        return self

    def end(self):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.worker.pid, signal.SIGKILL)
        self.worker.communicate()


class Host:
    def __init__(self, root: Path, user=USER):
        self._user = user
        self.root, self.state_dir, self.config = root, root / "state", root / "config.toml"
        self.site = HookSite(self.state_dir, user)
        self.hook_dir, self.ledger_dir = self.state_dir / "host/hook", self.state_dir / "host/ledger"
        self.ledger = Ledger(str(self.ledger_dir), {"host": 1})
        self._jobs = []

    def write_config(self, mode="enforce", slots=1, max_wait_s=600, min_free_disk_gb=0, more=""):
        draft = self.config.with_suffix(".draft")
        draft.write_text(
            f'state_dir = "{self.state_dir}"\n[admission]\nmode = "{mode}"\nmax_wait_s = {max_wait_s}\n'
            f'[host]\nrun_as = "{self._user.name}"\nslots = {slots}\n'
            f"min_free_disk_gb = {min_free_disk_gb}\n{more}"
        )
        draft.replace(self.config)

    def configure(self, runner_lanes=None, **choices):
        self.write_config(**choices)
        self.site.publish(load_settings(self.config).host, self.config, runner_lanes)

    def bare_runner(self, name, env=None):
        folder = self.root / name
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/Runner.Listener").touch()
        self._user.give(folder)
        if env is not None:
            (folder / ".env").write_bytes(os.fsencode(env))
        return folder

    def runner(self, name):
        if not (self.root / name).exists():
            self.site.install(self.bare_runner(name))
        return self.root / name

    def job(self, name, stage="started", **env):
        self._jobs.append(
            Job(self.runner(name), self.root / f"job{len(self._jobs)}.log", stage, self._user, env)
        )
        return self._jobs[-1]

    def entries(self):
        return [(Path(entry.name).name, entry.admitted) for entry in self.ledger.entries()]

    def decisions(self):
        return [(each.runner, each.verdict, each.held_for) for each in self.site.admissions()]

    def close(self):
        for job in self._jobs:
            job.end()
