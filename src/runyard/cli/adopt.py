import json as json_text
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, counted, report, table


def adopt(
    *dirs: Annotated[Path, Parameter(name="DIR", help="A runner's folder, or one that holds some.")],
    fleet_env: Annotated[
        Path | None, Parameter(help="The fleet.env to convert. Default: one beside or above the runners.")
    ] = None,
    undo: Annotated[bool, Parameter(help="Give the runners back, and take out what adopt added.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Take on runners that are already installed, without changing them."""
    from dataclasses import asdict

    from runyard.app.adoption.adopting import adopt_runners, undo_adoption
    from runyard.app.adoption.search import Skip
    from runyard.host.errors import HostError

    if not dirs:
        raise Failure("Name a runner's folder, or one that holds some: `runyard adopt DIR...`.", 2)
    if undo and fleet_env:
        raise Failure("--undo knows what was converted; leave out --fleet-env.", 2)
    try:
        result = undo_adoption(config, dirs) if undo else adopt_runners(config, dirs, fleet_env)
    except HostError as error:
        raise Failure(str(error)) from None
    report(asdict(result), _undone_lines if undo else _adopted_lines, json)
    if not undo and not result.adopted:
        raise Failure("No runner was adopted.")
    if undo and any(each.reason is Skip.REFUSED for each in result.skipped):
        raise Failure("Some runners are still adopted.")


def _adopted_lines(result: Document) -> Iterator[str]:
    if runners := result["adopted"]:
        known = sum(not runner["new"] for runner in runners)
        already = f", {known} of them already" if known else ""
        yield f"Adopted {counted(len(runners), 'runner')}{already}. Nothing in their folders was changed."
        yield from table([[each["scope"], each["name"], each["folder"]] for each in runners])
        yield "runyard starts a runner again when it stops. To keep one stopped, use `runyard runner drain`."
    yield from _skipped_lines(result)
    yield from _setting_lines(result)
    for key in result["softened"]:
        yield f"{key} is observe, not enforce as in fleet.env: switch it once the old system is off."
    if names := result["unconverted"]:
        yield f"Not converted from {result['fleet_env']}: {', '.join(names)}"
    yield from result["notes"]
    for runner in runners:
        if owner := runner["drained_by"]:
            yield f"{runner['name']} is drained by {owner}, and stays so until `runyard runner resume`."
    for hook in sorted({hook for runner in runners for hook in runner["hooks"]}):
        users = counted(sum(hook in runner["hooks"] for runner in runners), "runner")
        yield f"The hook {hook} ({users}) stays. `hooks install` chains it, or with --replace, replaces it."
    if runners:
        yield from _next_steps(runners)


def _next_steps(runners: list[Document]) -> Iterator[str]:
    yield from ("", "Next:", "  runyard status", "    Shows them, once runyard is running.")
    yield "  runyard hooks install --apply --restart"
    yield '    With admission.mode = "observe", this records what would be held and delays nothing.'
    yield f"  runyard runner migrate {runners[0]['scope']}"
    yield "    Until it is migrated, a repository with adopted runners gets no single-use ones."


def _undone_lines(result: Document) -> Iterator[str]:
    yield f"Gave back {counted(len(result['released']), 'runner')}."
    yield from (f"  {folder}" for folder in result["released"])
    yield from _skipped_lines(result)
    yield from _setting_lines(result)
    if result["released"]:
        yield "If they have runyard's hooks, `runyard hooks install DIR --remove --apply` takes those out."


def _skipped_lines(result: Document) -> Iterator[str]:
    for each in result["skipped"]:
        yield f"Skipped {each['folder']}: {each['detail']} [{each['reason']}]"


def _setting_lines(result: Document) -> Iterator[str]:
    headings = {
        "added": f"Added to {result['config']}:",
        "removed": f"Removed from {result['config']}:",
        "kept": "Kept as you set them:",
        "for-controller": "The controller's config needs:",
    }
    for fate, heading in headings.items():
        if settings := [each for each in result["settings"] if each["fate"] == fate]:
            yield heading
            yield from table([[each["key"], _values(each)] for each in settings])


def _values(setting: Document) -> str:
    value, instead = json_text.dumps(setting["value"]), setting["instead"]
    return value if instead in (None, setting["value"]) else f"{json_text.dumps(instead)}, not {value}"
