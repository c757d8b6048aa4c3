"""What a listener's files say about it.

The earliest sign of a job is the performance counter `MessageReceived_<type>`, which the listener writes to
$RUNNER_PERFLOG as the message arrives. Its output and `_diag` log name no job until it has been acquired.
Signs only ever add up, so nothing that a job writes or erases can make its runner look idle.
"""

import os
import re
import stat
from collections import deque
from pathlib import Path

_READ_BYTES = 1 << 20
JOB_MESSAGE = re.compile(r"MessageReceived_(RunnerJobRequest|PipelineAgentJobRequest):", re.IGNORECASE)
_STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ: "
_LISTENING = re.compile(_STAMP + "Listening for Jobs")
_RUNNING = re.compile(_STAMP + "Running job: (.*)")
_COMPLETED = re.compile(_STAMP + r"Job .* completed with result: (\w+)$")


def read_from(path: Path | str, offset: int, dir_fd: int | None = None, linked: bool = False) -> bytes:
    """A bounded part of a plain file that a job could have replaced. A negative offset is from the end.

    A file with other names may be anybody's, and reads as empty unless `linked` allows it.
    """
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    try:
        found = os.fstat(fd)
        if not stat.S_ISREG(found.st_mode) or (found.st_nlink > 1 and not linked):
            return b""
        start = offset if offset >= 0 else max(0, found.st_size + offset)
        return os.pread(fd, min(_READ_BYTES, max(0, found.st_size - start)), start)
    finally:
        os.close(fd)


class Tail:
    def __init__(self, path: Path, backlog_bytes: int | None = None) -> None:
        """With `backlog_bytes`, what is further than that from the end of the file is skipped."""
        self._path = str(path)
        self._backlog_bytes = backlog_bytes
        self._offset = 0
        self._partial = b""

    def new_lines(self) -> list[str]:
        try:
            found = os.lstat(self._path)
            if found.st_size <= self._offset or not stat.S_ISREG(found.st_mode):
                return []
            if self._backlog_bytes:
                self._offset = max(self._offset, found.st_size - self._backlog_bytes)
            data = read_from(self._path, self._offset)
        except FileNotFoundError:
            return []
        self._offset += len(data)
        *lines, self._partial = (self._partial[-4096:] + data).split(b"\n")
        return [line.decode(errors="replace") for line in lines]


class Signs:
    def __init__(self) -> None:
        self.listened = False
        self.job_signs = 0
        self.job_name = ""
        self.result = ""
        self.last_lines: deque[str] = deque(maxlen=5)

    def count(self, counter: str) -> bool:
        """Whether this line of its counters is a sign of a job."""
        is_sign = bool(JOB_MESSAGE.match(counter))
        self.job_signs += is_sign
        return is_sign

    def hear(self, line: str) -> None:
        """A line of its output."""
        if line.strip():
            self.last_lines.append(line.strip()[:300])
        if _LISTENING.match(line):
            self.listened = True
        elif not self.job_name and (running := _RUNNING.match(line)):
            self.job_name = running[1][:300]
            self.job_signs += 1
        elif completed := _COMPLETED.match(line):
            self.result = completed[1].lower()
