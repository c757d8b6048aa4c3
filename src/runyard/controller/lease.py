"""What a controller can prove of its lease without asking the store, and how that binds its calls."""

import asyncio
import math
import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")

RENEWALS_PER_LEASE = 4
TRUSTED_SHARE = 0.95  # the rest is for clocks that run at different rates


class Lapsed(Exception):
    """The call was cut short, and may or may not have had its effect."""


class Lease:
    """It counts from before the store was asked, on two clocks: one stops in a sleep, and one can be set."""

    def __init__(self, lasts_s: float) -> None:
        self.lasts_s = lasts_s
        self._since = (-math.inf, -math.inf)

    @property
    def is_held(self) -> bool:
        return self._age_s() < self.lasts_s * TRUSTED_SHARE

    @property
    def renew_in_s(self) -> float:
        return self.lasts_s / RENEWALS_PER_LEASE - self._age_s()

    def extend(self, ask: Callable[[float, float], T]) -> T:
        """`ask` is given the time and the lease's end. It has been refused if it raises."""
        since = (time.monotonic(), time.time())
        answer = ask(since[1], since[1] + self.lasts_s)
        self._since = since
        return answer

    def give_up(self) -> None:
        self._since = (-math.inf, -math.inf)

    @types.coroutine
    def guard(self, call: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await a call that may go on only under the lease. Raises `Lapsed`.

        The lease is checked each time the call wakes: after a freeze, no timer is sure to come first.
        """
        thrown: BaseException | None = None
        has_lapsed = False
        while True:
            if not (has_lapsed or self.is_held or isinstance(thrown, asyncio.CancelledError | GeneratorExit)):
                has_lapsed, thrown = True, asyncio.CancelledError()  # which every library cleans up after
            try:
                awaited = call.send(None) if thrown is None else call.throw(thrown)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            except asyncio.CancelledError:
                if has_lapsed:
                    raise Lapsed from None
                raise
            thrown = None
            try:
                yield awaited
            except BaseException as error:
                thrown = error

    def _age_s(self) -> float:
        return max(time.monotonic() - self._since[0], time.time() - self._since[1])
