"""What piles up in a standing runner's folder."""

import re
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from runyard.core.standing import Activity
from runyard.host.errors import HostError
from runyard.host.layout import HostPaths
from runyard.host.ledger import LOCK_TIMEOUT_S, FolderLock, Ledger
from runyard.host.standing.census import Census, Member, Presence
from runyard.host.standing.disk import check_in_place
from runyard.host.standing.files import work_folder
from runyard.host.standing.roll import Enrolled
from runyard.host.standing.sight import Sight
from runyard.host.trees import listing, subfolders
from runyard.host.upkeep.litter import ASIDE, Guard, Kind, Litter, leftovers_in
from runyard.host.upkeep.own import settled_target

_VERSIONED = re.compile(r"(bin|externals)\.(\d+)\.(\d+)\.(\d+)")
_CLOCK_SLACK_S = 5.0
_MAPPING = "_PipelineMapping"  # where the runner lists its checkouts, as OWNER/REPO
_UPDATE = "_update"


def held_for_disk(paths: HostPaths) -> set[str]:
    """Their Workers. Such a job has run no step, and waits for the very room that a cleanup makes."""
    if not paths.ledger.is_dir():
        return set()
    ledger = Ledger(str(paths.ledger), {})
    return {
        entry.keeper for entry in ledger.entries() if entry.starved_on is not None and ledger.waits(entry)
    }


def standing_litter(
    paths: HostPaths, runner: Enrolled, census: Census, logs_before: float
) -> Iterator[Litter]:
    check_in_place(runner.folder)
    sight = Sight(runner.folder, runner.uid)
    sight.look(census.take())
    worker = sight.presence.worker
    if is_held := worker is not None and worker.process in held_for_disk(paths):
        # The hook needs the ledger's lock to let its job go.
        lock = partial(FolderLock, str(paths.ledger), LOCK_TIMEOUT_S)
        guard = Guard(partial(_job_of, paths, runner, census, worker), lock)
    else:
        guard = Guard(partial(_job_of, paths, runner, census, None))
    yield from _logs(runner.folder / "_diag", sight.presence, guard, logs_before)
    yield from _superseded(runner.folder, guard)
    yield from _unpacked_update(runner, guard)
    yield from _checkouts(runner, guard, is_held)


def _job_of(paths: HostPaths, runner: Enrolled, census: Census, held: Member | None) -> str:
    if held and held.process in held_for_disk(paths):
        return ""
    return {
        Activity.BUSY: f"{runner.name} has a job",
        Activity.UNKNOWN: f"the processes of {runner.name} cannot be seen by this user",
    }.get(Sight(runner.folder, runner.uid).look(census.take()), "")


def _checkouts(runner: Enrolled, guard: Guard, is_held: bool) -> Iterator[Litter]:
    """People keep their own files here too, and any folder can be the work folder."""
    work = work_folder(runner.folder)
    if work.is_symlink():
        raise HostError(f"{work} is a link, and none is followed: put its target in .runner as workFolder")
    is_usual, mapping = work == runner.folder / "_work", work / _MAPPING
    mapped = {repo for owner in subfolders(mapping) for repo in subfolders(mapping / owner)}
    for name, found in subfolders(work).items():
        if found.st_uid != runner.uid or name.startswith(ASIDE):
            continue
        inside = listing(work / name)
        if is_held and inside.keys() == {name} and not listing(work / name / name):
            continue
        if name in mapped or (is_usual and name in inside):
            yield Litter(Kind.WORK, work, (name,), guard, is_awaited=is_held)
    yield from leftovers_in(work, guard)


def _logs(diag: Path, presence: Presence, guard: Guard, before: float) -> Iterator[Litter]:
    def is_done(name: str, changed_at: float) -> bool:
        writer = presence.listener if name.startswith(("Runner_", "keeper")) else presence.worker
        return changed_at < (min(before, writer.started_at - _CLOCK_SLACK_S) if writer else before)

    for folder in (diag, diag / "pages", diag / "blocks"):
        names = tuple(
            name
            for name, found in listing(folder).items()
            if stat.S_ISREG(found.st_mode) and is_done(name, found.st_mtime)
        )
        if names:
            yield Litter(Kind.DIAG, folder, names, guard)


def _unpacked_update(runner: Enrolled, guard: Guard) -> Iterator[Litter]:
    """A self-update also leaves the whole of what it downloaded."""
    work, link = work_folder(runner.folder), runner.folder / "bin"
    found = subfolders(work).get(_UPDATE) if settled_target(link) else None
    if found and found.st_uid == runner.uid and found.st_mtime <= link.lstat().st_mtime:  # else it is new
        yield Litter(Kind.RUNNER, work, (_UPDATE,), guard)


def _superseded(folder: Path, guard: Guard) -> Iterator[Litter]:
    """A self-update makes `bin` a link to `bin.VERSION`, and leaves the one before."""
    for old in filter(None, map(_VERSIONED.fullmatch, subfolders(folder))):
        current = _VERSIONED.fullmatch(settled_target(folder / old[1]))
        if current and [*map(int, old.groups()[1:])] < [*map(int, current.groups()[1:])]:
            yield Litter(Kind.RUNNER, folder, (old[0],), guard)
    yield from leftovers_in(folder, guard)
