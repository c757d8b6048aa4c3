"""The controller, its store and this machine's agent, in one process."""

import asyncio
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.app.hosts import Hosts
from runyard.app.machine import Machine
from runyard.app.sockets import listen_on, local_url
from runyard.app.tasks import in_background
from runyard.app.watch import watchers
from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.controller.archive import Archive
from runyard.controller.loop import Controller
from runyard.core.commands import Command, Reply
from runyard.core.facts import Recalled
from runyard.core.history import Entry
from runyard.core.journal import Unwritable
from runyard.core.reasons import Problem, Reason
from runyard.github.client import GitHub
from runyard.github.credentials import find_credential
from runyard.github.errors import GitHubError
from runyard.github.preflight import preflight
from runyard.github.webhooks import read_secret
from runyard.host.errors import HostError
from runyard.insight.jobs import JobView, asked_about
from runyard.insight.log import announce
from runyard.insight.state import MOST_WAITING_LISTED, State, fleet_state
from runyard.insight.wording import explain_problem
from runyard.store.database import Database, StoreError
from runyard.store.history import History
from runyard.store.journal import SqlJournal
from runyard.store.members import Members

if TYPE_CHECKING:
    from runyard.app.pools import Pools

log = structlog.get_logger()

WIND_DOWN_S = 20.0
CHECK_CONTROLLER_EVERY_S = 1.0
SUBJECTS_NAMED = 5
HOLDER = "local"  # the lock on the state folder already keeps out a second controller


@dataclass(slots=True)
class Daemon:
    settings: Settings  # those in force
    controller: Controller
    hosts: Hosts
    machine: Machine | None
    archive: Archive
    database: Database
    history: History
    credential_source: str
    webhook_secret: bytes | None
    api_token: str
    listener: socket.socket
    url: str
    pools: "Pools | None"

    def state(self, listed: int = MOST_WAITING_LISTED) -> State:
        controller = self.controller
        return fleet_state(controller.fleet, controller.clock.now(), controller.store_problem, listed)

    async def look(self, listed: int = MOST_WAITING_LISTED) -> State:
        return self.state(listed)

    async def live_jobs(self, text: str) -> tuple[list[JobView], int]:
        return asked_about(self.controller.fleet, text, MOST_WAITING_LISTED)

    async def command(self, command: Command) -> Reply:
        return await self.controller.command(command)

    async def catch_up(self) -> None:
        await self.archive.flush()

    def apply(self, settings: Settings) -> None:
        if self.machine:
            self.machine.apply(settings.host)
        if self.pools:
            self.pools.apply(settings.aws)
        if settings.policy != self.settings.policy:
            self.controller.apply(settings.policy)
        self.settings = self.hosts.settings = settings

    async def wind_down(self) -> None:
        """Remove idle runners. Running jobs go on, and the next start takes them back."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WIND_DOWN_S):
                await self.controller.wind_down()


@asynccontextmanager
async def run_daemon(settings: Settings) -> AsyncIterator[Daemon]:
    """Raises `CannotStart`. Leaving it ends no runner."""
    async with AsyncExitStack() as stack:
        try:
            daemon = await _start(settings, stack)
        except (GitHubError, HostError, StoreError, Unwritable) as error:
            raise CannotStart(str(error)) from error
        yield daemon


async def _start(settings: Settings, stack: AsyncExitStack) -> Daemon:
    if settings.aws.serverless:
        raise CannotStart(
            'With aws.controller = "lambda" the stack is the controller, and nothing need run here: '
            'see `runyard status`. To drive the pools from this machine, set it to "local" and deploy again.'
        )
    folder, secret_file = settings.state_dir, settings.github.webhook_secret_file
    stack.enter_context(state_dir.claim(folder))
    credential = find_credential(settings.github)
    secret = read_secret(secret_file) if secret_file else None
    github = await stack.enter_async_context(GitHub(settings.github.url, credential))
    await _check_github(github, settings)

    database = stack.enter_context(closing(Database.open(folder)))
    writer = stack.enter_context(ThreadPoolExecutor(1, "store"))
    history = History(database)
    archive = Archive(history, writer, settings.keep_history_days)
    journal = SqlJournal(database)
    pools = await _open_pools(settings, journal, stack) if settings.aws.pools else None

    def tell(entry: Entry) -> None:
        announce(entry)
        if pools:
            pools.aftermath.note(entry)

    controller = Controller(settings.policy, journal, HOLDER, writer, github, archive, tell, pools)
    machine = _own_machine(settings, controller) if settings.host.in_process else None
    hosts = stack.enter_context(closing(Hosts(settings, controller, Members(database), writer)))
    listener = stack.enter_context(listen_on(settings.listen, "listen"))
    token, url = state_dir.api_token(folder), local_url(listener)

    stack.push_async_callback(archive.flush)
    work = [controller.run(), hosts.run(), _fall_silent_unless_working(controller, hosts, machine)]
    work += [machine.run()] if machine else []
    work += [pools.run(controller)] if pools else []
    work += [archive.write(), archive.prune(), _recall(controller, history)]
    await stack.enter_async_context(in_background(*work))
    await controller.leading.wait()
    stack.enter_context(state_dir.published(folder / state_files.ADDRESS, url))
    daemon = Daemon(
        settings,
        controller,
        hosts,
        machine,
        archive,
        database,
        history,
        credential.source,
        secret,
        token,
        listener,
        url,
        pools,
    )
    await stack.enter_async_context(in_background(*watchers(daemon)))
    return daemon


async def _open_pools(settings: Settings, journal: SqlJournal, stack: AsyncExitStack) -> "Pools":
    from runyard.app.pools import Pools  # with boto3, which is an extra and is large

    # Only for the fleet's id, so that a refusal comes before any runner is started.
    saved = journal.lead(HOLDER, time.time(), time.time())
    assert saved is not None
    pools = Pools(settings.aws, saved.fleet_id)
    stack.callback(pools.aftermath.give_up)
    await pools.check()
    return pools


async def _recall(controller: Controller, history: History) -> None:
    with suppress(StoreError):  # it only sharpens guesses
        controller.recall(Recalled(await asyncio.to_thread(history.usual_durations)))


def _own_machine(settings: Settings, controller: Controller) -> Machine:
    machine = Machine(settings, controller.report)
    controller.connect(settings.host.spec.name, machine.agent.want)
    machine.agent.hear(True)
    return machine


async def _fall_silent_unless_working(controller: Controller, hosts: Hosts, machine: Machine | None) -> None:
    """Else a controller that lives and can do nothing would keep its drains from lapsing."""
    was_working = True
    while True:
        await asyncio.sleep(CHECK_CONTROLLER_EVERY_S)
        working = controller.is_working
        if machine and working != was_working:
            machine.agent.hear(working)
        if not working:
            hosts.hang_up()
        was_working = working


async def _check_github(github: GitHub, settings: Settings) -> None:
    subjects: defaultdict[Problem, list[str]] = defaultdict(list)
    for subject, problem in await preflight(github, settings.policy):
        # A bad minute at GitHub is no fault of the settings, and the controller will say if it lasts.
        if problem.reason is not Reason.GITHUB_ERROR:
            subjects[problem].append(subject)
    if subjects:
        raise CannotStart(
            "\n".join(f"{_some(names)}: {explain_problem(problem)}" for problem, names in subjects.items())
        )


def _some(names: list[str]) -> str:
    others = len(names) - SUBJECTS_NAMED
    return ", ".join(names[:SUBJECTS_NAMED]) + (f" and {others} more" if others > 0 else "")
