"""Adopting runners that are already there. No agent is needed, and a running one follows at once."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from runyard.core.standing import OURS, Activity
from runyard.host.errors import HostError
from runyard.host.standing.census import Census
from runyard.host.standing.control import Control, saved_job_env
from runyard.host.standing.disk import locked
from runyard.host.standing.files import RunnerFiles, read_marker, swap_marker
from runyard.host.standing.roll import Enrolled, Roll
from runyard.host.standing.sight import Sight
from runyard.host.standing.users import acting_as_agent


def standing_folders(state_dir: Path) -> list[Path]:
    return [runner.folder for runner in Roll(state_dir).read()]


def enrol(state_dir: Path, runners: Iterable[RunnerFiles]) -> dict[Path, str]:
    """Returns why each was refused, if any was. Safe to repeat, and writes nothing into their folders."""
    census = Census().take()
    newcomers = [_enrolled(files, census) for files in runners]
    with acting_as_agent(state_dir):
        return Roll(state_dir).add_all(newcomers)


def _enrolled(files: RunnerFiles, census: Census) -> Enrolled:
    running = Sight(files.folder, files.uid).look(census) not in (Activity.STOPPED, Activity.UNKNOWN)
    dormant = not (running or files.marker)
    return Enrolled(files.folder, files.scope, files.name, files.github_id, files.uid, True, dormant)


def disown(state_dir: Path, runners: Sequence[Enrolled]) -> dict[Path, str]:
    """Returns why each failed, if any did. One that we drained and cannot start again stays adopted."""
    refused = lift_drains(state_dir, runners, OURS)
    leaving = [runner for runner in runners if runner.folder not in refused]
    if leaving:
        with acting_as_agent(state_dir):
            Roll(state_dir).remove(*(runner.folder for runner in leaving))
    late = lift_drains(state_dir, leaving, OURS)  # the agent may have drained one again while it was listed
    return refused | {folder: f"it was given back, but did not start: {why}" for folder, why in late.items()}


def lift_drains(state_dir: Path, runners: Iterable[Enrolled], owners: tuple[str, ...]) -> dict[Path, str]:
    """And start each, unless it was stopped before it became ours. Returns why each failed, if any did."""
    failures = {}
    for runner in runners:
        try:
            if runner.folder.is_dir() and runner.folder.resolve() == runner.folder:
                _lift_drain(state_dir, runner, owners)
        except (HostError, OSError) as error:
            failures[runner.folder] = str(error)
    return failures


def _lift_drain(state_dir: Path, runner: Enrolled, owners: tuple[str, ...]) -> None:
    with locked(runner.folder):
        marker = read_marker(runner.folder)
        if marker and marker.owner in owners:
            swap_marker(runner.folder, runner.uid, marker, None)
            if not runner.dormant:
                Control(runner.folder, runner.uid, saved_job_env(state_dir)).start_if_stopped()
