"""The requests behind one call: signed with the owner's token, conditional, paged and counted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from runyard.core.facts import Quota
from runyard.core.jobs import is_repo
from runyard.core.reasons import Reason
from runyard.github.connection import Connection
from runyard.github.credentials import Credential
from runyard.github.errors import GitHubError, refusal
from runyard.github.pages import Page, PageCache
from runyard.github.replies import Reply

Item = TypeVar("Item")
Parse = Callable[[bytes], Iterable[Item]]

PER_PAGE = 100
MAX_PAGES = 100
MOST_LISTED = PER_PAGE * MAX_PAGES


def scope_path(scope: str) -> str:
    return f"/{'repos' if is_repo(scope) else 'orgs'}/{quote(scope)}"


@dataclass(slots=True)
class Exchange:
    connection: Connection
    credential: Credential
    cache: PageCache
    owner: str
    requests: int = 0
    counted: int = 0
    quota: Quota | None = None

    async def write(self, method: str, path: str, needs: str, body: object = None) -> bytes:
        reply, _ = await self._request(method, self.connection.base + path, needs, body=body)
        return reply.body

    async def read(self, path: str, needs: str, parse: Parse[Item]) -> tuple[Item, ...]:
        page, _ = await self._page(self.connection.base + path, needs, parse)
        return page.items

    async def read_once(self, path: str, needs: str, parse: Callable[[bytes], bytes]) -> bytes:
        """What cannot change, and so is not asked for again while the cache has it."""
        url = self.connection.base + path
        if known := self.cache.get((self.owner, url)):
            return bytes(known.items[0])
        reply, token = await self._request("GET", url, needs)
        content = parse(reply.body)
        self.cache.put((self.owner, url), Page((content,), None, None, token, len(content)))
        return content

    async def read_all(self, path: str, needs: str, parse: Parse[Item]) -> list[Item]:
        """Every page is asked for, since one that is unchanged says nothing of the next."""
        first = f"{self.connection.base}{path}{'&' if '?' in path else '?'}per_page={PER_PAGE}"
        url = first
        items: list[Item] = []
        for number in range(1, MAX_PAGES + 1):
            page, unchanged = await self._page(url, needs, parse)
            items += page.items
            if page.next_url:
                url = page.next_url
            elif unchanged and len(page.items) == PER_PAGE:
                url = f"{first}&page={number + 1}"  # a full last page stays the same as the list grows
            else:
                return items
        raise GitHubError(Reason.GITHUB_ERROR, f"a listing over the limit of {MOST_LISTED:,} items")

    async def _page(self, url: str, needs: str, parse: Parse[Item]) -> tuple[Page, bool]:
        key = (self.owner, url)
        known = self.cache.get(key)
        reply, token = await self._request("GET", url, needs, known=known)
        if known and reply.status == 304:
            return known, True
        page = Page(tuple(parse(reply.body)), reply.next_url, reply.headers.get("etag"), token)
        self.cache.put(key, page)
        return page, False

    async def _request(
        self, method: str, url: str, needs: str, *, body: object = None, known: Page | None = None
    ) -> tuple[Reply, str]:
        async def send(token: str) -> Reply:
            etag = known.etag if known and known.token == token else None
            return await self.connection.send(method, url, token, etag=etag, body=body, on_reply=self._count)

        token = await self.credential.token(self.connection, self.owner)
        reply = await send(token)
        if reply.status == 401:
            # Safe for a write too: a request that was not authenticated did nothing.
            rejected, token = token, await self.credential.token(self.connection, self.owner, token)
            if token != rejected:
                reply = await send(token)
        if reply.is_success or (known and reply.status == 304):
            return reply, token
        raise refusal(reply, source=self.credential.source, needs=needs)

    def _count(self, reply: Reply) -> None:
        self.requests += 1
        self.counted += reply.status != 304
        if reply.status != 401:  # whose headers tell of the quota for anonymous callers
            self.quota = reply.quota or self.quota
