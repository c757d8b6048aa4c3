import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, counted, report, table

if TYPE_CHECKING:
    from runyard.config.settings import Settings
    from runyard.insight.state import State

EXIT_CODES = {"fault": 1, "warning": 3}  # 2 is a bad config or command line


def doctor(*, config: ConfigFile = None, json: Json = False) -> None:
    """Check that this fleet can run its workflows, and name each fix. Exits 1 on a fault, 3 on a warning."""
    import asyncio
    from dataclasses import asdict
    from functools import partial

    from runyard.app.doctor.examination import examine
    from runyard.app.service.places import find_configs
    from runyard.config.load import load_settings

    load_settings(config)  # a file that was named must be there
    configs = find_configs(config)
    diagnosis = asyncio.run(examine(configs, partial(_state, configs.settings)))
    report(asdict(diagnosis), _lines, json)
    if code := EXIT_CODES.get(diagnosis.worst):
        sys.exit(code)


async def _state(settings: "Settings") -> "State | None":
    from runyard.app.doctor.examination import lambdas_state
    from runyard.threads import aside

    return await (lambdas_state(settings) if settings.aws.serverless else aside(_ask, settings.file))


def _ask(config: Path | None) -> "State | None":
    from pydantic import TypeAdapter

    from runyard.app.doctor.examination import Unanswered
    from runyard.cli.client import NotRunning, ask
    from runyard.insight.state import State

    try:
        return TypeAdapter(State).validate_python(ask(config, "GET", "/api/state"))
    except NotRunning:
        return None
    except Failure as failure:
        raise Unanswered(str(failure)) from None


def _lines(document: Document) -> Iterator[str]:
    rows = []
    for finding in document["findings"]:
        rows.append([finding["level"], finding["check"], finding["says"]])
        if finding["fix"]:
            rows.append(["", "", f"Fix: {finding['fix']}"])
    yield from table(rows, indent="")
    levels = [finding["level"] for finding in document["findings"]]
    faults, warnings = (counted(levels.count(level), level) for level in ("fault", "warning"))
    yield ""
    yield f"{faults}, {warnings}, {levels.count('unknown')} not checked."
