"""For the commands that run for months."""

import importlib
import sys


def import_structlog_alone() -> None:
    """It would bring in rich and pygments, 4 MB, for a kind of traceback that the log does not use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # which makes its import fail
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]
