"""Lay the stand-in runner out as an unpacked runner."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from runyard.sandbox import standin_runner


def install(folder: Path, *, version: str = standin_runner.VERSION, python: str | None = None) -> Path:
    """Make `folder` a `runner_dir`. `python` is for jobs run as a user who cannot reach this interpreter."""
    python = python or os.path.realpath(sys.executable)
    interpreter = f"/usr/bin/env -S {shlex.quote(python)}" if " " in python else python
    source = Path(standin_runner.__file__).read_text(encoding="utf-8")
    source = source.replace(f'VERSION = "{standin_runner.VERSION}"', f"VERSION = {version!r}")
    for name in ("bin", "externals"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in ("Runner.Listener", "Runner.Worker"):
        program = folder / "bin" / name
        program.write_text(f"#!{interpreter} -IS\n{source}", encoding="utf-8")
        program.chmod(0o755)
    (folder / "bin/Runner.Listener.deps.json").write_text(
        json.dumps({"libraries": {f"Runner.Listener/{version}": {}}})
    )
    return folder


def pack(folder: Path) -> Path:
    """As a release's tarball, in this scratch folder."""
    unpacked = install(folder / "runner")
    return Path(shutil.make_archive(str(unpacked), "gztar", unpacked))
