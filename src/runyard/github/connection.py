"""HTTP with one API host: a deadline on every request, and no request to anywhere else.

An idle controller does little but poll, so this uses httpx2's lower layer. Its client, with cookies, logins
and models that are of no use here, would add noticeably to each poll.
"""

import asyncio
import json
import zlib
from collections.abc import Callable
from importlib.metadata import version
from urllib.request import getproxies, proxy_bypass

import httpcore2
import httpx2

from runyard.core.reasons import Reason
from runyard.github.errors import GitHubError
from runyard.github.replies import Reply

CONNECTIONS = 32  # GitHub allows 100 concurrent requests, shared with the user's other tools
KEEP_ALIVE_S = 30
MOST_ANSWER_BYTES = 16 * 2**20  # a page of a hundred runs has under 2 MiB
MAX_REDIRECTS = 3
LOOPBACK = ("localhost", "127.0.0.1", "::1")
HEADERS = {
    b"accept": b"application/vnd.github+json",
    b"accept-encoding": b"gzip",
    b"user-agent": f"runyard/{version('runyard')}".encode(),
    b"x-github-api-version": b"2022-11-28",
}
# How a kept-alive connection fails when the server, a router or a laptop's sleep has ended it.
STALE = (httpcore2.ReadError, httpcore2.WriteError, httpcore2.RemoteProtocolError, httpcore2.ReadTimeout)


def api_base(url: str) -> str:
    site = httpx2.URL(url)
    host = site.host.removeprefix("www.").removeprefix("api.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{url}/api/v3"


class Connection:
    def __init__(self, url: str, timeout_s: float) -> None:
        api = httpx2.URL(api_base(url))
        self.base = str(api)
        self._origin = httpcore2.URL(self.base).origin
        self._headers = {b"host": api.netloc, **HEADERS}
        self._timeout_s = timeout_s
        try:
            tls = httpx2.create_ssl_context()
        except OSError:
            raise self._unreachable(
                "the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be read; correct or unset them"
            ) from None
        try:
            proxy = _proxy_for(api)
        except (ValueError, httpx2.InvalidURL):  # their text may quote the proxy's password
            raise self._unreachable(
                "the proxy cannot be used; make each of https_proxy, http_proxy and all_proxy, "
                "in either case, an http:// or socks5:// address, or unset it"
            ) from None
        self._pooled = httpcore2.AsyncConnectionPool(tls, proxy, CONNECTIONS, keepalive_expiry=KEEP_ALIVE_S)
        self._fresh = httpcore2.AsyncConnectionPool(tls, proxy, CONNECTIONS, max_keepalive_connections=0)

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()

    async def send(
        self,
        method: str,
        url: str,
        token: str | None,
        *,
        etag: str | None = None,
        body: object = None,
        on_reply: Callable[[Reply], None] = lambda _: None,
    ) -> Reply:
        """The answer, whatever its status. `on_reply` also sees the redirects that led to it."""
        try:
            async with asyncio.timeout(self._timeout_s):
                for _ in range(MAX_REDIRECTS + 1):
                    request = self._request(method, url, token, etag, body)
                    reply = Reply(method, url, token, *await self._exchange(request))
                    on_reply(reply)
                    if not (moved_to := reply.moved_to):
                        return reply
                    url = moved_to  # a write stays a write, as a renamed repository needs
        except (TimeoutError, httpcore2.TimeoutException):
            raise self._unreachable("timed out") from None
        except (httpcore2.ConnectError, httpcore2.ProxyError) as error:
            # These tell a failed lookup from a bad certificate. The text of the others may quote a header.
            raise self._unreachable(str(error) or "could not connect") from None
        except (httpcore2.NetworkError, httpcore2.ProtocolError):
            raise self._unreachable("the connection broke") from None
        except (zlib.error, ValueError):
            raise GitHubError(Reason.GITHUB_ERROR, "a garbled answer") from None
        raise GitHubError(Reason.GITHUB_ERROR, "too many redirects")

    async def _exchange(self, request: httpcore2.Request) -> tuple[int, dict[str, str], bytes]:
        try:
            return await _ask(self._pooled, request)
        except STALE:
            if request.method != b"GET":
                raise  # it may have taken effect
            return await _ask(self._fresh, request)

    def _request(
        self, method: str, url: str, token: str | None, etag: str | None, body: object
    ) -> httpcore2.Request:
        target = httpcore2.URL(url.encode("ascii"))
        if target.scheme != self._origin.scheme or target.origin != self._origin:
            raise GitHubError(
                Reason.GITHUB_ERROR,
                f"sent on to {target.scheme.decode()}://{target.host.decode()}, "
                "which is not given the credential; check [github] url",
            )
        headers = list(self._headers.items())
        content = b"" if body is None else json.dumps(body).encode()
        if token:
            headers.append((b"authorization", f"Bearer {token}".encode()))
        if etag:
            headers.append((b"if-none-match", etag.encode("latin-1")))
        if method != "GET":
            headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
        # Half, so that a read on a silently dead connection leaves time for its second try.
        extensions = {"timeout": {"read": self._timeout_s / 2}}
        return httpcore2.Request(
            method, target, headers=headers, content=content or None, extensions=extensions
        )

    def _unreachable(self, cause: str) -> GitHubError:
        return GitHubError(Reason.GITHUB_UNREACHABLE, f"{self.base}: {cause}")


async def _ask(
    pool: httpcore2.AsyncConnectionPool, request: httpcore2.Request
) -> tuple[int, dict[str, str], bytes]:
    response = await pool.handle_async_request(request)
    headers = {name.decode("latin-1").lower(): text.decode("latin-1") for name, text in response.headers}
    unzip = zlib.decompressobj(wbits=31) if headers.get("content-encoding") == "gzip" else None
    body = bytearray()
    try:
        async for part in response.aiter_stream():
            body += unzip.decompress(part, MOST_ANSWER_BYTES + 1) if unzip else part
            if len(body) > MOST_ANSWER_BYTES:
                limit = f"{MOST_ANSWER_BYTES // 2**20} MiB"
                raise GitHubError(Reason.GITHUB_ERROR, f"an answer over the limit of {limit}")
    finally:
        await response.aclose()
    return response.status, headers, bytes(body)


def _proxy_for(api: httpx2.URL) -> httpcore2.Proxy | None:
    proxies = getproxies()
    address = proxies.get(api.scheme) or proxies.get("all")
    if not address or api.host in LOOPBACK or proxy_bypass(api.netloc.decode()):
        return None
    proxy = httpx2.Proxy(address if "://" in address else f"http://{address}")
    return httpcore2.Proxy(str(proxy.url), proxy.raw_auth)
