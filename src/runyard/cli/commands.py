from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from runyard.cli.lean import import_structlog_alone
from runyard.cli.options import ConfigFile, Json


def _version() -> str:
    from importlib.metadata import version

    return version("runyard")


app = App(
    name="runyard",
    help="Run GitHub Actions jobs on your own machines.",
    help_format="plaintext",
    version=_version,
    default_parameter=Parameter(negative=(), show_default=False),
)
# Their summaries stand here too, so that `--help` imports none of them.
for _name, _where, _summary in (
    (
        "adopt",
        "adopt:adopt",
        "Take charge of runners that are already installed. Changes nothing about them.",
    ),
    ("agent", "agent:agent", "Run this machine as a host of another machine's controller."),
    ("aws", "aws:app", "Deploy, bake for and destroy the stack that EC2 pools run in."),
    ("changed-jobs", "changed_jobs:changed_jobs", "Say which jobs an edit to a workflow file must force."),
    ("cleanup", "cleanup:cleanup", "Free disk space on this host. A dry run until --apply."),
    ("dashboard", "dashboard:app", "Open the dashboard, and manage read-only tokens."),
    ("doctor", "doctor:doctor", "Check that this fleet can run its workflows, and name each fix."),
    ("e2e", "e2e:e2e", "Show flaky Playwright tests, each browser's record, and what is ready to enforce."),
    ("history", "history:app", "List, export and backfill past jobs."),
    ("hooks", "hooks:app", "Install the job hook on standing runners, and see what it decided."),
    ("host", "hosts:app", "Add, drain and remove machines."),
    ("init", "init:init", "Choose repositories and a credential, write the config, and check it."),
    ("lint", "lint:lint", "Find what in your workflows wastes this fleet, or cannot run on it."),
    ("pool", "pools:app", "See, wake and retire the instances of EC2 pools."),
    (
        "replay",
        "replay:replay",
        "Play past jobs against your settings, or others, and see how long they wait.",
    ),
    ("runner", "runners:app", "Add, drain, remove and migrate standing runners."),
    ("service", "service:app", "Run runyard under systemd or launchd."),
    ("store", "store:app", "Back the store up, and move it to PostgreSQL."),
):
    app.command(f"runyard.cli.{_where}", name=_name, help=_summary)


@app.command
def up(
    *,
    repo: Annotated[
        tuple[str, ...], Parameter(help="OWNER/NAME to serve, besides the config's. Repeatable.")
    ] = (),
    config: ConfigFile = None,
    json: Annotated[bool, Parameter(help="Log in JSON, one object a line.")] = False,
) -> None:
    """Run the controller and this host, until Ctrl-C. Running jobs outlive it."""
    import_structlog_alone()
    from runyard.cli.up import run_up

    run_up(config, repo, json)


@app.command
def demo(
    *,
    once: Annotated[bool, Parameter(help="Run one batch of jobs, print a summary and exit.")] = False,
    trace: Annotated[Path | None, Parameter(help="Play a job history in place of generated work.")] = None,
    day: Annotated[str | None, Parameter(help="Play only this day of the trace: YYYY-MM-DD, in UTC.")] = None,
    speed: Annotated[
        float,
        Parameter(
            help="How many times faster to play the trace. Default: 60.", validator=validators.Number(gt=0)
        ),
    ] = 60,
    slots: Annotated[
        int | None,
        Parameter(
            help="Play on one host with this many slots, and no pool. A trace gets 12.",
            validator=validators.Number(gte=1, lte=10_000),
        ),
    ] = None,
    runner_dir: Annotated[
        Path | None,
        Parameter(help="An unpacked GitHub runner. Default: the config's, else a light stand-in."),
    ] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Watch runyard serve jobs from a stand-in GitHub. Needs no account and no network."""
    from runyard.cli.demo import Choices, run_demo

    run_demo(Choices(once, trace, day, speed, slots, runner_dir, config, json))


@app.command
def status(*, config: ConfigFile = None, json: Json = False) -> None:
    """Show the hosts, their runners and the queue."""
    from runyard.cli.agent import agent_status, agent_status_lines
    from runyard.cli.client import ask
    from runyard.cli.status import WAITING_SHOWN, status_lines
    from runyard.cli.terminal import report

    if own := agent_status(config):
        report(own, agent_status_lines, json)
    else:
        path = "/api/state" if json else f"/api/state?waiting={WAITING_SHOWN}"
        report(ask(config, "GET", path), status_lines, json)


@app.command
def why(
    job: Annotated[str, Parameter(help="A job's or a run's id or address, or part of a name.")] = "",
    /,
    *,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Say why a job waits, or why each one does."""
    from urllib.parse import urlencode

    from runyard.cli.client import ask
    from runyard.cli.terminal import report
    from runyard.cli.why import why_lines

    report(ask(config, "GET", f"/api/why?{urlencode({'job': job})}"), why_lines, json)
