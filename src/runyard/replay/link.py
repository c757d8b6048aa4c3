"""The connection between the controller and one agent: in order, and late or broken when the network is."""

from collections.abc import Callable
from typing import Any, TypeVar

from runyard.replay.clock import Clock, Delays

T = TypeVar("T")


class Link:
    def __init__(
        self, clock: Clock, delays: Delays, opened: Callable[[], None], closed: Callable[[], None]
    ) -> None:
        self.is_open = False
        self.is_cut = False
        self._clock = clock
        self._delays = delays
        self._opened = opened
        self._closed = closed
        self._session = 0
        self._cuts = 0
        self._severed = False
        self._held: list[tuple[int, Callable[[Any], None], Any]] = []

    def send(self, deliver: Callable[[T], None], message: T) -> None:
        if self.is_open:
            self._clock.after(self._delays.link_s, self._arrive, self._session, deliver, message)

    def open(self) -> None:
        if not self.is_open and not self.is_cut:
            self.is_open = True
            self._opened()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._session += 1
            self._closed()

    def cut(self) -> None:
        """Messages wait, as they do in TCP, until the network is back or the ends give up."""
        if not self.is_cut:
            self.is_cut = True
            self._cuts += 1
            self._clock.after(self._delays.link_timeout_s, self._time_out, self._cuts)

    def sever(self) -> None:
        """A cut that nothing mends."""
        self._severed = True
        self.cut()

    def mend(self) -> None:
        if self._severed:
            return
        self.is_cut = False
        held, self._held = self._held, []
        for each in held:
            self._arrive(*each)

    def _time_out(self, cut: int) -> None:
        if self.is_cut and cut == self._cuts:
            self.close()

    def _arrive(self, session: int, deliver: Callable[[T], None], message: T) -> None:
        if self.is_cut:
            self._held.append((session, deliver, message))
        elif session == self._session:
            deliver(message)
