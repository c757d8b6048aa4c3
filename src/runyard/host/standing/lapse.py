"""Lifts lapsing drains when the agent that would have lifted them is gone.

An agent that shares the controller's process dies with it, so it leaves a small process to outlive both.
"""

import secrets
import subprocess
import sys
from pathlib import Path

from runyard.config.whole_files import write_whole
from runyard.core.standing import LAPSING
from runyard.host.standing.disk import standing_dir
from runyard.host.standing.records import lift_drains
from runyard.host.standing.roll import Roll

# It waits for the end of its input, and gives way as soon as the token in the file is not its own.
_SCRIPT = """
import os, sys, time
path, token, wait_s, *command = sys.argv[1:]
if os.fork():
    sys.exit()
os.read(0, 1)
deadline = time.monotonic() + float(wait_s)
while os.path.exists(path):
    with open(path) as file:
        if file.read() != token:
            break
    if time.monotonic() >= deadline:
        os.execv(command[0], command)
    time.sleep(0.25)
"""


class Watcher:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir.resolve()
        self._token = standing_dir(state_dir) / "watcher"
        self._process: subprocess.Popen[bytes] | None = None
        self._autonomy_s: float | None = -1  # so that the first call replaces the last agent's watcher

    def keep(self, autonomy_s: float | None) -> None:
        """None when there is nothing to lift."""
        if autonomy_s == self._autonomy_s:
            return
        if autonomy_s is None:
            self._token.unlink(missing_ok=True)
            self.close()
        else:
            self._start(autonomy_s)
        self._autonomy_s = autonomy_s

    def close(self) -> None:
        """Starts the countdown, as the agent's death does."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()
        self._process = None

    def _start(self, autonomy_s: float) -> None:
        token = secrets.token_hex(8)
        lift = [sys.executable, "-P", "-m", __name__, str(self._state_dir)]
        with open(self._token.with_suffix(".log"), "wb") as log:
            write_whole(self._token, token.encode())
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _SCRIPT, self._token, token, str(autonomy_s), *lift],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        self._process.wait()  # only for its fork


def _lift_all(state_dir: Path) -> None:
    for folder, why in lift_drains(state_dir, Roll(state_dir).read(), (LAPSING,)).items():
        print(f"{folder} could not be resumed: {why}")


if __name__ == "__main__":
    _lift_all(Path(sys.argv[1]))
