import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from runyard.cli.lean import import_structlog_alone
from runyard.cli.options import ConfigFile
from runyard.cli.terminal import Document, table
from runyard.config import state_files


def agent(
    *,
    join: Annotated[
        tuple[str, ...],
        Parameter(help="What `runyard host invite` printed. Needed only once.", consume_multiple=True),
    ] = (),
    config: ConfigFile = None,
    json: Annotated[bool, Parameter(help="Log in JSON, one object a line.")] = False,
) -> None:
    """Run jobs on this machine for a controller elsewhere, until Ctrl-C. Running jobs outlive it."""
    import_structlog_alone()
    from runyard.cli.agent_run import run_agent_command

    run_agent_command(config, "".join(join) if join else None, json)


def agent_status(config: Path | None) -> Document | None:
    """None unless an agent is running on this config's state folder."""
    from runyard.config.locate import find_state_dir

    state_dir = find_state_dir(config)
    try:
        state_files.read_published(state_dir / state_files.AGENT)
        status: Document = json.loads((state_dir / state_files.AGENT_STATUS).read_text())
    except OSError:
        return None
    return status


def agent_status_lines(status: Document) -> Iterator[str]:
    touch = "connected to" if status["connected"] else "trying to reach"
    yield f"{status['host']}: an agent, {touch} the controller at {' or '.join(status['controller'])}"
    if status["off_hours"]:
        yield "It takes no new job now, outside host.hours."
    yield from table([[each["doing"], each["scope"], each["job_name"]] for each in status["runners"]])
    yield "`runyard status` on the controller shows the queue."
