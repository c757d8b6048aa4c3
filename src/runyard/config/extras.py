"""Libraries that only some features need."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path


def how_to_get(extra: str) -> str:
    """For the tool that installed this runyard. By path, since the name on PyPI is not ours."""
    prefix = Path(sys.prefix)
    if (prefix / "pipx_metadata.json").exists():
        install = "pipx install --force"
    elif (prefix / "uv-receipt.toml").exists():
        install = "uv tool install --reinstall"
    elif find_spec("pip"):
        install = f"{shlex.quote(sys.executable)} -m pip install"
    else:  # as in an environment that uv made
        install = f"uv pip install --python {shlex.quote(sys.executable)}"
    return (
        f"In runyard's source folder, run `{install} '.[{extra}]'`, naming any other extra that you use too"
    )
