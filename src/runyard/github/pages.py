"""What each page of a listing held when it was last read, so that "not modified" can be answered in full."""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

CACHED_ITEMS = 60_000  # a few tens of megabytes at worst
PAGE_OVERHEAD_ITEMS = 3
ITEM_BYTES = 400

Key = tuple[str, str]  # owner and URL: an App's installations share some URLs


@dataclass(frozen=True, slots=True)
class Page:
    items: tuple[Any, ...]
    next_url: str | None
    etag: str | None
    token: str = field(repr=False)  # the only one that the ETag is good for
    size_bytes: int = 0  # where the items are files

    @property
    def weight(self) -> int:
        return len(self.items) + PAGE_OVERHEAD_ITEMS + self.size_bytes // ITEM_BYTES


class PageCache:
    """Forgets the least recently read pages when it is full, and those that go unread for `keep_s`."""

    def __init__(self, capacity_items: int = CACHED_ITEMS, keep_s: float = math.inf) -> None:
        self._pages: OrderedDict[Key, tuple[Page, float]] = OrderedDict()  # each with when it was read
        self._room = capacity_items
        self._keep_s = keep_s

    def get(self, key: Key) -> Page | None:
        if key not in self._pages:
            return None
        page, _ = self._pages.pop(key)
        self._pages[key] = (page, time.monotonic())
        return page

    def put(self, key: Key, page: Page) -> None:
        now, pages = time.monotonic(), self._pages
        if old := pages.pop(key, None):
            self._room += old[0].weight
        while pages and next(iter(pages.values()))[1] <= now - self._keep_s:
            self._forget_oldest()
        pages[key] = (page, now)
        self._room -= page.weight
        while self._room < 0:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        _, (page, _) = self._pages.popitem(last=False)
        self._room += page.weight
