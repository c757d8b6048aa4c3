import os
import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from runyard.cli.client import ask, is_serverless
from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, clock, complain, report, table
from runyard.config import state_files
from runyard.config.locate import find_state_dir

app = App(name="dashboard", help="Open the dashboard, and manage read-only tokens.")
tokens = App(name="token", help="Read-only tokens, for the API, /metrics and a read-only login.")
app.command(tokens)

Name = Annotated[str, Parameter(help="What it is for: letters, digits, '.', '_' and '-'.")]


@app.default
def open_dashboard(
    *,
    no_open: Annotated[bool, Parameter(help="Only print the link.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Print a login link that works once, and open it."""

    def offer(url: str, lasts_s: int) -> None:
        report({"url": url, "lasts_s": lasts_s}, lambda link: [link["url"]], json)
        if not json:
            complain(f"The link works once, within {lasts_s // 60} minutes.")
        if not (no_open or json):
            _open_in_browser(url)

    if is_serverless(config):
        from runyard.cli.dashboard_stack import serve_stack

        serve_stack(config, offer)
        return
    link = ask(config, "POST", "/api/logins/link")
    offer(
        state_files.read_published(find_state_dir(config) / state_files.ADDRESS) + link["path"],
        link["lasts_s"],
    )


@app.command
def logout(*, config: ConfigFile = None, json: Json = False) -> None:
    """Log every browser out."""
    report(ask(config, "POST", "/api/logins/end"), itemgetter("lines"), json)


@tokens.command
def create(name: Name, /, *, config: ConfigFile = None, json: Json = False) -> None:
    """Print a new read-only token. It cannot be shown again."""
    report(ask(config, "POST", "/api/tokens/create", {"name": name}), lambda new: [new["token"]], json)


@tokens.command(name="list")
def list_tokens(*, config: ConfigFile = None, json: Json = False) -> None:
    """Show the names of the read-only tokens."""
    report(ask(config, "GET", "/api/tokens"), _token_lines, json)


@tokens.command
def revoke(name: Name, /, *, config: ConfigFile = None, json: Json = False) -> None:
    """End a token, and the logins that were made with it."""
    report(ask(config, "POST", "/api/tokens/revoke", {"name": name}), itemgetter("lines"), json)


def _token_lines(listed: list[Document]) -> Iterator[str]:
    if listed:
        yield from table(
            [("Name", "Created"), *((each["name"], clock(each["created_at"], True)) for each in listed)]
        )
    else:
        yield "There is no read-only token. Make one with `runyard dashboard token create NAME`."


def _open_in_browser(url: str) -> None:
    """By way of a private file, since any job can read the arguments of the program that opens it."""
    import html
    import webbrowser
    from contextlib import suppress

    from platformdirs import user_cache_path

    from runyard.config.whole_files import write_whole

    # With no screen, a text browser would take the link. Under sudo, the screen is another user's.
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen and not any(map(os.environ.get, ("SUDO_USER", "SSH_CONNECTION"))):
        with suppress(OSError):  # the link has been printed
            file: Path = user_cache_path("runyard", ensure_exists=True) / "login.html"
            page = f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">'
            write_whole(file, page.encode(), 0o600, durable=False)
            webbrowser.open(file.as_uri())
