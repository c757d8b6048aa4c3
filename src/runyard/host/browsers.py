"""A Playwright cache for each single-use runner, kept for the next one of its scope.

The path is fixed before the job is known. So what lies at that path is changed as the job arrives: to its
repository's browsers, or to the user's own cache if the workflow names that, as one that restores it does.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Collection, Mapping
from pathlib import Path

import structlog

from runyard.core.jobs import is_repo
from runyard.host.account import Account
from runyard.host.errors import HostError
from runyard.host.layout import Layout, component, make_folder
from runyard.host.signs import Tail
from runyard.host.standing.rights import rights_of
from runyard.host.trees import listing, opened

log = structlog.get_logger()

PATH_VARIABLE = "PLAYWRIGHT_BROWSERS_PATH"
USUAL_NAME = "/ms-playwright"
BROWSER = re.compile(r"(?:android|chromium|ffmpeg|firefox|webkit|winldd)[\w.-]*-(\d+)")
IN_USE = "playwright"  # in a lease, beside those of other repositories and `_HOLDER`
_HOLDER = "holder"
_REPO = re.compile(r"\[[^]]*\] Loading tracking config if exists: .*/_PipelineMapping/([\w.-]+/[\w.-]+)/")


def usual_cache(env: Mapping[str, str]) -> Path:
    """Where Playwright looks when it is not told."""
    home = Path(env["HOME"]).resolve()
    if sys.platform == "darwin":
        return home / "Library/Caches/ms-playwright"
    return Path(env.get("XDG_CACHE_HOME") or home / ".cache", "ms-playwright")


class Browsers:
    def __init__(self, layout: Layout, account: Account, env: Mapping[str, str]) -> None:
        self._layout = layout
        self._account = account
        self._env = env
        self._usual = usual_cache(env)
        self._logs: dict[Path, _WorkerLog] = {}  # by lease

    def lease(self, scope: str, leased: Collection[str]) -> Path | None:
        """None if the user has chosen a cache."""
        if PATH_VARIABLE in self._env:
            return None
        lease = self._layout.free_folder(self._layout.browsers / component(scope.lower()), leased)
        make_folder(lease)
        os.utime(lease)
        self._turn_to(lease, _holder(lease) or scope.lower())
        return lease

    def environment(self, lease: Path | None, scope: str) -> dict[str, str]:
        if lease is None:
            return {}
        # Playwright drops the browsers of each checkout that is gone, as every one of an organisation's is.
        keep = {} if is_repo(scope) else {"PLAYWRIGHT_SKIP_BROWSER_GC": "1"}
        return {PATH_VARIABLE: str(lease / IN_USE), **keep}

    def watch(self, lease: Path, diag: Path) -> None:
        """Unless its job has begun, and may be using what is there."""
        worker_log = _WorkerLog(diag)
        with contextlib.suppress(OSError):
            if not worker_log.find():
                self._logs[lease] = worker_log

    def forget(self, lease: Path) -> None:
        self._logs.pop(lease, None)

    def steer(self, lease: Path) -> None:
        """Call it often while the runner has a job. The log has each step before that step runs."""
        if not (worker_log := self._logs.get(lease)):
            return None
        try:
            for line in worker_log.new_lines():
                found = None if worker_log.repo else _REPO.match(line)
                if (found or USUAL_NAME in line) and _installed_in(lease / IN_USE) > worker_log.watched_at:
                    return self.forget(lease)  # the job would lose what it has installed
                if USUAL_NAME in line:
                    self.forget(lease)
                    return self._turn_to_usual(lease)
                if found:
                    worker_log.repo = found[1].lower()
                    self._turn_to_repo(lease, worker_log.repo)
        except (OSError, HostError) as error:
            self.forget(lease)
            log.warning("a browser cache could not be chosen", path=str(lease), error=str(error))

    def _turn_to_repo(self, lease: Path, repo: str) -> None:
        holder = _holder(lease)
        if holder != repo:
            if is_repo(holder):  # else no repository has had it yet
                _put_by(lease)
            self._turn_to(lease, repo)

    def _turn_to(self, lease: Path, holder: str) -> None:
        cache, kept = lease / IN_USE, lease / _kept_name(holder)
        if cache.is_symlink():
            cache.unlink()
        if not cache.exists() and kept.is_dir():
            kept.rename(cache)
        if _holder(lease) != holder:
            (lease / _HOLDER).unlink(missing_ok=True)
            (lease / _HOLDER).symlink_to(holder)  # a link's text is written whole or not at all
        self._layout.hand_over(cache)
        with contextlib.suppress(OSError):  # the job can still install its own
            self._offer_installed(cache)

    def _turn_to_usual(self, lease: Path) -> None:
        with rights_of(self._account.uid):
            self._usual.mkdir(parents=True, exist_ok=True)
        _put_by(lease)
        (lease / IN_USE).symlink_to(self._usual)

    def _offer_installed(self, cache: Path) -> None:
        """Playwright takes a link for an installed browser, and removes only the link."""
        with opened(cache) as fd:
            for name in filter(BROWSER.fullmatch, os.listdir(fd)):
                if not (cache / name).exists():
                    os.unlink(name, dir_fd=fd)
            for name in filter(BROWSER.fullmatch, os.listdir(self._usual)):
                with contextlib.suppress(FileExistsError):
                    os.symlink(self._usual / name, name, dir_fd=fd)


def _installed_in(cache: Path) -> float:
    """When an install last began. Each writes its link anew, also if it has nothing to download."""
    return max((found.st_mtime for found in listing(cache / ".links").values()), default=0)


def _holder(lease: Path) -> str:
    return os.readlink(lease / _HOLDER) if (lease / _HOLDER).is_symlink() else ""


def _kept_name(holder: str) -> str:
    return f"of-{component(holder)}"


def _put_by(lease: Path) -> None:
    (lease / IN_USE).rename(lease / _kept_name(_holder(lease)))


class _WorkerLog:
    def __init__(self, diag: Path) -> None:
        self.repo = ""
        self.watched_at = time.time()  # before its job
        self._diag = diag
        self._tail: Tail | None = None

    def find(self) -> Tail | None:
        if not self._tail and (names := [n for n in listing(self._diag) if n.startswith("Worker_")]):
            self._tail = Tail(self._diag / names[0])
        return self._tail

    def new_lines(self) -> list[str]:
        return tail.new_lines() if (tail := self.find()) else []
