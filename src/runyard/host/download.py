"""Fetches and unpacks a release of GitHub's runner."""

import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

from runyard.core.hosts import RunnerPackage
from runyard.host.layout import Layout, make_folder
from runyard.host.programs import is_runner

MAX_BYTES = 2 * 1024**3


class InstallFailed(Exception):
    pass


def install(package: RunnerPackage, layout: Layout, stop: threading.Event) -> Path:
    """The folder is named for the checksum, and is there whole or not at all."""
    sha256 = package.sha256.lower()
    if not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise InstallFailed(f"GitHub gave no SHA-256 for {package.filename}: set host.runner_dir instead")
    program, scratch = layout.installs / sha256, layout.installs / "partial"
    if is_runner(program):
        return program
    for stale in (scratch, program):
        layout.discard(stale)
    try:
        make_folder(scratch, 0o700)
        if _fetch(package, scratch / "archive", stop) != sha256:
            raise InstallFailed(f"{package.filename} does not match its SHA-256")
        _unpack(scratch / "archive", scratch / "runner")
        (scratch / "runner").rename(program)
    finally:
        layout.discard(scratch)
    return program


def _fetch(package: RunnerPackage, archive: Path, stop: threading.Event) -> str:
    import httpx2  # 2 MB, which an agent that has its runner never needs

    # httpx2 drops this header on a redirect to another origin.
    headers = {"Authorization": f"Bearer {package.download_token}"} if package.download_token else {}
    digest = hashlib.sha256()
    try:
        with (
            httpx2.stream("GET", package.url, headers=headers, follow_redirects=True, timeout=30) as response,
            archive.open("wb") as file,
        ):
            if not response.is_success:
                raise InstallFailed(f"the download of {package.filename} got HTTP {response.status_code}")
            for chunk in response.iter_bytes():
                if stop.is_set():
                    raise InstallFailed("the agent is stopping")
                if file.tell() > MAX_BYTES:
                    raise InstallFailed(f"{package.filename} is larger than {MAX_BYTES} bytes")
                digest.update(chunk)
                file.write(chunk)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InstallFailed(f"the download of {package.filename} failed: {error!r}") from error
    return digest.hexdigest()


def _unpack(archive: Path, folder: Path) -> None:
    # GNU and BSD tar both refuse to write outside the folder; `tarfile` does so only from Python 3.11.4.
    make_folder(folder)
    command = ["tar", "-xzf", str(archive), "-C", str(folder), "--no-same-owner", "--no-same-permissions"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", umask=0o022, timeout=600)
    if done.returncode:
        raise InstallFailed(f"the archive could not be unpacked: {done.stderr.strip()[-300:]}")
    if not is_runner(folder):
        raise InstallFailed("the archive has no bin/Runner.Listener")
    folder.chmod(0o755)
    os.sync()  # a power cut must not leave empty files under the final name
