"""The script that a container starts with, and what its output says of the runner."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from runyard.host.launcher import Sighting
from runyard.host.roots import config_files
from runyard.host.signs import Signs

FOLDER = "/runyard"  # in the container
FILENAME = "start"
COMMAND = ("bash", f"{FOLDER}/{FILENAME}")
MOST_LINES = 2000  # a runner prints about a dozen

# Read once, as an upgrade may replace the file under a running agent.
_BODY = Path(__file__).with_name("start.sh").read_text()
_BEGUN, _STOPPED = "runyard: begun", "runyard: stopped"
_WORKER = {"runyard: worker": True, "runyard: no worker": False}


def start_script(jit_config: str, env: Mapping[str, str]) -> bytes:
    """A secret. It goes in as a file, so that no description of the container shows keys or variables."""
    config_files(jit_config, Path())  # for its ValueError
    exports = "".join(f"export {name}={shlex.quote(text)}\n" for name, text in env.items())
    return f"{exports}jit_config={shlex.quote(jit_config)}\n{_BODY}".encode()


def read_output(output: str) -> tuple[Sighting | None, list[str]]:
    """What the last `MOST_LINES` of a live container show, and the last few that are the listener's.

    They may show nothing: a rotated log starts empty, and a kubelet sends its own errors as if they were one.
    """
    lines = output.split("\n")
    signs, interrupted = Signs(), False
    worker: bool | None = None
    for line in lines:
        if line in _WORKER:
            worker = _WORKER[line]
        elif line == _STOPPED:
            interrupted = not signs.result
        elif line != _BEGUN and not signs.count(line):
            signs.hear(line)
    if worker is None and _BEGUN not in lines:
        # With the beginning, the signs may be lost too. Only a job writes that much.
        if signs.result or len(lines) >= MOST_LINES or len(output) > 2**16:
            worker = not signs.result
        elif not signs.job_signs:
            return None, list(signs.last_lines)
    # A job that its container's end cut short has lost its runner, whatever the listener calls it.
    result = "" if interrupted and signs.result != "succeeded" else signs.result
    job_signs = signs.job_signs + (worker is not None)
    seen = Sighting(True, bool(worker), signs.listened, job_signs, signs.job_name, result)
    return seen, list(signs.last_lines)
