"""runyard as it is installed here, packed for AWS. The same installation always gives the same bytes."""

import base64
import csv
import gzip
import hashlib
import io
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from runyard.app.deploy.imports import PACKAGE, Reach, reach_of
from runyard.app.deploy.libraries import Library, Platform, declared, libraries, providers
from runyard.aws.account import AwsError
from runyard.aws.stack.template import HANDLERS, LAMBDA_PYTHON, OWN_PYTHON

LAMBDA = Platform(LAMBDA_PYTHON, "x86_64")
ALERT_SENDER = "runyard.app.alerts.child"  # run as a process, so no import leads to it
INSTANCE_PYTHON = "3.11"
INSTANCE_MODULES = ("runyard.app.instance.agent", "runyard.app.instance.watchdog")
MOST_ZIPPED_MB, MOST_UNZIPPED_MB = 50, 250  # Lambda's limits
_MACHINES = {"x64": "x86_64", "arm64": "aarch64"}
COMPRESSION_LEVEL = 3


def lambda_zip(sends_alerts: bool, platform: Platform = LAMBDA) -> bytes:
    """runyard, and only the libraries that the handlers import."""
    reach = reach_of([HANDLERS, *([ALERT_SENDER] if sends_alerts else [])])
    files: dict[str, bytes] = {}
    for library in (_runyard(), *libraries(providers(reach.libraries), platform)):
        files |= _trimmed(library, reach).files
    if platform.python == OWN_PYTHON:
        files |= _bytecode(files)
    zipped = _zipped(files, zipfile.ZIP_DEFLATED)
    if len(zipped) > MOST_ZIPPED_MB * 1e6 or sum(map(len, files.values())) > MOST_UNZIPPED_MB * 1e6:
        raise AwsError(
            f"The Lambda's package is over {MOST_ZIPPED_MB} MB, or {MOST_UNZIPPED_MB} MB unzipped. "
            f"Look for large files that do not belong in {PACKAGE}."
        )
    return zipped


def instance_bundle(arch: str) -> bytes:
    """`Boot.bundle`."""
    platform, reach = Platform(INSTANCE_PYTHON, _MACHINES[arch]), reach_of(INSTANCE_MODULES)
    needed = (_runyard(), *libraries(declared("aws", platform), platform))
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for library in sorted(needed, key=lambda each: each.info):
            wheel = _wheel(_trimmed(library, reach))
            entry = tarfile.TarInfo(f"wheels/{library.info.removesuffix('.dist-info')}-{library.tag}.whl")
            entry.size = len(wheel)
            archive.addfile(entry, io.BytesIO(wheel))
    return gzip.compress(buffer.getvalue(), COMPRESSION_LEVEL, mtime=0)


def _runyard() -> Library:
    """From the folder that is running, which an editable install's own list of files does not name."""
    installed, tag = metadata.distribution("runyard"), "py3-none-any"
    info = f"runyard-{installed.version}.dist-info"
    files = {
        f"runyard/{inner}": path.read_bytes()
        for path in PACKAGE.rglob("*")
        if path.is_file() and not _is_litter(inner := path.relative_to(PACKAGE))
    }
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
    return Library(info, tag, files)


def _is_litter(path: Path) -> bool:
    return any(part == "__pycache__" or part.startswith(".") for part in path.parts)


def _trimmed(library: Library, reach: Reach) -> Library:
    """botocore describes some four hundred services, and unpacking them would slow every start."""

    def is_used(name: str) -> bool:
        match name.split("/"):
            case ["botocore" | "boto3", "data", service, _, *_]:
                return service in reach.strings
            case _:
                return True

    return replace(library, files={name: each for name, each in library.files.items() if is_used(name)})


def _bytecode(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A Lambda cannot write to its package, so without this every cold start compiles what it imports."""
    with tempfile.TemporaryDirectory(prefix="runyard-") as scratch:
        for name, content in files.items():
            if name.endswith(".py"):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
        # In a process of its own, since the bytes depend on what the interpreter has done before.
        command = [sys.executable, "-I", "-S", "-m", "compileall", "--invalidation-mode=unchecked-hash"]
        subprocess.run([*command, "."], cwd=scratch, capture_output=True)  # what fails stays as source
        return {str(path.relative_to(scratch)): path.read_bytes() for path in Path(scratch).rglob("*.pyc")}


def _wheel(library: Library) -> bytes:
    record, own_name = io.StringIO(), f"{library.info}/RECORD"
    rows = csv.writer(record)
    for name, content in sorted(library.files.items()):
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        rows.writerow((name, f"sha256={digest}", len(content)))
    rows.writerow((own_name, "", ""))
    return _zipped(library.files | {own_name: record.getvalue().encode()}, zipfile.ZIP_STORED)


def _zipped(files: Mapping[str, bytes], method: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(entry, content, method, COMPRESSION_LEVEL)
    return buffer.getvalue()
