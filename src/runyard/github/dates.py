"""What time GitHub thinks it is, and when it will retire a runner's version. Both raise `GitHubError`."""

import time
from dataclasses import dataclass
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel

from runyard.github.client import GitHub
from runyard.github.errors import none_if_missing
from runyard.github.exchange import scope_path
from runyard.github.payloads import decode
from runyard.github.permissions import for_runners


@dataclass(frozen=True, slots=True)
class Retirement:
    """Seconds since the epoch, or None while GitHub has set no date."""

    registers_until: float | None
    runs_jobs_until: float | None


class Deprecation(BaseModel):
    registration_deprecates_at: AwareDatetime | None = None
    runtime_deprecates_at: AwareDatetime | None = None

    def retirement(self) -> Retirement:
        dates = (self.registration_deprecates_at, self.runtime_deprecates_at)
        return Retirement(*(at.timestamp() if at else None for at in dates))


async def clock_ahead_s(github: GitHub) -> float:
    """How far this machine's clock is ahead of GitHub's, to about a second. It spends no quota."""
    connection = github.exchange("").connection
    # With no credential, which a wrong clock may be spoiling. A refusal has a date too.
    reply = await connection.send("GET", f"{connection.base}/rate_limit", None)
    return time.time() - reply.sent_at


async def runner_retirement(github: GitHub, scope: str, version: str) -> Retirement | None:
    """None if this GitHub does not say: it does not know the version, or is a server without the call."""
    path = f"{scope_path(scope)}/actions/runners/deprecations/{quote(version, safe='')}"
    read = github.exchange(scope).read(
        path, for_runners(scope, "read"), lambda body: [decode(Deprecation, body).retirement()]
    )
    found = await none_if_missing(read)
    return found[0] if found else None
