"""What is checked of every request, and set on every answer, whoever asks."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runyard.config.settings import Address
from runyard.web.refusals import MAX_BODY_BYTES, TOO_LARGE, refusal

READS = ("GET", "HEAD")

_FOR_ANY_NAME = ("/webhook", "/healthz")  # they come through proxies and tunnels, and give nothing away
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_WRONG_HOST = (
    "runyard does not answer to that host name. Use its IP address, set `listen` to the name, "
    "or have your proxy send the Host that it connects to."
)


class Fence:
    def __init__(self, app: ASGIApp, listen: Address) -> None:
        self._app = app
        self._names = {"localhost", listen.host.lower()}
        if listen.host not in ("localhost", "::1") and not listen.host.startswith("127."):
            machine = socket.gethostname().lower()
            short = machine.partition(".")[0]
            self._names |= {machine, short, f"{short}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = Headers(scope=scope), self._app
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return await refusal(413, TOO_LARGE)(scope, receive, send)
        if scope["path"] in _FOR_ANY_NAME:
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    answer.setdefault(name, value)
                answer.setdefault("cache-control", "no-cache" if "etag" in answer else "no-store")
            await send(message)

        if not self._is_ours(headers.get("host", "")):
            app = refusal(400, _WRONG_HOST)
        elif scope["method"] not in READS and _is_from_another_site(headers):
            app = refusal(403, "A page of another site or port may change nothing here.")
        return await app(scope, receive, with_headers)

    def _is_ours(self, host: str) -> bool:
        """Any IP address is: only a name can be pointed at us after its page has loaded."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to loopback and over TLS. Other programs send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]
