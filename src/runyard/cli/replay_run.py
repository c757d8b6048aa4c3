import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from runyard.app.whatif.fleet import known_fleet
from runyard.app.whatif.report import advice_document, replay_document
from runyard.cli.client import NotRunning, ask, fill_store
from runyard.cli.replay_lines import TARGET_P95_S, replay_lines, unfit_advice
from runyard.cli.terminal import Failure, counted, report
from runyard.config.scenario import Scenario, load_scenario
from runyard.host.errors import HostError
from runyard.replay.trace import Trace, TraceError, read_trace
from runyard.replay.whatif.advice import advise
from runyard.replay.whatif.figures import Result
from runyard.replay.whatif.play import play
from runyard.replay.whatif.plot import plot_svg
from runyard.replay.whatif.reading import read_for
from runyard.replay.whatif.setup import Known, Setup, setup_of

DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class Choices:
    trace: Path | None
    days: int | None
    config: Path | None
    proposed: Path | None
    changes: tuple[str, ...]
    no_needs: bool
    ignore_labels: bool
    advise: bool
    target_p95_s: float | None
    plot: Path | None
    as_json: bool


def run_replay(choices: Choices) -> None:
    _check(choices)
    scenarios = [load_scenario(choices.config)]
    if choices.proposed or choices.changes:
        scenarios.append(load_scenario(choices.proposed or choices.config, choices.changes))
    known = _known(scenarios[0]) if any(each.replay.live for each in scenarios) else Known()
    setups = [setup_of(_with_flags(scenario, choices), known) for scenario in scenarios]
    trace = (
        _stored(scenarios[0], choices.days) if choices.trace is None else _read(choices.trace, choices.days)
    )
    _check_something_runs(setups, trace)

    target_p95_s = TARGET_P95_S if choices.target_p95_s is None else choices.target_p95_s
    with _player(trace) as replayed:
        results = dict(zip(("current", "proposed"), map(replayed, setups), strict=False))
        advice = choices.advise and advise(setups[0], results["current"], trace.jobs, target_p95_s, replayed)
    if advice and advice.result is not results["current"]:
        results["proposed"] = advice.result
    document = replay_document(trace, setups[0], results["current"], results.get("proposed"))
    if advice:
        own_host = scenarios[0].settings.host.spec.name
        document["advice"] = advice_document(advice, setups[0], own_host, target_p95_s)
    report(document, replay_lines, choices.as_json)
    if choices.plot:
        _save_plot(
            choices.plot, f"Replay of {choices.trace.name if choices.trace else 'the history'}", results
        )


def _check(choices: Choices) -> None:
    if choices.advise and (choices.proposed or choices.changes):
        raise Failure("--advise makes a proposal of its own; leave out --proposed and --set.", 2)
    if choices.target_p95_s is not None and not choices.advise:
        raise Failure("--target-p95 is the target of --advise; add that.", 2)
    if choices.plot and (choices.plot.suffix.lower() != ".svg" or not choices.plot.parent.is_dir()):
        raise Failure(f"--plot: name an .svg file in a folder that exists, not {choices.plot}.", 2)


def _with_flags(scenario: Scenario, choices: Choices) -> Scenario:
    table = scenario.replay
    flags = {
        "needs": table.needs and not choices.no_needs,
        "ignore_labels": table.ignore_labels or choices.ignore_labels,
    }
    return replace(scenario, replay=table.model_copy(update=flags))


def _known(scenario: Scenario) -> Known:
    try:
        state = ask(scenario.settings.file, "GET", "/api/state")
    except NotRunning:
        state = None
    try:
        return known_fleet(scenario.settings, state)
    except HostError as error:
        raise Failure(str(error)) from None


def _stored(scenario: Scenario, days: int | None) -> Trace:
    from runyard.app.history import HistoryError, stored_jobs  # the store is slow to import

    fill_store(scenario.settings)
    try:
        return Trace(stored_jobs(scenario.settings, days and time.time() - days * DAY_S), {})
    except HistoryError as error:
        raise Failure(str(error)) from None


def _read(file: Path, days: int | None) -> Trace:
    try:
        trace = read_trace(file)
    except TraceError as error:
        raise Failure(str(error), 2) from None
    if not trace.jobs:
        causes = (
            f" {rows.count:,} {cause}, from row {rows.first_row}." for cause, rows in trace.unusable.items()
        )
        raise Failure(
            f"{file} has no job to replay.{' Unusable rows:' * bool(trace.unusable)}{''.join(causes)}", 2
        )
    since = trace.jobs[-1].queued_at - (days or math.inf) * DAY_S
    return replace(trace, jobs=[job for job in trace.jobs if job.queued_at >= since])


def _check_something_runs(setups: list[Setup], trace: Trace) -> None:
    for setup in reversed(setups):
        reading = read_for(setup, trace.jobs)
        if any(map(reading.plays, reading.jobs)):
            return
    if not (unfit := reading.unfit_labels()):
        raise Failure(f"None of the {counted(len(trace.jobs), 'job')} both started and ended.", 2)
    advice = unfit_advice(unfit.most_common(), setups[0].slots)
    raise Failure("\n".join(("No host fits any job of this history.", *advice)), 2)


@contextmanager
def _player(trace: Trace) -> Iterator[Callable[[Setup], Result]]:
    # A replay makes millions of objects, and few cycles for the collector to find.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    if not sys.stderr.isatty():
        yield lambda setup: play(setup, trace.jobs)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar, numbers = progress.add_task(""), count(1)

        def shown(setup: Setup) -> Result:
            slots = counted(sum(setup.slots.values()), "slot")
            progress.reset(bar, description=f"Replay {next(numbers)}, on {slots}")
            return play(
                setup, trace.jobs, lambda done, total: progress.update(bar, completed=done, total=total)
            )

        yield shown


def _save_plot(file: Path, title: str, results: dict[str, Result]) -> None:
    try:
        file.write_text(plot_svg(title, results), encoding="utf-8")
    except OSError as error:
        raise Failure(f"--plot: cannot write {file} ({error.strerror}). Name another place.") from None
