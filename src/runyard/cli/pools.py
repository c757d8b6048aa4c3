import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.status import pool_lines, problem_lines, sentence
from runyard.cli.terminal import Document, Failure, clock, counted, report, table

app = App(name="pool", help="See, wake and retire the instances of EC2 pools.")

Pool = Annotated[str, Parameter(help="The pool's name, if there are several.")]
Force = Annotated[bool, Parameter(help="At once, killing the jobs that are running.")]

_UNITS_S = {"m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


@app.command
def status(
    *,
    since: Annotated[str, Parameter(help="The period to sum up, such as 12h or 7d. Default: 30d.")] = "30d",
    pool: Pool = "",
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the instances, and the spend, reclaims and re-runs of a period."""
    if not (period := re.fullmatch(r"([1-9][0-9]{0,5}) ?([mhdw])", since.strip().lower())):
        raise Failure(f"--since {since!r} is not a period. Write it as 90m, 12h, 30d or 2w.", 2)
    query = urlencode({"period_s": int(period[1]) * _UNITS_S[period[2]], "pool": pool})
    report(_ask(config, "GET", f"/status?{query}"), _status_lines, json)


@app.command
def wake(
    count: Annotated[int, Parameter(help="How many instances. Default: 1.")] = 1,
    /,
    *,
    pool: Pool = "",
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Have this many instances for 20 minutes, work or no work. It also lifts a pause after failed boots."""
    report(_ask(config, "POST", "/wake", {"count": count, "pool": pool}), itemgetter("lines"), json)


@app.command
def retire(
    instance: Annotated[str, Parameter(help="The instance's id.")],
    /,
    *,
    force: Force = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """End one instance, once its jobs are over."""
    report(
        _ask(config, "POST", "/retire", {"instance_id": instance, "force": force}), itemgetter("lines"), json
    )


@app.command
def sleep(*, force: Force = False, pool: Pool = "", config: ConfigFile = None, json: Json = False) -> None:
    """End every instance, once its jobs are over. The next job wakes the pool."""
    report(_ask(config, "POST", "/sleep", {"pool": pool, "force": force}), itemgetter("lines"), json)


@app.command
def logs(
    instance: Annotated[str, Parameter(help="The instance's id. Default: the last that failed.")] = "",
    /,
    *,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Print an instance's saved boot log, or else its console. Needs AWS credentials, and no controller."""
    from dataclasses import asdict

    from runyard.app.pools.logs import find_boot_log
    from runyard.aws.account import AwsError
    from runyard.config.load import load_settings

    try:
        found = find_boot_log(load_settings(config).aws, instance.strip().lower())
    except AwsError as error:
        raise Failure(str(error)) from None
    report(asdict(found), _log_lines, json)


def _ask(config: Path | None, method: str, path: str, body: object = None) -> Any:
    from runyard.cli.client import ask

    return ask(config, method, f"/api/pools{path}", body)


def _status_lines(answer: Document) -> Iterator[str]:
    if not answer["pools"]:
        yield "There is no pool. Add a [pools.NAME] table, and run `runyard aws deploy`."
        return
    yield from problem_lines(answer["problems"])
    for pool in answer["pools"]:
        yield from pool_lines(pool, answer["now"])
    period = answer["period"]
    killed, rerun = period["jobs_killed"], period["jobs_rerun"]
    yield from ("", f"Since {clock(period['since'], dated=True)}:")
    yield from table(
        [
            ["Launched:", counted(period["launches"], "instance")],
            [
                "Spent:",
                f"about ${period['spent_usd']:,.2f}, on {period['instance_hours']:,.1f} instance-hours",
            ],
            ["Reclaimed:", counted(period["reclaims"], "instance")],
            ["Killed:", f"{counted(killed, 'job')}: {rerun:,} re-run, {killed - rerun:,} not"],
        ]
    )
    if period["not_rerun"]:
        yield from ("", "Killed and not re-run:")
        yield from table(
            [
                [
                    clock(each["at"], dated=True),
                    each["repo"],
                    str(each["job_id"] or each["runner"]),
                    each["job_name"],
                    sentence(each["why"]),
                ]
                for each in period["not_rerun"]
            ]
        )


def _log_lines(log: Document) -> Iterator[str]:
    yield f"{log['instance_id']}: {'its saved boot log' if log['saved'] else 'its console, from EC2'}"
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log["text"])  # a boot is full of colours
    yield from (line.expandtabs() for line in plain.splitlines() if line)
    if log["others"]:
        yield from ("", f"Also saved: {', '.join(log['others'])}")
