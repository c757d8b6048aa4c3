"""The controller, its store and this machine's agent, in one process."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import structlog

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.app.failover.outlook import Outlook
from runyard.app.failover.own_hosts import OwnHosts
from runyard.app.failover.peers import SHARED_LEASE_S, Peers, api_token
from runyard.app.failover.relay import Relay
from runyard.app.hosts import Hosts
from runyard.app.machine import Machine
from runyard.app.naming import some
from runyard.app.sockets import allow_many_connections, listen_on, local_url
from runyard.app.stores.copies import open_store
from runyard.app.tasks import in_background
from runyard.app.watch.rounds import watchers
from runyard.app.webhooks import Webhooks
from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.controller.archive import Archive
from runyard.controller.loop import LEASE_S, Controller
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
from runyard.insight.jobs import JobView
from runyard.insight.log import announce
from runyard.insight.state import MOST_WAITING_LISTED, State
from runyard.insight.wording import explain_problem
from runyard.store.database import Database, StoreError
from runyard.store.deliveries import Deliveries
from runyard.store.history import History
from runyard.store.journal import SqlJournal
from runyard.store.questions import Questions

if TYPE_CHECKING:
    from runyard.app.pools.tie import Pools

log = structlog.get_logger()

WIND_DOWN_S = 20.0
CHECK_CONTROLLER_EVERY_S = 1.0
LONE_HOLDER = "local"  # so a restart leads at once; the lock on the state folder keeps out any other


@dataclass(slots=True)
class Daemon:
    """It may lead or follow. Only `state` and `controller.fleet` are for a leader alone."""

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
    outlook: Outlook
    webhooks: Webhooks
    peers: Peers | None  # None on SQLite

    def state(self, listed: int = MOST_WAITING_LISTED) -> State:
        return self.outlook.state(listed)

    async def look(self, listed: int = MOST_WAITING_LISTED) -> State:
        state = await self.outlook.look(listed)
        return replace(state, controllers=self.peers.views()) if self.peers else state

    async def live_jobs(self, text: str) -> tuple[list[JobView], int]:
        return await self.outlook.live_jobs(text)

    async def command(self, command: Command) -> Reply:
        return await self.outlook.command(command)

    async def catch_up(self) -> None:
        await self.outlook.catch_up()

    def health(self) -> dict[str, str]:
        """The status is "ok" on any controller that can store a webhook."""
        is_sound = not self.controller.store_problem and (not self.peers or self.peers.is_in_touch)
        role = {"role": "leader" if self.controller.is_working else "follower"} if self.peers else {}
        return {"status": "ok" if is_sound else Reason.STORE_UNWRITABLE} | role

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
        own = self.controller.fleet.hosts.get(self.settings.host.spec.name) if self.machine else None
        if self.peers and self.peers.others() and not (own and own.jobless):
            return  # the next leader has a use for them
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
    stack.enter_context(state_dir.claim(folder, settings.host.run_as))
    allow_many_connections()
    credential = find_credential(settings.github)
    secret = read_secret(secret_file) if secret_file else None
    github = await stack.enter_async_context(GitHub(settings.github.url, credential))
    await _check_github(github, settings)

    database = stack.enter_context(closing(open_store(settings)))
    shared = database.backend.is_shared
    writer = stack.enter_context(ThreadPoolExecutor(1, "store"))
    # Where writes can run side by side, the lease never waits for history.
    clerk = stack.enter_context(ThreadPoolExecutor(1, "history")) if shared else writer
    history = History(database)
    archive = Archive(history, clerk, settings.keep_history_days)
    journal = SqlJournal(database)
    pools = await _open_pools(settings, journal, stack) if settings.aws.pools else None

    def tell(entry: Entry) -> None:
        announce(entry)
        if pools:
            pools.aftermath.note(entry)

    listener = stack.enter_context(listen_on(settings.listen, "listen"))
    among = Peers(settings, database, listener.getsockname()[1]) if shared else None
    holder, lease_s = (among.own.holder, SHARED_LEASE_S) if among else (LONE_HOLDER, LEASE_S)
    controller = Controller(settings.policy, journal, holder, writer, github, archive, tell, pools, lease_s)
    relay = Relay(controller, Questions(database))
    own_hosts = OwnHosts(controller, relay)
    daemon = Daemon(
        settings,
        controller,
        stack.enter_context(closing(Hosts(settings, controller, database, clerk, relay, own_hosts.links))),
        _own_machine(settings, controller, own_hosts) if settings.host.in_process else None,
        archive,
        database,
        history,
        credential.source,
        secret,
        api_token(folder, database),
        listener,
        local_url(listener),
        pools,
        Outlook(controller, archive, relay),
        Webhooks(secret, controller, Deliveries(database)),
        among,
    )
    await _set_going(daemon, relay, own_hosts, stack)
    stack.enter_context(state_dir.published(folder / state_files.ADDRESS, daemon.url))
    return daemon


async def _set_going(daemon: Daemon, relay: Relay, own_hosts: OwnHosts, stack: AsyncExitStack) -> None:
    controller, hosts, machine = daemon.controller, daemon.hosts, daemon.machine
    stack.push_async_callback(daemon.archive.flush)
    if daemon.peers:
        daemon.peers.arrive(hosts.addresses)
        stack.callback(daemon.peers.leave)
        stack.push_async_callback(controller.resign)
    work = [controller.run(), hosts.run(), _fall_silent_unless_working(controller, hosts, machine)]
    work += [machine.run(), own_hosts.work_for_leader(machine.agent)] if machine else []
    work += [daemon.peers.run(hosts.tell_agents)] if daemon.peers else []
    work += [
        daemon.archive.write(),
        daemon.webhooks.store(),
        _do_duties_while_leading(daemon, relay, own_hosts),
    ]
    await stack.enter_async_context(in_background(*work))
    await controller.until(lambda _: controller.leading.is_set() or controller.following.is_set())


async def _do_duties_while_leading(daemon: Daemon, relay: Relay, own_hosts: OwnHosts) -> None:
    controller, shared = daemon.controller, daemon.peers is not None
    while True:
        await controller.leading.wait()
        if shared:
            log.info("leading", epoch=controller.fleet.epoch)
        duties: list[Coroutine[Any, Any, None]] = [daemon.hosts.keep_roll(), daemon.webhooks.take_up(shared)]
        duties += [daemon.archive.prune(), _recall(controller, daemon.history), *watchers(daemon)]
        duties += [daemon.pools.run(controller)] if daemon.pools else []
        duties += [relay.serve(), own_hosts.drop_silent()] if shared else []
        async with in_background(*duties):
            await controller.following.wait()


async def _open_pools(settings: Settings, journal: SqlJournal, stack: AsyncExitStack) -> "Pools":
    from runyard.app.pools.tie import Pools  # with boto3, which is an extra and is large

    pools = Pools(settings.aws, journal.fleet_id())
    stack.callback(pools.aftermath.give_up)
    await pools.check()
    return pools


async def _recall(controller: Controller, history: History) -> None:
    with suppress(StoreError):  # it only sharpens guesses
        controller.recall(Recalled(await asyncio.to_thread(history.usual_durations)))


def _own_machine(settings: Settings, controller: Controller, own_hosts: OwnHosts) -> Machine:
    machine = Machine(settings, own_hosts.report)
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
            controller.observe()  # after a sleep, its own timer would renew the lease late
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
            "\n".join(f"{some(names)}: {explain_problem(problem)}" for problem, names in subjects.items())
        )
