"""Caches that any job of a user can reach: Playwright's and Xcode's."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

from runyard.host.account import account_of
from runyard.host.browsers import BROWSER, PATH_VARIABLE, usual_cache
from runyard.host.hook.envfile import EnvFile
from runyard.host.layout import HostPaths
from runyard.host.standing.census import Census
from runyard.host.standing.disk import text_of
from runyard.host.standing.roll import Enrolled
from runyard.host.trees import listing, subfolders
from runyard.host.upkeep.litter import ASIDE, Guard, Kind, Litter, dirlock_in, leftovers_in
from runyard.host.upkeep.standing import held_for_disk

_INSTALLED = "INSTALLATION_COMPLETE"  # Playwright's mark, which a user's own `android-34` lacks
_XCODE = ("Xcode", "xcodebuild")


@dataclass(frozen=True, slots=True)
class Home:
    """A user, as jobs are given it."""

    uid: int
    env: dict[str, str] = field(repr=False)

    @property
    def folder(self) -> Path:
        return Path(self.env["HOME"]).resolve()

    @property
    def browsers(self) -> Path | None:
        """None where each checkout has its own."""
        chosen = Path(self.env.get(PATH_VARIABLE) or usual_cache(self.env))
        return chosen if chosen.is_absolute() else None

    @property
    def derived_data(self) -> Path:
        return self.folder / "Library/Developer/Xcode/DerivedData"


def home_of(runner: Enrolled, jobs: Home, census: Census) -> Home:
    """Its `.env` wins, then what its listener was started with."""
    env = jobs.env if runner.uid == jobs.uid else account_of(runner.uid).environment({})
    if listener := census.presence(str(runner.folder), runner.uid).listener:
        with contextlib.suppress(psutil.Error):
            env = {"HOME": env["HOME"]} | psutil.Process(listener.pid).environ()
    elif path := (text_of(runner.folder / ".path") or "").strip():
        env = env | {"PATH": path}
    file = EnvFile(runner.folder)
    names = ("HOME", "PATH", "XDG_CACHE_HOME", PATH_VARIABLE)
    return Home(runner.uid, env | {name: text for name in names if (text := file.get(name))})


def shared_litter(paths: HostPaths, home: Home, census: Census) -> Iterator[Litter]:
    if cache := home.browsers:
        guard, wanted = Guard(partial(_any_job, paths, home, census)), _wanted_revisions(cache)
        for name in _owned(cache, home):
            browser = BROWSER.fullmatch(name)
            if browser and browser[1] not in wanted and _INSTALLED in listing(cache / name):
                yield Litter(Kind.BROWSERS, cache, (name,), guard)
        yield from dirlock_in(cache, guard)
        yield from leftovers_in(cache, guard)
    guard = Guard(lambda: _any_job(paths, home, census) or _xcode(home))
    for name in _owned(home.derived_data, home):
        yield Litter(Kind.DERIVED_DATA, home.derived_data, (name,), guard)
    yield from leftovers_in(home.derived_data, guard)


def _owned(folder: Path, home: Home) -> list[str]:
    """A job may have named the folder, and root must not remove another user's files for it."""
    inside = subfolders(folder).items()
    return [name for name, found in inside if found.st_uid == home.uid and not name.startswith(ASIDE)]


def _wanted_revisions(cache: Path) -> set[str]:
    """Each Playwright that has installed here leaves its own path in `.links`."""
    wanted: set[str] = set()
    for name in listing(cache / ".links"):
        with contextlib.suppress(OSError, ValueError):
            package = Path(text_of(cache / ".links" / name) or "")
            wanted.update(re.findall(r'"(\d+)"', text_of(package / "browsers.json") or ""))
    return wanted


def _any_job(paths: HostPaths, home: Home, census: Census) -> str:
    """Of any runner, ours or not."""
    held = held_for_disk(paths)
    for worker in census.take().workers():
        if worker.uid == home.uid and worker.process not in held and _may_reach(worker.pid, home):
            return "a job is running that may use it"
    return ""


def _may_reach(pid: int, home: Home) -> bool:
    try:
        theirs = Home(home.uid, {"HOME": str(home.folder)} | psutil.Process(pid).environ())
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
    return theirs.folder == home.folder or theirs.browsers == home.browsers


def _xcode(home: Home) -> str:
    for process in psutil.process_iter(["name", "uids"]):
        if process.info["name"] in _XCODE and (uids := process.info["uids"]) and uids.real == home.uid:
            return f"{process.info['name']} is running"
    return ""
