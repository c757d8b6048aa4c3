"""This machine, as a host."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from runyard.app.doctor.findings import Finding, Level, explained, together
from runyard.app.doctor.visit import Visit
from runyard.app.stores.url import has_password
from runyard.app.upkeep.cleanup import nearest_existing, vitals_at
from runyard.config import state_files
from runyard.core.hosts import gate, is_near_floor
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.github.credentials import CredentialError
from runyard.github.webhooks import read_secret
from runyard.host.account import account_of, job_account
from runyard.host.errors import HostError
from runyard.host.hook.envfile import EnvFile
from runyard.host.hook.site import HookSite
from runyard.host.hook.stubs import STAGES
from runyard.host.programs import checked_runner_dir, is_runner, missing_libraries, version_of
from runyard.host.standing.census import Census
from runyard.host.standing.files import work_folder
from runyard.host.standing.roll import Enrolled
from runyard.host.standing.sight import Sight
from runyard.insight.wording import explain

_INSTALL_HOOKS = "Run `runyard hooks install --apply --restart`"


def from_error(code: str, error: HostError) -> Finding:
    """Its message is a cause, a colon and a fix."""
    says, _, fix = str(error).partition(": ")
    return Finding(Level.FAULT, code, says, fix or "Correct that, and run this again")


def secrets(visit: Visit) -> Iterator[Finding]:
    github, folder = visit.settings.github, visit.settings.state_dir
    files = [
        github.token_file,
        github.webhook_secret_file,
        github.app.private_key_file if github.app else None,
    ]
    files += [folder / state_files.TOKEN, folder / state_files.IDENTITY, folder / state_files.AGENT_KEY]
    files += [visit.settings.file] if has_password(visit.settings.store_url or "") else []
    for file in filter(None, files):
        if os.path.isfile(file) and all(_is_open(each) for each in (file, *file.resolve().parents)):
            fix = f"Run `chmod 600 {quote(str(file))}`"
            yield Finding(Level.WARNING, "secret-exposed", f"Every user can read {file}", fix)
    if github.webhook_secret_file and not visit.state:
        try:
            read_secret(github.webhook_secret_file)
        except CredentialError as error:
            yield Finding(
                Level.FAULT, "bad-webhook-secret", "The webhook's secret cannot be used", str(error)
            )


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH))


def runner_versions(visit: Visit) -> dict[str, str]:
    """By host or by standing runner."""
    standing = {each.name: version_of(each.folder) for each in visit.grounds.standing()}
    host = visit.here.host
    return standing | ({host.spec.name: version_of(_program(visit))} if host.needs_program else {})


def _program(visit: Visit) -> Path:
    return visit.here.host.runner_dir or visit.grounds.paths.installs / "current"


def runner(visit: Visit) -> Iterator[Finding]:
    host, jobs, program = visit.here.host, visit.grounds.jobs, _program(visit)
    if jobs.uid == 0:
        job_account(host.run_as)
    if host.runner_dir:
        checked_runner_dir(host.runner_dir, account_of(jobs.uid))
    if not host.needs_program:
        yield Finding(Level.OK, "runner-in-image", "Single-use runners use their image's own")
    elif not is_runner(program):
        yield Finding(Level.OK, "runner-to-come", "GitHub's runner is downloaded when runyard first starts")
    elif not host.launcher and (missing := missing_libraries(program, jobs.env)):
        yield explained(Level.FAULT, host.spec.name, explain(Reason.MISSING_LIBRARIES, ", ".join(missing)))
    else:
        yield Finding(Level.OK, "runner", f"Version {version_of(program) or 'unknown'}, in {program}")


def disk(visit: Visit) -> Iterator[Finding]:
    if visit.here.host.kubernetes:  # its jobs use the nodes' disks
        return
    grounds = visit.grounds
    yield _room(visit, grounds.paths.base)
    devices = {_device(grounds.paths.base)}
    for each in grounds.standing():
        try:
            work = work_folder(each.folder)
        except HostError:
            continue  # the check of the services says why
        if _device(work) not in devices:
            devices.add(_device(work))
            yield _room(visit, work)


def _device(path: Path) -> int:
    return nearest_existing(path).stat().st_dev


def _room(visit: Visit, folder: Path) -> Finding:
    spec, vitals = visit.here.host.spec, vitals_at(folder)
    if vitals.usable_disk_gb is None:
        return Finding(Level.UNKNOWN, "disk-unknown", f"{folder} gives no free space", "Check its mount")
    says = f"{vitals.usable_disk_gb:.1f} GB is usable at {folder}"
    fix = "Run `runyard cleanup`, or lower the floor (host.min_free_disk_gb, host.min_plain_free_gb)"
    if (problem := gate(spec, vitals)) and problem.reason is Reason.DISK_LOW:
        return Finding(Level.FAULT, Reason.DISK_LOW.value, f"{says}, and {problem.detail}", fix)
    if is_near_floor(spec, vitals):
        return Finding(Level.WARNING, "disk-near-floor", f"{says}, which is near the floor", fix)
    return Finding(Level.OK, "disk", says)


def hooks(visit: Visit) -> Iterator[Finding]:
    grounds = visit.grounds
    yield from _missing_scripts("host.env", [grounds.jobs.env.get(name) for name in STAGES.values()])
    site = HookSite(visit.here.state_dir, account_of(grounds.jobs.uid))
    if not grounds.standing():
        yield Finding(
            Level.OK, "no-standing-runners", "No standing runner is adopted, so none needs the hook"
        )
    census, found = Census().take(), []
    for each in grounds.standing():
        try:
            scripts = [*map(EnvFile(each.folder).get, STAGES.values())]
            broken = [*_missing_scripts(".env", scripts)]
            found += [(each.name, finding) for finding in broken or [_hook(visit, site, each, census)]]
        except HostError as error:
            yield from_error("env-unreadable", error)
    yield from together(found)


def _missing_scripts(where: str, scripts: list[str | None]) -> Iterator[Finding]:
    for script in filter(None, scripts):
        try:
            os.stat(script)
        except FileNotFoundError:
            says = f"{where} names the hook {script}, which is missing, so every job fails"
            yield Finding(Level.FAULT, "hook-broken", says, "Restore that file, or take the line out")


def _hook(visit: Visit, site: HookSite, runner: Enrolled, census: Census) -> Finding:
    mode = visit.here.host.admission.mode
    if not site.is_installed(runner.folder):
        if mode is Mode.OFF:
            return Finding(Level.OK, "admission-off", "no hook, and none is needed while admission is off")
        return Finding(Level.WARNING, "hook-missing", "no hook, so jobs are never held", _INSTALL_HOOKS)
    sight = Sight(runner.folder, runner.uid)
    sight.look(census)
    changed_at = (runner.folder / ".env").lstat().st_mtime
    if (diary := sight.diary) and not diary.counted and diary.listener.started_at < changed_at:
        says = "not restarted since the hook was installed"
        return Finding(Level.WARNING, "hook-not-loaded", says, _INSTALL_HOOKS)
    return Finding(Level.OK, "hook", f"the hook is installed, in the mode {mode}")
