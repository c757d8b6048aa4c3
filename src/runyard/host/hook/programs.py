"""The hook's own copy of its code, which works whatever becomes of runyard's environment."""

import hashlib
import os
import py_compile
import shutil
from functools import cache
from importlib.resources import files
from importlib.util import cache_from_source
from pathlib import Path

from runyard.host.hook.files import write_if_changed
from runyard.host.layout import make_folder

MODULES = (
    "__init__.py",
    "admission.py",
    *(f"host/{name}.py" for name in ("__init__", "identity", "ledger")),
    *(f"host/hook/{name}.py" for name in ("__init__", "disk", "job", "rules", "spool", "waiting", "watches")),
    *(f"host/hook/{name}.py" for name in ("completion", "playwright", "worker_log")),
)


@cache
def source(name: str) -> bytes:
    return files("runyard").joinpath(name).read_bytes()


def install_programs(site: Path) -> Path:
    """Each version has a folder of its own, so that no job imports half of an upgrade."""
    version = hashlib.sha256(b"\0".join(map(source, MODULES))).hexdigest()[:12]
    folder = site / f"programs-{version}"
    if not folder.exists():
        # The newest stays, for a hook that is starting at this moment.
        for old in sorted(site.glob("programs-*"), key=os.path.getmtime)[:-1]:
            shutil.rmtree(old, ignore_errors=True)
    for name in MODULES:
        path = folder / "runyard" / name
        compiled = Path(cache_from_source(str(path), optimization=""))
        make_folder(compiled.parent)
        if write_if_changed(path, source(name)) or not compiled.exists():
            py_compile.compile(str(path), str(compiled), doraise=True, optimize=0)
            compiled.chmod(0o644)
    return folder
