"""The page on loopback that takes a browser to GitHub with a manifest, and receives it back.

Other programs on this machine can reach it too, so its path and the `state` are secrets.
"""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from html import escape
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl

from runyard.app.setup.wishes import BadWish, SetupError
from runyard.github.apps import Permissions
from runyard.github.errors import GitHubError

LOOPBACK = "127.0.0.1"
RETURN_PATH = "/created"
STYLE = (
    ":root{color-scheme:light dark}body{font:16px/1.5 system-ui;max-width:42rem;"
    "margin:3rem auto;padding:1rem}button{font:inherit;padding:.5rem 1rem;margin:.3rem 0}"
)
HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
}


class ManifestPage(TCPServer):
    allow_reuse_address = True
    timeout = 1

    def __init__(self, port: int) -> None:
        try:
            super().__init__((LOOPBACK, port), _Visit)
        except OSError as error:
            raise BadWish(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from None
        self.port = self.server_address[1]
        self.state = secrets.token_urlsafe()
        self._origin = f"http://{LOOPBACK}:{self.port}"
        self._path = f"/{secrets.token_urlsafe(16)}"
        self.url = self._origin + self._path
        self._form = ""
        self._redeem: Callable[[str], str] = str
        self._redeemed = False
        self._failure: Exception | None = None

    def offer(self, manifest: dict[str, Any], permissions: Permissions, buttons: Mapping[str, str]) -> None:
        """`buttons` has the words on each, and where it posts to."""
        value = escape(json.dumps(manifest | {"redirect_url": self._origin + RETURN_PATH}))
        rights = (f"<li><b>{name}: {level}</b>, to {why}</li>" for name, (level, why) in permissions.items())
        forms = (
            f'<form method="post" action="{escape(url)}"><input type="hidden" name="manifest" '
            f'value="{value}"><button>{escape(words)}</button></form>'
            for words, url in buttons.items()
        )
        self._form = (
            "<h1>Create a GitHub App for runyard</h1>"
            "<p>The App is yours, and its key goes to the machine where <code>runyard init</code> waits. "
            f"It asks for:</p><ul>{''.join(rights)}</ul>{''.join(forms)}"
        )

    def serve_until_redeemed(self, redeem: Callable[[str], str], patience_s: float) -> None:
        """`redeem` takes GitHub's code, and says where to send the browser next."""
        self._redeem, deadline = redeem, time.monotonic() + patience_s
        while not self._redeemed:
            if time.monotonic() > deadline:
                raise SetupError("No App was created in time. Run `runyard init` again.")
            self.handle_request()
            if self._failure:
                raise self._failure

    def answer(self, host: str, target: str) -> tuple[int, str, dict[str, str]]:
        path, _, query = target.partition("?")
        fields = dict(parse_qsl(query))
        if host.partition(":")[0] not in (LOOPBACK, "localhost"):
            return 403, "Open the address that <code>runyard init</code> printed.", {}
        if _same(path, self._path):
            return 200, self._form, {}
        if path != RETURN_PATH or not _same(fields.get("state", ""), self.state) or "code" not in fields:
            return 403, "This is not for the <code>runyard init</code> that is waiting here.", {}
        try:
            onward = self._redeem(fields["code"])
        except GitHubError as error:
            return 502, f"The App's key could not be fetched: {escape(str(error))}. Reload to try again.", {}
        except Exception as error:  # the server would print it and carry on
            self._failure = error
            return 500, "The App could not be saved. The terminal says why.", {}
        self._redeemed = True
        return 303, "", {"location": onward}


class _Visit(BaseHTTPRequestHandler):
    server: ManifestPage
    timeout = 2  # browsers open spare connections and say nothing on them

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        status, html, headers = self.server.answer(self.headers.get("host", ""), self.path)
        self.send_response_only(status)
        for name, value in (HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(
            f'<!doctype html><html lang="en"><title>runyard</title><style>{STYLE}</style>{html}'.encode()
        )

    def log_message(self, *_: Any, **__: Any) -> None:
        """A request's line holds the secrets."""


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
