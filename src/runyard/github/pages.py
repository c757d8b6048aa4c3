"""What each page of a listing held when it was last read, so that "not modified" can be answered in full."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

# Room for the newest runs of over a thousand repositories, in a few tens of megabytes at worst.
CACHED_ITEMS = 60_000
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
    """Forgets the least recently read pages first, which are those of finished runs."""

    def __init__(self, capacity_items: int = CACHED_ITEMS) -> None:
        self._pages: OrderedDict[Key, Page] = OrderedDict()
        self._room = capacity_items

    def get(self, key: Key) -> Page | None:
        if page := self._pages.get(key):
            self._pages.move_to_end(key)
        return page

    def put(self, key: Key, page: Page) -> None:
        if old := self._pages.pop(key, None):
            self._room += old.weight
        self._pages[key] = page
        self._room -= page.weight
        while self._room < 0:
            self._room += self._pages.popitem(last=False)[1].weight
