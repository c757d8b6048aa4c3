from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, clock, counted, duration, report, table

if TYPE_CHECKING:
    from runyard.host.hook.rollout import Outcome

app = App(name="hooks", help="The job hook, which holds a standing runner's job until there is a slot.")


@app.command
def install(
    *folders: Annotated[Path, Parameter(name="DIR", help="Runner folders. Default: every adopted runner.")],
    apply: Annotated[bool, Parameter(help="Make the changes. Without it, only say what they are.")] = False,
    restart: Annotated[bool, Parameter(help="Restart idle runners, so that it counts at once.")] = False,
    remove: Annotated[bool, Parameter(help="Take the hooks out, and put back what was there.")] = False,
    replace: Annotated[bool, Parameter(help="Do not run a hook that is already there.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Put the job hooks into standing runners. A dry run until --apply."""
    from runyard.app.service.places import load_host_settings
    from runyard.host.errors import HostError
    from runyard.host.hook.rollout import Request, roll_out

    if remove and replace:
        raise Failure("--remove and --replace do not go together: give one of them", 2)
    settings = load_host_settings(config)
    try:
        outcomes = roll_out(settings, folders, Request(apply, restart, remove, replace))
    except HostError as error:
        raise Failure(str(error)) from None
    document = {
        "applied": apply,
        "remove": remove,
        "restart": restart,
        "mode": settings.host.admission.mode.value,
        "runners": [*map(_entry, outcomes)],
    }
    report(document, _lines, json)
    if failed := sum(bool(outcome.error) for outcome in outcomes):
        raise Failure(f"{counted(failed, 'folder')} of {len(outcomes)} failed")


@app.command
def log(
    *,
    limit: Annotated[int, Parameter(help="How many of the newest. Default: 50.")] = 50,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show what the hook decided on every host; in observe mode, what it would have held."""
    from runyard.cli.client import ask

    report(ask(config, "GET", f"/api/admissions?limit={limit}"), _log_lines, json)


def _log_lines(records: list[Document]) -> list[str]:
    rows = [
        [
            clock(each["at"], dated=True),
            record["host"],
            f"{each['repo']} {each['job']}",
            each["verdict"],
            f"held {duration(each['held_s'])}" if each["held_s"] >= 0.5 else "",
            f"[{each['held_for']}]" if each["held_for"] else each["detail"],
        ]
        for record in reversed(records)
        for each in [record["admission"]]
    ]
    return table(rows, indent="") or ["The hook has decided nothing yet. Is admission.mode off?"]


def _entry(outcome: "Outcome") -> Document:
    change = outcome.change
    return {
        "folder": str(change.folder),
        "steps": change.steps,
        "warnings": change.warnings,
        "restart": outcome.restart,
        "error": outcome.error,
    }


def _runner_lines(runner: Document) -> Iterator[str]:
    yield from (step.replace(f"{runner['folder']}/", "DIR/") for step in runner["steps"])
    if not (runner["steps"] or runner["error"]):
        yield "nothing to change"
    yield from (f"Warning: {warning}" for warning in runner["warnings"])
    if runner["restart"]:
        yield f"Restart: {runner['restart']}"
    if runner["error"]:
        yield f"Error: {runner['error']}"


def _lines(document: Document) -> Iterator[str]:
    runners = document["runners"]
    alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for runner in runners:
        alike[tuple(_runner_lines(runner))].append(runner["folder"])
    for lines, folders in alike.items():
        yield from (*folders, *(f"  {line}" for line in lines))
    yield ""
    if not document["applied"]:
        yield "This was a dry run: nothing has changed. Add --apply to make the changes."
    elif not document["restart"] and any(runner["steps"] for runner in runners):
        yield "A runner reads .env when it starts. Add --restart to restart those that are idle."
    if not document["remove"]:
        advice = ' Set admission.mode to "observe" to begin.' if document["mode"] == "off" else ""
        yield f"The admission mode is {document['mode']}.{advice}"
