import asyncio
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import uvloop
from rich.live import Live
from rich.text import Text

from runyard.app.demo.playing import Demo, Summary
from runyard.app.demo.stage import Cast, stage_demo
from runyard.app.demo.work import Work, generated, recorded
from runyard.app.errors import CannotStart
from runyard.app.tasks import Interrupts, in_background
from runyard.cli.status import status_lines
from runyard.cli.terminal import Document, Failure, counted, printable, report, say, unless_closed
from runyard.config.load import load_settings
from runyard.host.programs import is_runner
from runyard.insight.log import start_log
from runyard.replay.trace import TraceError, read_trace
from runyard.web.gate import Gate
from runyard.web.server import serve

REDRAW_EVERY_S = 0.2
GENERATED = " The week of history before its start is generated."
GENERATED_PATIENCE_S = 10.0
TRACE_PATIENCE_S = 90.0  # a fast trace can use up GitHub's registrations for the minute


@dataclass(frozen=True, slots=True)
class Choices:
    once: bool
    trace: Path | None
    day: str | None
    speed: float
    slots: int | None
    runner_dir: Path | None
    config: Path | None
    as_json: bool


def run_demo(choices: Choices) -> None:
    work = _work(choices)
    if choices.runner_dir and not is_runner(choices.runner_dir):
        raise Failure(
            f"--runner-dir: {choices.runner_dir} has no bin/Runner.Listener. "
            "Name an unpacked GitHub runner, or leave it out to use the stand-in.",
            2,
        )
    runner_dir = choices.runner_dir or (choices.config and load_settings(choices.config).host.runner_dir)
    start_log(choices.as_json, problems_only=True)
    try:
        summary = uvloop.run(_demo(choices, work, runner_dir))
    except CannotStart as error:
        raise Failure(str(error)) from None
    report(asdict(summary), _summary_lines, choices.as_json)
    if summary.succeeded < summary.jobs:
        raise Failure(f"{counted(summary.jobs - summary.succeeded, 'job')} did not succeed.")


def _work(choices: Choices) -> Work:
    if choices.trace is None:
        if choices.day:
            raise Failure("--day picks a day of a --trace; give one.", 2)
        return generated(choices.once)
    try:
        day = date.fromisoformat(choices.day) if choices.day else None
    except ValueError:
        raise Failure(f"--day must be a date such as 2026-01-31, not {choices.day!r}.", 2) from None
    try:
        work = recorded(read_trace(choices.trace).jobs, day, choices.speed)
    except TraceError as error:
        raise Failure(str(error), 2) from None
    if not work.total:
        raise Failure(f"{choices.trace} has no job that ran{f' on {day}' if day else ''}.", 2)
    return work


async def _demo(choices: Choices, work: Work, runner_dir: Path | None) -> Summary:
    interrupts = Interrupts()
    slots = choices.slots or (12 if choices.trace else 3)
    cast = Cast.ONE_HOST if choices.slots or choices.trace else Cast.WITH_POOL if choices.once else Cast.FLEET
    notice = f"This is a demo, on stand-ins for GitHub and EC2.{GENERATED * (cast is Cast.FLEET)}"
    async with stage_demo(work, cast, slots, runner_dir) as demo, serve(demo.daemon, notice):
        if not choices.as_json:
            say(*_welcome(demo, choices.once))
        shows = [] if choices.as_json else [_draw(demo) if sys.stdout.isatty() else _narrate(demo)]
        patience_s = TRACE_PATIENCE_S if choices.trace else GENERATED_PATIENCE_S
        patience_s = patience_s if work.total else math.inf  # its hosts may be drained for any time
        try:
            async with in_background(*shows):
                await interrupts.unless_interrupted(demo.play(patience_s))
        finally:
            await demo.clear_up()
        return demo.summary()


def _welcome(demo: Demo, once: bool) -> list[str]:
    total, repos = demo.work.total, counted(len(demo.work.repos), "repo")
    daemon = demo.daemon
    dashboard = [] if once else [f"Dashboard (the link works once): {daemon.url}{Gate(daemon).new_link()}"]
    return [
        f"runyard's real controller and agents, against a stand-in GitHub, with {demo.runner}.",
        f"{counted(total, 'job')} from {repos}." if total else f"Jobs from {repos}, until Ctrl-C.",
        *dashboard,
        f"In another terminal: runyard {'why' if once else 'dashboard'} --config {daemon.settings.file}",
        "",
    ]


async def _draw(demo: Demo) -> None:
    with unless_closed(sys.stdout), Live(auto_refresh=False, transient=True) as live:
        while True:
            of_total = f" of {demo.work.total:,}" if demo.work.total else ""
            done = f"Jobs done: {len(demo.ended):,}{of_total}"
            lines = [*status_lines(asdict(demo.daemon.state())), done]
            live.update(
                Text("\n".join(map(printable, lines)), no_wrap=True, overflow="ellipsis"), refresh=True
            )
            await asyncio.sleep(REDRAW_EVERY_S)


async def _narrate(demo: Demo) -> None:
    told = 0
    try:
        while True:
            told = _tell(demo, told)
            await asyncio.sleep(REDRAW_EVERY_S)
    finally:
        _tell(demo, told)


def _tell(demo: Demo, told: int) -> int:
    for job in demo.ended[told:]:
        waited = f", waited {job.started_at - (job.queued_at or 0):.1f} s" if job.started_at else ""
        say(f"{job.repo} job {job.id}: {job.conclusion}{waited}")
    return len(demo.ended)


def _summary_lines(summary: Document) -> Iterator[str]:
    jobs = counted(summary["jobs"], "job")
    yield ""
    yield f"{summary['succeeded']} of {jobs} succeeded in {summary['elapsed_s']} s."
    yield f"  Runner:        {summary['runner']}"
    yield f"  Most at once:  {summary['most_at_once']}, on {counted(summary['slots'], 'slot')}"
    if summary["wait_p50_s"] is not None:
        yield f"  Wait:          median {summary['wait_p50_s']:.1f} s, longest {summary['wait_max_s']:.1f} s"
    if launched := summary["instances_launched"]:
        instances = counted(launched, "stand-in instance")
        yield f"  EC2 pool:      {instances} took the overflow; {summary['instances_left']} still running"
    yield f"  API calls:     {summary['counted_calls']} counted"
    yield f"  Left behind:   {counted(summary['registrations_left'], 'registration')}"
