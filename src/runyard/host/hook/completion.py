"""One run of the job-completed hook, for a job that left Playwright reports. Their paths are on stdin."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys

from runyard.host.hook import playwright
from runyard.host.hook.job import say
from runyard.host.hook.worker_log import WorkerLog

# As `job.LAUNCH`.
LAUNCH = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from runyard.host.hook import completion; completion.main(*sys.argv[2:])"
)
FOLDER = "outcomes"
FILENAME = ".playwright-outcomes.ndjson"
ROTATED = f"{FILENAME}.1"
ROTATE_AT_MB = 64  # reached only while no agent empties it
TIMEOUT_S = 60


def main(site: str, runner: str, began: str) -> None:
    """`began` is a file that was written after the last job in this work folder, and before this one."""
    signal.alarm(TIMEOUT_S)
    log = WorkerLog(runner)
    began_ms = int(max(os.stat(began).st_mtime, log.first_step_at) * 1000)
    of_job = _about_job() | {"job_ts": began_ms, "install_ms": log.install_ms}
    lines: dict[object, str] = {}
    for path in map(os.fsdecode, sorted(sys.stdin.buffer.read().splitlines())):
        try:
            report = playwright.read_report(path)
            if playwright.started_ms(report) < began_ms:  # checked out, downloaded, restored or merged
                raise ValueError("its tests ran before this job")
            lines |= {each["id"]: json.dumps(each | of_job) for each in playwright.outcomes(report)}
        except (OSError, ValueError) as error:
            say(f"not counting {path}: {error}")
        except Exception as error:
            say(f"not counting {path}: it is not as Playwright writes it ({error!r:.100})")
    if lines:
        try:
            _append(f"{site}/{FOLDER}", "".join(f"{line}\n" for line in lines.values()).encode())
        except OSError as error:
            say(f"the test outcomes could not be recorded: {error}")
        else:
            say(f"test outcomes recorded: {len(lines)}")


def _about_job() -> dict[str, object]:
    env = os.environ
    return {
        "repo": env.get("GITHUB_REPOSITORY", ""),
        "head_sha": env.get("GITHUB_SHA", ""),
        "run_id": int(env.get("GITHUB_RUN_ID") or 0),
        "run_attempt": int(env.get("GITHUB_RUN_ATTEMPT") or 0),
        "job_id": env.get("GITHUB_JOB", ""),
        "runner": env.get("RUNNER_NAME", ""),
    }


def _append(folder: str, lines: bytes) -> None:
    path = f"{folder}/{FILENAME}"
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            found = os.fstat(file.fileno())
            if not (os.path.exists(path) and os.path.samestat(found, os.stat(path))):
                continue  # it was rotated while we waited
            if found.st_size > ROTATE_AT_MB << 20:
                os.replace(path, f"{folder}/{ROTATED}")
                continue
            is_torn = found.st_size and os.pread(file.fileno(), 1, found.st_size - 1) != b"\n"
            file.write(b"\n" + lines if is_torn else lines)
            return
