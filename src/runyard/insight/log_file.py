"""launchd sends a service's output to a file, and never rotates it. So the service does."""

import os
import threading
from contextlib import suppress

VARIABLE = "RUNYARD_LOG_FILE"  # names the file that standard output and error already go to
MOST_BYTES = 10_000_000
_STDOUT, _STDERR = 1, 2
_rolling = threading.Lock()


def roll_over_if_full(path: str) -> None:
    """The descriptors move too, so that a crash's last words land in the new file."""
    with _rolling:
        if os.fstat(_STDERR).st_size < MOST_BYTES:
            return
        with suppress(FileNotFoundError):  # someone has deleted it
            os.replace(path, f"{path}.1")
        fresh = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(fresh, _STDOUT)
        os.dup2(fresh, _STDERR)
        os.close(fresh)
