from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, complain, counted, report, table

app = App(name="host", help="Add, drain and remove machines.")

Name = Annotated[str, Parameter(help="The host's name.")]


@app.command
def invite(name: Name, /, *, config: ConfigFile = None, json: Json = False) -> None:
    """Print the string with which one machine can join as NAME."""
    answer = _ask(config, "POST", "/invite", {"name": name})
    report(answer, lambda invited: [invited["join"]], json)
    if not json:
        complain(
            f"On {answer['host']}, run `runyard agent --join` with this string. It is a secret, works once, "
            f"and expires in {answer['lasts_s'] // 60} minutes.\n"
            f"The agent will connect to {' or '.join(answer['addresses'])}; agents.address changes that."
        )
        if all(address.startswith(("127.", "[::1]", "localhost:")) for address in answer["addresses"]):
            complain(
                'No other machine can reach that. For one, set agents.listen = "0.0.0.0:7879" and restart.'
            )


@app.command(name="list")
def list_hosts(*, config: ConfigFile = None, json: Json = False) -> None:
    """Show every host, with those that are invited or silent."""
    report(_ask(config, "GET", ""), _host_lines, json)


@app.command
def drain(name: Name, /, *, config: ConfigFile = None, json: Json = False) -> None:
    """Let a host's jobs finish, and give it no more."""
    report(_ask(config, "POST", "/drain", {"name": name}), itemgetter("lines"), json)


@app.command
def resume(name: Name, /, *, config: ConfigFile = None, json: Json = False) -> None:
    """Give a drained host jobs again."""
    report(_ask(config, "POST", "/resume", {"name": name}), itemgetter("lines"), json)


@app.command
def remove(
    name: Name,
    /,
    *,
    force: Annotated[bool, Parameter(help="Even if it has jobs or runners, which are left running.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Forget a host, and revoke its credential or invite."""
    report(_ask(config, "POST", "/remove", {"name": name, "force": force}), itemgetter("lines"), json)


def _ask(config: Path | None, method: str, path: str, body: object = None) -> Any:
    from runyard.cli.client import ask

    return ask(config, method, f"/api/hosts{path}", body)


def _host_lines(hosts: list[Document]) -> list[str]:
    return table([[*_cells(host)] for host in hosts], indent="") or ["No host has been invited."]


def _cells(host: Document) -> Iterator[str]:
    yield from (host["name"], host["link"], host["address"])
    yield "" if host["slots"] is None else f"{host['used']} of {counted(host['slots'], 'slot')} taken"
    yield f"takes no new job [{host['blocked']['reason']}]" if host["blocked"] else ""
