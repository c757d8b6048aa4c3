import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, report, say

if TYPE_CHECKING:
    from runyard.app.service.steps import Plan

app = App(name="service", help="Run runyard under systemd or launchd, from boot.")

DryRun = Annotated[bool, Parameter(help="Show every step and file, and change nothing.")]


@app.command
def install(
    *,
    repo: Annotated[
        tuple[str, ...],
        Parameter(help="OWNER/NAME to serve, as for `up`. Those of a running `up` are found."),
    ] = (),
    join: Annotated[
        tuple[str, ...],
        Parameter(help="On another machine: what `runyard host invite` printed.", consume_multiple=True),
    ] = (),
    dry_run: DryRun = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Take over from `up` or `agent`, or upgrade. Needs sudo, and ends no job."""
    from runyard.app.service.planning import plan_install
    from runyard.wire.invitation import BadInvitation, Invitation

    try:
        invitation = Invitation.parse("".join(join)) if join else None
    except BadInvitation as error:
        raise Failure(str(error), 2) from None
    _carry_out(lambda: plan_install(config, repo, invitation), dry_run, json)


@app.command
def uninstall(*, dry_run: DryRun = False, config: ConfigFile = None, json: Json = False) -> None:
    """Remove the services, and keep their data. Needs sudo, and ends no job."""
    from runyard.app.service.planning import plan_uninstall

    _carry_out(plan_uninstall, dry_run, json)


def _carry_out(make_plan: "Callable[[], Plan]", dry_run: bool, as_json: bool) -> None:
    from dataclasses import asdict

    from runyard.app.errors import CannotStart
    from runyard.host.errors import HostError

    try:
        plan = make_plan()
    except (HostError, OSError) as error:
        raise Failure(f"Nothing was changed: {error}") from None
    for step in () if dry_run else plan.steps:
        if not as_json:
            say(f"- {step.says}")
        try:
            step.do()
        except (HostError, CannotStart, OSError) as error:
            raise Failure(f"Could not {step.says}: {error}\nIt is safe to run this again.") from None
    document = {
        "dry_run": dry_run,
        "steps": [{"says": step.says, "content": step.content} for step in plan.steps],
        "cautions": [*map(asdict, plan.cautions)],
        "afterwards": plan.afterwards,
    }
    report(document, _lines, as_json)


def _lines(document: Document) -> Iterator[str]:
    for step in document["steps"] if document["dry_run"] else ():
        yield f"- {step['says']}"
        yield from textwrap.indent(step["content"].expandtabs(2), "      ").splitlines()
    yield ""
    for caution in document["cautions"]:
        yield f"! {caution['says']} [{caution['code']}]"
        if caution["to_copy"]:
            yield f"  {caution['to_copy']}"
    yield from document["afterwards"]
    if document["dry_run"]:
        yield "This was a dry run: nothing has changed."
