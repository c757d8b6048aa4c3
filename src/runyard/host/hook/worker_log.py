"""What the runner's own log says of the job that is ending. Its times are in whole seconds."""

from __future__ import annotations

import os
import re
from datetime import datetime

_STEP = re.compile(
    r"^\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)Z INFO StepsRunner\] "
    r"(?:Processing step: DisplayName='(.*)|Skipping step)",
    re.MULTILINE,
)
_MOST_CHARACTERS = 16 << 20  # the runner starts a new file at 8 MB


class WorkerLog:
    def __init__(self, runner: str) -> None:
        self._steps = [
            (datetime.fromisoformat(f"{stamp}+00:00").timestamp(), name.lower())
            for stamp, name in _STEP.findall(_newest(f"{runner}/_diag"))
        ]

    @property
    def first_step_at(self) -> float:
        return self._steps[0][0] if self._steps else 0

    @property
    def install_ms(self) -> int | None:
        """Of the steps that install browsers. One that was skipped is followed by an entry with no name."""
        steps = self._steps
        spans_s = [
            steps[place + 1][0] - at
            for place, (at, name) in enumerate(steps[:-1])
            if _installs(name) and steps[place + 1][1]
        ]
        return max(0, round(sum(spans_s) * 1000)) if spans_s else None


def _installs(name: str) -> bool:
    return "install" in name and ("playwright" in name or "browser" in name) and "playwright test" not in name


def _newest(folder: str) -> str:
    try:
        name = max(name for name in os.listdir(folder) if name.startswith("Worker_"))
        with open(f"{folder}/{name}", encoding="utf-8", errors="replace") as file:
            return file.read(_MOST_CHARACTERS)
    except (OSError, ValueError):
        return ""
