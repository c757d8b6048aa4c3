"""The command line. A command imports what it needs when it runs, so that the quick ones stay quick."""

import gc
import sys


def main() -> None:
    gc.set_threshold(10_000)  # at 700, each import and each burst of webhooks has everything searched again
    from runyard.cli.commands import app
    from runyard.cli.terminal import Failure, complain
    from runyard.config.errors import ConfigError

    try:
        app()
    except ConfigError as error:
        complain(str(error))
        sys.exit(2)
    except Failure as failure:
        complain(str(failure))
        sys.exit(failure.exit_code)
