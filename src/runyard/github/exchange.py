"""The requests behind one call: signed with the owner's token, conditional, paged and counted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import httpx2

from runyard.core.facts import Quota
from runyard.core.jobs import is_repo
from runyard.core.reasons import Reason
from runyard.github.connection import Connection
from runyard.github.credentials import Credential
from runyard.github.errors import GitHubError, refusal
from runyard.github.headers import quota_of
from runyard.github.pages import Page, PageCache

Item = TypeVar("Item")
Parse = Callable[[bytes], Iterable[Item]]

PER_PAGE = 100
MAX_PAGES = 100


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
        response, _ = await self._request(method, self.connection.base + path, needs, body=body)
        return response.content

    async def read(self, path: str, needs: str, parse: Parse[Item]) -> tuple[Item, ...]:
        page, _ = await self._page(self.connection.base + path, needs, parse)
        return page.items

    async def read_once(self, path: str, needs: str, parse: Callable[[bytes], bytes]) -> bytes:
        """What cannot change, and so is not asked for again while the cache has it."""
        url = self.connection.base + path
        if known := self.cache.get((self.owner, url)):
            return bytes(known.items[0])
        response, token = await self._request("GET", url, needs)
        content = parse(response.content)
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
        raise GitHubError(Reason.GITHUB_ERROR, f"a listing of more than {MAX_PAGES} pages")

    async def _page(self, url: str, needs: str, parse: Parse[Item]) -> tuple[Page, bool]:
        key = (self.owner, url)
        known = self.cache.get(key)
        response, token = await self._request("GET", url, needs, known=known)
        if known and response.status_code == 304:
            return known, True
        link = response.links.get("next")
        next_url = str(response.url.join(link["url"])) if link else None
        page = Page(tuple(parse(response.content)), next_url, response.headers.get("etag"), token)
        self.cache.put(key, page)
        return page, False

    async def _request(
        self, method: str, url: str, needs: str, *, body: object = None, known: Page | None = None
    ) -> tuple[httpx2.Response, str]:
        async def send(token: str) -> httpx2.Response:
            headers = {"if-none-match": known.etag} if known and known.etag and known.token == token else {}
            return await self.connection.send(
                method, url, token, headers=headers, body=body, on_response=self._count
            )

        token = await self.credential.token(self.connection, self.owner)
        response = await send(token)
        if response.status_code == 401:
            # Safe for a write too: a request that was not authenticated did nothing.
            rejected, token = token, await self.credential.token(self.connection, self.owner, token)
            if token != rejected:
                response = await send(token)
        if response.is_success or (known and response.status_code == 304):
            return response, token
        raise refusal(response, source=self.credential.source, needs=needs)

    def _count(self, response: httpx2.Response) -> None:
        self.requests += 1
        self.counted += response.status_code != 304
        if response.status_code != 401:  # whose headers tell of the quota for anonymous callers
            self.quota = quota_of(response) or self.quota
