from collections.abc import Callable, Sequence
from typing import Protocol

from runyard.core.calls import Call
from runyard.core.cloud import CloudCall, CloudFact
from runyard.core.facts import Fact
from runyard.core.history import Entry
from runyard.core.hosts import Desired


class GitHubPort(Protocol):
    async def perform(self, call: Call) -> list[Fact]:
        """Ends within a timeout of its own, with the call's answer or its failure among the facts."""


class CloudPort(Protocol):
    async def perform(self, call: CloudCall) -> CloudFact:
        """Ends within a timeout of its own, and raises nothing but a cancellation."""


class HistoryPort(Protocol):
    """Both block, and may raise `Unwritable`."""

    def append(self, entries: Sequence[Entry]) -> None: ...

    def prune(self, now: float, keep_days: int) -> bool:
        """Deletes a small batch. True while there is more."""


SendOrders = Callable[[Desired], None]  # must not block; a newer one replaces any that is unsent
Announce = Callable[[Entry], None]
