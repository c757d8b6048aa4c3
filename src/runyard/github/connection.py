"""HTTP with one API host: a deadline on every request, and no request to anywhere else."""

import asyncio
import ssl
from collections.abc import Callable, Mapping
from importlib.metadata import version

import httpx2

from runyard.core.reasons import Reason
from runyard.github.errors import GitHubError

CONNECTIONS = 32  # GitHub allows 100 concurrent requests, shared with the user's other tools
KEEP_ALIVE_S = 30
MAX_REDIRECTS = 3
LOOPBACK = ("localhost", "127.0.0.1", "::1")
HEADERS = {
    "accept": "application/vnd.github+json",
    "accept-encoding": "gzip",
    "user-agent": f"runyard/{version('runyard')}",
    "x-github-api-version": "2022-11-28",
}
# How a kept-alive connection fails when the server, a router or a laptop's sleep has ended it.
STALE = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError, httpx2.ReadTimeout)


def api_base(url: str) -> str:
    site = httpx2.URL(url)
    host = site.host.removeprefix("www.").removeprefix("api.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{url}/api/v3"


class Connection:
    def __init__(self, url: str, timeout_s: float) -> None:
        self.base = api_base(url)
        self._origin = httpx2.URL(self.base).origin
        self._timeout_s = timeout_s
        try:
            tls = httpx2.create_ssl_context()
        except OSError:
            raise self._unreachable(
                "the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be read; correct or unset them"
            ) from None
        try:
            self._pooled = self._client(tls, keep_alive=CONNECTIONS)
            self._fresh = self._client(tls, keep_alive=0)
        except (ValueError, httpx2.InvalidURL):  # their text may quote the proxy's password
            raise self._unreachable(
                "the proxy cannot be used; make each of https_proxy, http_proxy and all_proxy, "
                "in either case, an http:// or socks5:// address, or unset it"
            ) from None

    def _client(self, tls: ssl.SSLContext, keep_alive: int) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            verify=tls,
            # Half, so that a read on a silently dead connection leaves time for its second try.
            timeout=httpx2.Timeout(None, read=self._timeout_s / 2),
            limits=httpx2.Limits(
                max_connections=CONNECTIONS,
                max_keepalive_connections=keep_alive,
                keepalive_expiry=KEEP_ALIVE_S,
            ),
            trust_env=self._origin.host not in LOOPBACK,  # a proxy cannot reach our loopback
        )

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()

    async def send(
        self,
        method: str,
        url: str,
        token: str | None,
        *,
        headers: Mapping[str, str] | None = None,
        body: object = None,
        on_response: Callable[[httpx2.Response], None] = lambda _: None,
    ) -> httpx2.Response:
        """The answer, whatever its status. `on_response` also sees the redirects that led to it."""
        headers = {**HEADERS, **(headers or {}), **({"authorization": f"Bearer {token}"} if token else {})}
        try:
            async with asyncio.timeout(self._timeout_s):
                target = httpx2.URL(url)
                # Followed by hand: the library would turn a redirected write into a read.
                for _ in range(MAX_REDIRECTS + 1):
                    response = await self._exchange(
                        httpx2.Request(method, target, headers=headers, json=body)
                    )
                    on_response(response)
                    if not response.has_redirect_location:
                        return response
                    target = target.join(response.headers["location"])
        except (TimeoutError, httpx2.TimeoutException):
            raise self._unreachable("timed out") from None
        except httpx2.TransportError as error:
            raise self._unreachable(_cause(error)) from None
        except (httpx2.DecodingError, httpx2.InvalidURL):
            raise GitHubError(Reason.GITHUB_ERROR, "a garbled answer") from None
        raise GitHubError(Reason.GITHUB_ERROR, "too many redirects")

    async def _exchange(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.origin != self._origin:
            raise GitHubError(
                Reason.GITHUB_ERROR,
                f"sent on to {request.url.scheme}://{request.url.netloc.decode()}, "
                "which is not given the credential; check [github] url",
            )
        try:
            return await self._pooled.send(request)
        except STALE:
            if request.method != "GET":
                raise  # it may have taken effect
            return await self._fresh.send(request)

    def _unreachable(self, cause: str) -> GitHubError:
        return GitHubError(Reason.GITHUB_UNREACHABLE, f"{self.base}: {cause}")


def _cause(error: httpx2.TransportError) -> str:
    # These tell a failed lookup from a bad certificate. The text of the others may quote a header.
    if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
        return str(error) or "could not connect"
    return "the connection broke"
