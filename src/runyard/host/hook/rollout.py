"""`runyard hooks install`, for many runners. It needs no daemon, and one bad folder stops no other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runyard.config.settings import Settings
from runyard.host.account import job_account
from runyard.host.errors import HostError
from runyard.host.hook.site import HookSite
from runyard.host.hook.wiring import Change
from runyard.host.standing.records import standing_folders
from runyard.host.standing.restart import restart_if_idle
from runyard.host.standing.users import acting_as_agent


@dataclass(frozen=True, slots=True)
class Request:
    apply: bool
    restart: bool
    remove: bool
    replace: bool


@dataclass(frozen=True, slots=True)
class Outcome:
    change: Change
    restart: str = ""
    error: str = ""


def roll_out(settings: Settings, named: Sequence[Path], request: Request) -> list[Outcome]:
    site = HookSite(settings.state_dir, job_account(settings.host.run_as))
    folders = named or [*standing_folders(settings.state_dir), *(site.folders() if request.remove else ())]
    if not folders:
        raise HostError("no runner is adopted: name the runners' folders, or run `runyard adopt` first")
    if request.apply and not request.remove:
        with acting_as_agent(settings.state_dir):
            site.publish(settings.host, settings.file)
    unique = dict.fromkeys(each.resolve() for each in named or sorted(folders))
    return [_one(site, settings.state_dir, folder, request) for folder in unique]


def _one(site: HookSite, state_dir: Path, folder: Path, request: Request) -> Outcome:
    change = Change(folder, ())
    try:
        with acting_as_agent(state_dir):
            if request.remove:
                change = (site.remove if request.apply else site.plan_remove)(folder)
            else:
                change = (site.install if request.apply else site.plan_install)(folder, request.replace)
        if not request.restart:
            return Outcome(change)
        return Outcome(change, restart_if_idle(folder) if request.apply else "if it is idle")
    except (HostError, OSError) as error:
        return Outcome(change, error=str(error))
