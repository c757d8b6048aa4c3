"""What should be running, and what the controller itself knows to be wrong."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from runyard.app.doctor.findings import Finding, Level, explained, together
from runyard.app.doctor.machine import from_error
from runyard.app.doctor.visit import Visit, runs_jobs
from runyard.app.service.places import places
from runyard.app.service.platforms import is_mac, this_platform
from runyard.app.service.steps import output_of
from runyard.app.service.units import Role, Service
from runyard.config import state_files
from runyard.core.standing import Activity
from runyard.host.account import account_of
from runyard.host.errors import HostError
from runyard.host.standing.census import Census
from runyard.host.standing.disk import check_in_place
from runyard.host.standing.files import read_runner
from runyard.host.standing.roll import Enrolled
from runyard.host.standing.sight import Sight
from runyard.host.standing.supervisors import check_serves
from runyard.insight.state import State

_PUBLISHED = {Role.CONTROLLER: state_files.ADDRESS, Role.AGENT: state_files.AGENT}


def services(visit: Visit) -> Iterator[Finding]:
    if visit.settings.aws.serverless:
        yield Finding(Level.OK, "serverless", "The controller is a Lambda, so nothing need run here")
        return
    if visit.configs.has_controller:
        yield from _daemon(visit, Role.CONTROLLER, visit.settings.state_dir)
    if visit.is_service or not visit.configs.has_controller:
        yield from _daemon(visit, Role.AGENT, visit.here.state_dir)
    if runs_jobs(visit.configs):
        census = Census().take()
        yield from together((each.name, _standing(each, census)) for each in visit.grounds.standing())


def _daemon(visit: Visit, role: Role, state_dir: Path) -> Iterator[Finding]:
    is_installed = visit.configs.host_file == places().agent_config
    service = Service(role, account_of(visit.grounds.jobs.uid).name if is_installed else "", (), state_dir)
    try:
        state_files.read_published(state_dir / _PUBLISHED[role])
    except FileNotFoundError:
        if is_installed:
            fix = f"See why with `{this_platform().log_of(service)}`, then run `sudo runyard service install`"
            yield Finding(Level.FAULT, "service-down", f"The service {service.name} is not running", fix)
        else:
            command = "runyard up" if role is Role.CONTROLLER else "runyard agent"
            yield Finding(Level.OK, "not-running", f"The {role} is not running; `{command}` starts it")
        return
    yield Finding(Level.OK, "running", f"The {role} is running")
    if (
        is_installed
        and not is_mac()
        and output_of("systemctl", "is-enabled", f"{service.name}.service") is None
    ):
        fix = f"Run `sudo systemctl enable {service.name}`"
        yield Finding(Level.WARNING, "service-disabled", f"{service.name} does not start at boot", fix)
    if role is Role.AGENT and os.path.exists(file := state_dir / state_files.AGENT_STATUS):
        status = json.loads(file.read_text())
        if not status["connected"]:
            says = f"The agent cannot reach its controller at {' or '.join(status['controller'])}"
            fix = "Check that the controller is running, and that agents.listen is open to this machine"
            yield Finding(Level.FAULT, "agent-disconnected", says, fix)


def _standing(runner: Enrolled, census: Census) -> Finding:
    try:
        check_in_place(runner.folder)
        files = read_runner(runner.folder)
        check_serves(files.supervisor, files.service, runner.folder)
    except HostError as error:
        if isinstance(error.__cause__, PermissionError):
            raise
        return from_error("runner-broken", error)
    doing = Sight(runner.folder, runner.uid).look(census)
    if doing is Activity.STOPPED and not (files.marker or runner.dormant):
        fix = f"See the logs in {runner.folder}/_diag; `runyard runner resume {runner.name}` starts it"
        return Finding(Level.FAULT, "runner-stopped", "stopped, and not drained", fix)
    if doing is Activity.UNKNOWN:
        return Finding(Level.UNKNOWN, "no-access", "hidden from this user", "Run `sudo runyard doctor`")
    return Finding(Level.OK, "standing", files.marker.state.value if files.marker else doing.value)


def fleet(state: State) -> Iterator[Finding]:
    found = [explained(Level.WARNING, problem.subject, problem.why) for problem in state.problems]
    for host in state.hosts:
        if host.blocked and not host.pool and host.blocked.fix and host.drained_at is None:
            found.append(explained(Level.WARNING, host.name, host.blocked))
        found += [explained(Level.WARNING, each.name, each.problem) for each in host.standing if each.problem]
    yield from found or [Finding(Level.OK, "fleet", "The controller knows of no problem")]
