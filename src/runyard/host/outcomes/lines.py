"""One line of the file, as our hook or an older system writes it."""

import hashlib
import time
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from runyard.core.outcomes import (
    LONGEST_DURATION_MS,
    MOST_ATTEMPTS,
    OTHER_BROWSER,
    Leg,
    SpecOutcome,
    SpecStatus,
)

_AHEAD_S = 2 * 86400  # a time in the far future would outlast the history's own expiry
# Playwright has one set of words for a test and another for each attempt.
_STATUSES = {each.value: each for each in SpecStatus} | {
    "expected": SpecStatus.PASSED,
    "unexpected": SpecStatus.FAILED,
    "timedOut": SpecStatus.FAILED,
    "interrupted": SpecStatus.SKIPPED,
}


def _plain(text: str) -> str:
    return text[:500] if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text[:500])


_Text = Annotated[str, AfterValidator(_plain)]
_EpochMs = Annotated[float, Field(ge=0, lt=1e14)]
_Ms = Annotated[float, Field(ge=0, le=LONGEST_DURATION_MS)]
_Count = Annotated[int, Field(ge=0, le=MOST_ATTEMPTS)]


class _Line(BaseModel):
    ts: _EpochMs
    repo: _Text
    run_id: Annotated[int, Field(ge=0, lt=2**63)]
    title: _Text
    status: str
    head_sha: _Text | None = None
    job_id: _Text | None = None
    browser: _Text | None = None
    project: _Text | None = None
    file: _Text | None = None
    attempts: _Count = 1
    flaky: bool = False
    duration_ms: _Ms | None = None
    # Only our hook writes these.
    id: str = ""
    run_attempt: _Count = 0
    runner: _Text = ""
    job_ts: _EpochMs = 0
    install_ms: _Ms | None = None


def read_line(text: bytes, runner: str) -> tuple[Leg, SpecOutcome] | None:
    """None if it is no outcome. `runner` is for a line that names none."""
    # A writer that does not look may have appended this line to half of another.
    for whole in (text.strip(), text[text.rfind(b'{"') :].strip()):
        try:
            line = _Line.model_validate_json(whole)
        except ValidationError:
            continue
        if line.status in _STATUSES and line.ts / 1000 < time.time() + _AHEAD_S:
            return _leg(line, runner), _outcome(line, whole)
    return None


def _leg(line: _Line, runner: str) -> Leg:
    return Leg(
        line.repo.lower(),
        line.head_sha or "",
        line.run_id,
        line.run_attempt,
        line.job_ts / 1000,
        line.job_id or "",
        line.runner or runner,
        (line.browser or OTHER_BROWSER).lower(),
        None if line.install_ms is None else line.install_ms / 1000,
    )


def _outcome(line: _Line, text: bytes) -> SpecOutcome:
    status = _STATUSES[line.status]
    digest = hashlib.sha256(f"{line.repo} {line.id}".encode() if line.id else text).hexdigest()
    return SpecOutcome(
        f"{int(line.ts):012x}{digest[:16]}",  # the time first, so that the store's index grows at its end
        line.ts / 1000,
        line.project or "",
        line.file or "",
        line.title,
        line.attempts,
        SpecStatus.FLAKY if line.flaky and status is SpecStatus.PASSED else status,
        round(line.duration_ms or 0),
    )
