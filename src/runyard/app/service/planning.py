"""Everything is checked while a plan is made, and nothing changes until its steps run. Raises `HostError`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from runyard.app.adoption.receipt import receipt_file
from runyard.app.service import checks, configs, handover, joining, steps
from runyard.app.service.origin import Origin, caller, find_origin, login_environment
from runyard.app.service.places import places
from runyard.app.service.platforms import Platform, this_platform
from runyard.app.service.probe import Reading
from runyard.app.service.steps import Caution, Plan, Step, account_named
from runyard.app.service.units import Role, Service, environment_text
from runyard.config import state_files
from runyard.config.editing import Draft
from runyard.config.load import load_settings
from runyard.host.account import Account, find_account
from runyard.host.errors import HostError
from runyard.host.writers import first_writable
from runyard.store.database import FILE_NAME as STORE
from runyard.wire.invitation import Invitation

_STRANGER = Account("a new system user", 2**31 - 3, 2**31 - 3, "/", "/bin/sh")


def plan_install(config: Path | None, repos: Sequence[str], invitation: Invitation | None) -> Plan:
    platform = _platform()
    checks.check_runnable(caller())
    origin = find_origin(config, repos, joining=invitation is not None)
    _check_role(origin, repos, invitation)
    job_user = _job_user(origin, platform)
    _check_code(origin, platform, job_user)
    return _Installation(platform, origin, job_user, _environment(origin), invitation).plan()


def plan_uninstall() -> Plan:
    platform, files, plan = _platform(), places(), Plan()
    if not files.agent_config.exists():
        plan.afterwards.append("runyard is not installed as a service here.")
        return plan
    agent = load_settings(files.agent_config)
    services = [_service(Role.AGENT, agent.host.run_as or "root", agent.state_dir)]
    if files.controller_config.exists():
        # First, so that it can still have the agent remove idle runners.
        state_dir = load_settings(files.controller_config).state_dir
        services.insert(0, _service(Role.CONTROLLER, platform.controller_user, state_dir))
    for service in services:
        if platform.file_of(service).exists():
            plan.steps += platform.remove(service)
    plan.afterwards = [
        f"Running jobs go on. Nothing else was removed: the settings are in {files.folder}.",
        *(f"The {each.role}'s data is in {each.state_dir}, and belongs to {each.user}." for each in services),
        "`sudo runyard service install` carries on from there.",
    ]
    if commands := _way_back():
        plan.afterwards.append("To go back to a plain `runyard up` or `agent`, take your files back:")
        plan.afterwards += [f"  {command}" for command in commands]
    return plan


def _way_back() -> list[str]:
    file = places().way_back
    return file.read_text().splitlines() if file.exists() else []


def _note_way_back(todo: list[Step]) -> Iterator[Step]:
    if new := [step.way_back for step in todo if step.way_back]:
        text = "".join(f"{command}\n" for command in dict.fromkeys([*_way_back(), *new]))
        yield steps.write(places().way_back, text, "root", 0o644, shown=text)


def _platform() -> Platform:
    if os.geteuid() != 0:
        raise HostError("services are installed and removed by root: run this with sudo")
    return this_platform()


def _service(role: Role, user: str, state_dir: Path) -> Service:
    files = places()
    verb, config = (
        ("up", files.controller_config) if role is Role.CONTROLLER else ("agent", files.agent_config)
    )
    return Service(role, user, (*joining.RUNYARD, verb, "--config", str(config)), state_dir)


def _check_role(origin: Origin, repos: Sequence[str], invitation: Invitation | None) -> None:
    controller, state_dir = origin.controller, origin.agent.state_dir
    if controller and origin.installed and controller.state_dir == state_dir:
        raise HostError("the controller and the agent have the same state_dir: give each its own")
    if invitation and (controller or (state_dir / STORE).exists()):
        raise HostError("this machine has a controller, which its agent joins by itself: leave out --join")
    if not controller:
        if repos:
            raise HostError("this machine is an agent: name repositories on the controller, without --repo")
        if not (invitation or (state_dir / state_files.INVITATION).exists()):
            raise HostError("this agent has not joined: give --join what `runyard host invite NAME` prints")
    elif not controller.served:
        raise HostError(
            "no repository to serve: give the --repo or --config that `runyard up` had, or --join on an agent"
        )
    elif not (origin.installed or controller.in_process):
        raise HostError(
            "the services include an agent: remove host.in_process, and for no jobs set slots = 0"
        )


def _job_user(origin: Origin, platform: Platform) -> Account:
    user = account_named(origin.agent.run_as or caller().name)
    if user.uid == 0 or user.name == platform.controller_user:
        raise HostError(
            f"jobs would run as {user.name}, who can read any credential: set host.run_as to another user"
        )
    return user


def _check_code(origin: Origin, platform: Platform, job_user: Account) -> None:
    rivals = {job_user: "the controller" if origin.controller else "root"}
    if origin.controller:
        rivals[find_account(platform.controller_user) or _STRANGER] = "the agent"
    for user in rivals:
        if user != caller():  # who has been checked
            checks.check_runnable(user)
    checks.check_unwritable(rivals)
    trusted = (Path(text) for name, text in _environment(origin).items() if name.startswith("SSL_CERT_"))
    if origin.controller and (path := first_writable(job_user, trusted)):
        raise HostError(
            f"jobs could change whom the controller trusts, through {path}: move the certificates"
        )


def _environment(origin: Origin) -> dict[str, str]:
    if origin.installed:
        kept = dotenv_values(places().environment, interpolate=False)
        return {name: text for name, text in kept.items() if text is not None}
    return origin.agent.environment


@dataclass(slots=True)
class _Installation:
    platform: Platform
    origin: Origin
    job_user: Account
    environment: Mapping[str, str]
    invitation: Invitation | None
    cautions: list[Caution] = field(default_factory=list)

    def plan(self) -> Plan:
        origin, files, reading = self.origin, places(), self.origin.controller
        agent = _service(Role.AGENT, self.job_user.name, self._agent_state())
        main_config = files.controller_config if reading else files.agent_config
        todo = [steps.folder(files.folder, "root", 0o755)]
        if reading:
            state_dir = reading.state_dir if origin.installed else files.controller_state
            controller = _service(Role.CONTROLLER, self.platform.controller_user, state_dir)
            todo += self._prepare_controller(controller, reading)
        if origin.process:
            todo.append(handover.stop_foreground(origin.process))
        if reading:
            todo += self._configure_controller(controller, reading)
        todo += self._configure_agent(agent)
        clearing = list(self._clear_origin(main_config))
        todo += [*_note_way_back(clearing), *clearing]
        if reading:
            todo += self._start_controller(controller, agent, reading)
        if self.invitation:
            todo.append(joining.join(agent, self.invitation))
        todo += self._start_agent(agent)
        if reading:
            self.cautions += checks.ways_to_root(self.job_user)
        self.cautions += checks.units_out_of_reach(self.job_user, agent.state_dir)
        self.cautions += checks.missing_command()
        return Plan(todo, self.cautions, list(self._afterwards(agent)))

    def _agent_state(self) -> Path:
        old = self.origin.agent.state_dir
        in_use = any((old / name).exists() for name in ("host", state_files.INVITATION))
        return old if in_use or self.origin.installed else places().agent_state

    def _prepare_controller(self, controller: Service, reading: Reading) -> Iterator[Step]:
        user = controller.user
        if not find_account(user):
            yield from self.platform.create_user(controller.state_dir)
        yield steps.folder(places().controller_config.parent, user, 0o755)
        yield steps.folder(controller.state_dir, user, 0o700)
        for secret in reading.secrets:
            if (file := configs.secret_file(controller.state_dir, secret)) != secret.file:
                do = steps.write(file, f"{secret.text}\n", user, 0o600).do
                yield Step(f"store {secret.source} in {file}, which {user} alone can read", do)
                if not secret.file:
                    self.cautions.append(self._stored_caution(secret.source, file))

    def _stored_caution(self, source: str, file: Path) -> Caution:
        says = f"A service cannot borrow a login, so {source} is now stored, in {file}."
        if self.origin.user == self.job_user:
            says += (
                f" Jobs run as {self.job_user.name}, and can get it where you did until you run "
                "`gh auth logout`, or take GITHUB_TOKEN out of your shell's files."
            )
        return Caution("credential-stored", says)

    def _configure_controller(self, controller: Service, reading: Reading) -> Iterator[Step]:
        file, draft = places().controller_config, configs.controller_draft(reading, controller.state_dir)
        draft.check()
        yield from handover.copy_store(self.origin.agent.state_dir, controller.state_dir, controller.user)
        yield steps.write(file, draft.text, controller.user, 0o644, shown=draft.text)

    def _configure_agent(self, agent: Service) -> Iterator[Step]:
        reading, files, user = self.origin.agent, places(), self.job_user
        if agent.state_dir.exists():
            yield from handover.give_state(agent.state_dir, user)
        else:
            yield steps.folder(agent.state_dir, user.name, 0o755)
        for folder in filter(None, (agent.state_dir.parent, reading.runner_dir)):
            if folder.exists() and (closed := user.closed_folder(folder, os.X_OK)):
                raise HostError(f"the job user {user.name} cannot enter {closed}: run `chmod a+rx` on it")
        draft = configs.agent_draft(reading, agent.state_dir, user.name, self._job_path())
        draft.check()
        yield steps.write(files.environment, environment_text(self.environment), "root", 0o600)
        shown = Draft(text=draft.text)
        for name in shown.get(("host", "env")).keys() - {"PATH"}:
            shown.set(("host", "env", name), "...")
        yield steps.share(files.agent_config, draft.text, user, shown.text)

    def _job_path(self) -> str:
        path = Draft(text=self.origin.agent.text).get(configs.JOB_PATH)
        if path is None:
            origin, user = self.origin, self.job_user
            login = origin.environment if origin.user == user else login_environment(user)
            path, lost = checks.lasting_path(user, login.get("PATH", ""))
            self.cautions += lost
        self.cautions += checks.missing_tools(path)
        return str(path)

    def _clear_origin(self, config: Path) -> Iterator[Step]:
        origin, reading = self.origin, self.origin.controller
        if not origin.installed and origin.agent.file and receipt_file(origin.agent.file).exists():
            with steps.acting_as(origin.user.name):
                text = receipt_file(origin.agent.file).read_text()
            yield steps.write(
                receipt_file(config), text, self.platform.controller_user if reading else "root", 0o644
            )
        if reading:
            yield from handover.drop_store(origin.agent.state_dir)
            state_dir = reading.state_dir if origin.installed else places().controller_state
            yield from self._move_secrets(reading, state_dir)
        for entrance, user in origin.entrances.items():
            if os.path.isdir(user.home) or entrance.exists():
                yield from handover.point(entrance, user, config)

    def _move_secrets(self, reading: Reading, state_dir: Path) -> Iterator[Step]:
        for secret in reading.secrets:
            if file := handover.exposed_file(secret, self.job_user):
                copy = configs.secret_file(state_dir, secret)
                says = f"Jobs could read {file}, so it moves to {copy}. Other programs lose it too."
                self.cautions.append(Caution("secret-moved", says))
                yield handover.drop_original(file, copy, self.job_user)

    def _start_controller(self, controller: Service, agent: Service, reading: Reading) -> Iterator[Step]:
        config = places().controller_config
        yield from self.platform.start(controller, self.environment)
        yield joining.await_controller(controller, config, self.platform.log_of(controller))
        listen = reading.agents_listen or configs.LINK
        yield joining.join_beside(agent, self.origin.agent.host_name, config, listen)

    def _start_agent(self, agent: Service) -> Iterator[Step]:
        yield from self.platform.start(agent, self.environment)
        if self.platform.can_start(agent):
            must_connect = bool(self.origin.controller or self.invitation)
            yield joining.await_agent(agent, self.platform.log_of(agent), must_connect)
        else:
            says = f"The agent starts when {agent.user} logs in at the screen. Turn on automatic login."
            self.cautions.append(Caution("no-login-session", says))

    def _afterwards(self, agent: Service) -> Iterator[str]:
        files = places()
        if reading := self.origin.controller:
            yield f"Serving {', '.join(reading.served)}. The fleet's settings: {files.controller_config}"
        yield f"Jobs run as {agent.user}. This machine's [host] and [admission]: {files.agent_config}"
        yield "From now on, run commands with sudo, as in `sudo runyard status`. That keeps them from jobs."
