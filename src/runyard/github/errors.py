"""Why GitHub did not do what was asked, as a reason that the core can act on."""

from collections.abc import Awaitable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runyard.core.reasons import Problem, Reason
from runyard.github.replies import Reply

T = TypeVar("T")

MESSAGE_CHARS = 200


class GitHubError(Exception):
    def __init__(self, reason: Reason, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.problem = Problem(reason, detail)
        self.retry_after_s = retry_after_s


async def none_if_missing(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except GitHubError as error:
        if error.problem.reason is not Reason.NOT_FOUND:
            raise
        return None


class _ErrorBody(BaseModel):
    message: str


def refusal(reply: Reply, *, source: str, needs: str) -> GitHubError:
    """`source` names the credential that was used, and `needs` what it must be allowed to do."""
    status, method = reply.status, reply.method
    message = _message(reply)
    if limit := _limit_reached(reply, message or ""):
        return GitHubError(Reason.RATE_LIMITED, limit, reply.retry_after_s)
    if status >= 500:
        return GitHubError(Reason.GITHUB_ERROR, f"HTTP {status}", reply.retry_after_s)
    if status == 401:
        return GitHubError(Reason.BAD_CREDENTIAL, f"GitHub rejected {source}")
    if message is None:
        # A proxy's 404 must not pass for "the runner is gone".
        return GitHubError(Reason.GITHUB_ERROR, f"HTTP {status}, not from GitHub's API; check [github] url")
    match status, method:
        case 403, _:
            return GitHubError(Reason.MISSING_PERMISSION, f"needs {needs}; GitHub says: {message}")
        case 404, _:
            return GitHubError(Reason.NOT_FOUND, f"misspelt, or hidden from {source}, which needs {needs}")
        case 409, "POST":
            return GitHubError(Reason.NAME_TAKEN, message)
        case 422, "DELETE":
            return GitHubError(Reason.RUNNER_BUSY, message)
        case _:
            return GitHubError(Reason.GITHUB_ERROR, f"HTTP {status}: {message}")


def _limit_reached(reply: Reply, message: str) -> str | None:
    """In our own words, since GitHub's carry a request id that differs each time."""
    if reply.status not in (403, 429):
        return None
    if reply.headers.get("x-ratelimit-remaining") == "0":
        return "the hourly quota is spent"
    worded = any(words in message.lower() for words in ("rate limit", "abuse detection"))
    if worded or reply.status == 429 or "retry-after" in reply.headers:
        return "too many requests in a short time"
    return None


def _message(reply: Reply) -> str | None:
    try:
        message = _ErrorBody.model_validate_json(reply.body).message
    except ValidationError:
        return None
    if reply.token:
        message = message.replace(reply.token, "***")
    return " ".join(message.split())[:MESSAGE_CHARS]
