from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from runyard.cli.history import DAYS
from runyard.cli.options import ConfigFile, Json


def replay(
    trace: Annotated[
        Path | None, Parameter(help="A job history: CSV or GitHub's jobs JSON. Default: the store's.")
    ] = None,
    /,
    *,
    days: Annotated[int | None, Parameter(help="Only the history's last N days.", validator=DAYS)] = None,
    proposed: Annotated[Path | None, Parameter(help="A second config, to compare with the first.")] = None,
    changes: Annotated[
        tuple[str, ...],
        Parameter(name="--set", help="KEY=VALUE to propose, such as host.slots=4. Repeatable."),
    ] = (),
    no_needs: Annotated[bool, Parameter(help="Queue every job at its recorded time.")] = False,
    ignore_labels: Annotated[bool, Parameter(help="Let any host run any job.")] = False,
    advise: Annotated[
        bool, Parameter(help="Find the cheapest slots, tiers and pools that meet the target.")
    ] = False,
    target_p95: Annotated[
        float | None,
        Parameter(
            help="With --advise: the seconds within which 95% of jobs must start. Default: 60.",
            validator=validators.Number(gte=0, lte=86_400),
        ),
    ] = None,
    plot: Annotated[Path | None, Parameter(help="Write the waits to this file, as SVG.")] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Play past jobs against your settings, or others, and see how long they would wait."""
    from runyard.cli.replay_run import Choices, run_replay

    run_replay(
        Choices(
            trace, days, config, proposed, changes, no_needs, ignore_labels, advise, target_p95, plot, json
        )
    )
