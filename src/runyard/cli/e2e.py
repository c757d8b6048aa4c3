from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter, validators

from runyard.cli.client import ask
from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, clock, counted, duration, report, table


def e2e(
    *,
    days: Annotated[
        int, Parameter(help="How far back to look. Default: 7.", validator=validators.Number(gte=1, lte=90))
    ] = 7,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show flaky Playwright tests, each browser's record, and what is ready to enforce."""
    report(ask(config, "GET", f"/api/analytics/e2e?period_s={days * 86400}"), _lines, json)


def _lines(found: Document) -> Iterator[str]:
    if not found["browsers"]:
        yield "No job has left a Playwright report. Have its json reporter write test-results/results.json."
        return
    tests = ", ".join(f"{count:,} {status.replace('-', ' ')}" for status, count in found["tests"].items())
    yield f"Tests in {counted(found['jobs'], 'job')}: {tests}"
    yield f"Queue wait: {_spread(found['wait'])}. Browser install: {_spread(found['install'])}."
    if found["cut_at"]:
        yield f"There are too many jobs to look further back than {clock(found['cut_at'], dated=True)}."
    for heading, rows in (
        ("Flaky tests", map(_flaky, found["flaky"])),
        ("Browsers", map(_browser, found["browsers"])),
        ("Admission", map(_host, found["enforcing"])),
    ):
        yield from ("", heading, *(table(list(rows)) or ["  none"]))


def _spread(times: Document | None) -> str:
    return f"median {duration(times['p50_s'])}, p95 {duration(times['p95_s'])}" if times else "not known"


def _flaky(test: Document) -> list[str]:
    share = f"{test['flaky']:,} of {test['runs']:,}"
    return [f"{test['rate']:.1%}", share, test["repo"], test["project"], f"{test['file']}: {test['title']}"]


def _browser(browser: Document) -> list[str]:
    passed = f"{browser['succeeded']:,} of {counted(browser['runs'], 'run')} passed"
    return [browser["repo"], browser["browser"], passed, _blocking(browser["blocking"])]


def _blocking(judged: Document | None) -> str:
    if judged is None:
        return ""
    lacks = {
        "days": f"{judged['days']:g} of 14 days",
        "runs": f"{judged['runs']} of 30 runs",
        "success": f"{judged['succeeded']} of {judged['runs']} is under 98%",
        "host-failures": ", ".join(f"failed on {e['host']} [{e['sign']}]" for e in judged["host_failures"]),
    }
    return (
        "ready to block"
        if judged["ready"]
        else f"not ready: {'; '.join(map(lacks.__getitem__, judged['lacks']))}"
    )


def _host(judged: Document) -> list[str]:
    verdict = f"ready to enforce, with slots = {judged['slots']}"
    days = ", ".join(f"{day['pressure']} at {day['peak']}" for day in judged["days"])
    calm = f"{judged['calm_days']} of 3 calm matrix days"
    return [judged["host"], verdict if judged["ready"] else calm, f"pressure and peak, newest first: {days}"]
