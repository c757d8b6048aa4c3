"""One answer from GitHub, and what its headers say. Their times are on GitHub's clock, not ours."""

import re
import time
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from urllib.parse import urljoin

from runyard.core.facts import Quota

# GitHub's longest window is an hour, so a longer wait is a mistake that would stop the fleet.
LONGEST_WAIT_S = 3600.0
NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="next"')
REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(slots=True)
class Reply:
    method: str
    url: str
    token: str | None = field(repr=False)
    status: int
    headers: dict[str, str]  # by name in lower case
    body: bytes = field(repr=False)

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def moved_to(self) -> str | None:
        location = self.status in REDIRECTS and self.headers.get("location")
        return urljoin(self.url, location) if location else None

    @property
    def next_url(self) -> str | None:
        link = NEXT_PAGE.search(self.headers.get("link", ""))
        return urljoin(self.url, link[1]) if link else None

    @property
    def sent_at(self) -> float:
        try:
            return parsedate_to_datetime(self.headers.get("date", "")).timestamp()
        except ValueError:
            return time.time()

    @property
    def quota(self) -> Quota | None:
        try:
            limit, remaining, reset_at = (
                int(self.headers[f"x-ratelimit-{name}"]) for name in ("limit", "remaining", "reset")
            )
        except (KeyError, ValueError):
            return None
        return Quota(limit, remaining, _plausible(reset_at - self.sent_at))

    @property
    def retry_after_s(self) -> float | None:
        if (seconds := self.headers.get("retry-after", "")).isdecimal():
            return _plausible(float(seconds))
        quota = self.quota
        return quota.resets_in_s if quota and quota.remaining == 0 else None


def _plausible(wait_s: float) -> float:
    return min(max(wait_s, 1.0), LONGEST_WAIT_S)
