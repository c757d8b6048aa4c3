from typing import Annotated

from cyclopts import Parameter, validators

from runyard.app.setup.wishes import Home, Wishes
from runyard.cli.options import ConfigFile, Json


def init(
    *,
    repo: Annotated[
        tuple[str, ...], Parameter(help="OWNER/NAME or OWNER/* to serve. Repeatable. Default: ask.")
    ] = (),
    org: Annotated[
        tuple[str, ...], Parameter(help="An organisation to serve with shared runners. Repeatable.")
    ] = (),
    allow_public: Annotated[
        tuple[str, ...], Parameter(help="OWNER/NAME that may be served though it is public. Repeatable.")
    ] = (),
    controller: Annotated[
        Home | None,
        Parameter(
            help="Where runyard will run. A terminal, the default, borrows your login; the others get an App."
        ),
    ] = None,
    github_url: Annotated[str | None, Parameter(help="A ghe.com site or an Enterprise Server.")] = None,
    port: Annotated[
        int,
        Parameter(
            help="The loopback port of the page that creates the App. Default: a free one.",
            validator=validators.Number(gte=0, lte=65535),
        ),
    ] = 0,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Choose repositories and a credential, write the config, and check it."""
    from runyard.cli.init_run import run_init

    run_init(Wishes(config, controller, github_url, repo, org, allow_public, port), json)
