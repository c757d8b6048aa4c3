"""Stops, starts, drains and resumes one runner, for the agent and for commands alike.

These block. Hold the folder's lock around each, so that two of them never cross.
"""

import json
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import assert_never

from runyard.config.whole_files import write_whole
from runyard.core.standing import Activity, Drain, Supervisor
from runyard.core.tending import JOBLESS, OPERATOR, Marker
from runyard.host import identity
from runyard.host.account import Account, account_of
from runyard.host.errors import HostError
from runyard.host.standing import supervisors
from runyard.host.standing.census import Member
from runyard.host.standing.disk import check_in_place, standing_dir
from runyard.host.standing.files import read_marker, read_runner, read_service, swap_marker
from runyard.host.standing.sight import Sight

_START_WITHIN_S = 15.0
_STOP_WITHIN_S = 35.0
# SIGINT closes the session at once, but a listener started with `&` ignores it.
_SIGNALS = ((signal.SIGINT, 5.0), (signal.SIGTERM, 30.0), (signal.SIGKILL, 5.0))
_JOB_ENV = "job-env.json"


class Outcome(Enum):
    STOPPED = auto()
    SPARED = auto()  # it has a job, or may have one
    MET_A_JOB = auto()  # which came between the last look and the stop


class Control:
    def __init__(self, folder: Path, uid: int, env: Mapping[str, str]) -> None:
        """`env` is added to the job user's, for a runner that has no service."""
        check_in_place(folder)
        self.sight = Sight(folder, uid)
        self._folder = folder
        self._uid = uid
        self._env = env

    def stop_if_idle(self) -> Outcome:
        supervisor, service = read_service(self._folder)
        supervisors.check_serves(supervisor, service, self._folder)
        doing = self.sight.look_afresh()
        listener = self.sight.presence.listener
        if doing not in JOBLESS or not listener:
            return Outcome.STOPPED if doing is Activity.STOPPED else Outcome.SPARED
        if supervisor is Supervisor.AGENT:
            return self._signal(listener)
        if supervisor is Supervisor.SYSTEMD:
            supervisors.systemctl("stop", service)
        else:
            supervisors.launchd_stop(service, self._uid)
        # It may have been started by hand for all that, and `run.sh` passes no signal on.
        if _ends(listener, 1.0 if self.sight.presence.script else _STOP_WITHIN_S):
            return self._outcome()
        return self._signal(listener) if self.sight.look_afresh() in JOBLESS else Outcome.SPARED

    def start_if_stopped(self) -> bool:
        """Never a drained runner, and never beside a Worker whose listener is gone."""
        if read_marker(self._folder) or self.sight.look_afresh() is not Activity.STOPPED:
            return False
        if (script := self.sight.presence.script) and not _ends(script, 1.0):
            return False
        self.start()
        return True

    def start(self) -> None:
        """Only for one that is known to have no process."""
        files = read_runner(self._folder)
        supervisors.check_serves(files.supervisor, files.service, self._folder)
        match files.supervisor:
            case Supervisor.SYSTEMD:
                supervisors.systemctl("restart", files.service)  # `start` would leave a hung service be
            case Supervisor.LAUNCHD:
                supervisors.launchd_start(files.service, self._uid)
            case Supervisor.AGENT:
                user = self._user()
                supervisors.start_keeper(self._folder, user, user.environment(self._env))
            case _:
                assert_never(files.supervisor)
        self._await_listener(attended=files.supervisor is not Supervisor.AGENT)

    def drain_as_operator(self) -> None:
        """Marks it, in place of a drain of anyone else's. Stopping it is a step of its own."""
        old = read_marker(self._folder)
        new = replace(old, owner=OPERATOR) if old else Marker(Drain.DRAINING, int(time.time()))
        swap_marker(self._folder, self._uid, old, new)

    def resume(self) -> bool:
        swap_marker(self._folder, self._uid, read_marker(self._folder), None)
        return self.start_if_stopped()

    def _user(self) -> Account:
        user = account_of(self._uid)
        if not user.is_ours and os.geteuid() != 0:
            raise HostError(f"{self._folder} belongs to {user.name!r}: run runyard as that user")
        return user

    def _signal(self, listener: Member) -> Outcome:
        for number, patience_s in _SIGNALS:
            supervisors.send_signal(listener, number)
            if _ends(listener, patience_s):
                return self._outcome()
            if (doing := self.sight.look_afresh()) is Activity.STOPPED:
                return Outcome.STOPPED
            if doing not in JOBLESS:
                return Outcome.MET_A_JOB if _ends(listener, _STOP_WITHIN_S) else Outcome.SPARED
        raise HostError(f"process {listener.pid} does not end, even when killed")

    def _outcome(self) -> Outcome:
        if not (diary := self.sight.diary):
            return Outcome.STOPPED
        jobs = diary.jobs
        diary.read(has_worker=False)
        return Outcome.MET_A_JOB if diary.has_job or diary.jobs > jobs else Outcome.STOPPED

    def _await_listener(self, attended: bool) -> None:
        deadline = time.monotonic() + _START_WITHIN_S
        gone_at = time.monotonic() + 1.0  # a keeper needs a moment to show
        while self.sight.look_afresh() is Activity.STOPPED:
            kept = attended or self.sight.presence.script
            if time.monotonic() > (deadline if kept else gone_at):
                raise HostError(
                    f"its listener did not start, or ended at once: see the logs in {self._folder}/_diag"
                )
            time.sleep(0.05)


def _ends(member: Member, within_s: float) -> bool:
    deadline = time.monotonic() + within_s
    while identity.lives(member.process):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def save_job_env(state_dir: Path, env: Mapping[str, str]) -> None:
    """For whatever resumes a runner when the agent and its settings are gone."""
    write_whole(standing_dir(state_dir) / _JOB_ENV, json.dumps(dict(env)).encode(), 0o600)


def saved_job_env(state_dir: Path) -> dict[str, str]:
    path = standing_dir(state_dir) / _JOB_ENV
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
