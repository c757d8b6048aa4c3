"""The ordinary controller, for as long as there is work and the invocation lasts."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import structlog

from runyard.app.pools.post import Post
from runyard.app.serverless import published, rest
from runyard.app.serverless.lookout import Lookout
from runyard.app.serverless.roster import (
    RELIEVED_WITHIN_S,
    SCHEDULE_EVERY_S,
    SWEEP_EVERY_S,
    Ending,
    Roster,
    is_offered_relief,
    write_roster,
)
from runyard.app.tasks import in_background
from runyard.aws.account import AWS_ERRORS, STACK_ERRORS, Account
from runyard.aws.aftermath import Aftermath
from runyard.aws.deployment import Deployment, load_deployment
from runyard.aws.ec2 import Ec2
from runyard.aws.journal import TableJournal
from runyard.aws.letters import Request
from runyard.aws.table import Table
from runyard.config.settings import Settings
from runyard.controller.archive import Archive
from runyard.controller.loop import LEASE_S, Controller
from runyard.controller.ports import GitHubPort
from runyard.core.commands import Reply
from runyard.core.facts import Recalled
from runyard.core.history import Entry
from runyard.core.journal import LeaseLost
from runyard.insight.jobs import live_jobs
from runyard.insight.log import announce
from runyard.insight.state import State, fleet_state
from runyard.threads import aside

log = structlog.get_logger()

POLL_S = 1  # short, since a poll that is out must end before the stint can
LOOK_EVERY_S = 0.1
WATCH_EVERY_S = 2.0
LOOK_FOR_RELIEF_EVERY_S = 0.5
LOOK_FOR_DEPLOY_EVERY_S = 30.0
ASK_FOR_S = 45.0  # with no work in sight; a spent quota must not keep it running
FINISH_LAUNCHES_S = 3.0
STOP_WITHIN_S = 8.0
LAST_LOOK_AT_LEAST_S = 3.0
LATE_S = 3 * SCHEDULE_EVERY_S  # a crash costs a lease and a turn of the schedule

Watcher = Callable[[State], Awaitable[None]]


def digest(deployment: Deployment) -> str:
    return hashlib.sha256(repr(deployment).encode()).hexdigest()


class Stint:
    def __init__(
        self,
        account: Account,
        deployment: Deployment,
        settings: Settings,
        github: GitHubPort,
        holder: str,
        ends_at: float,
    ) -> None:
        self._account, self._table, self._journal = account, Table(account), TableJournal(account)
        self._roster = Roster(holder, ends_at, deployment=digest(deployment))
        self._ends_at, self._began_at = ends_at, time.time()
        self._told_to_stop: Ending | None = None
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._writer = ThreadPoolExecutor(1, "store")
        self._aftermath, self._lookout = Aftermath(account), Lookout(account, settings)
        history = published.TableHistory(self._table, settings.keep_history_days)
        self._archive = Archive(history, self._writer, settings.keep_history_days)
        cloud = Ec2(account, deployment, settings.aws.pools)
        self._controller = Controller(
            settings.policy, self._journal, holder, self._writer, github, self._archive, self._tell, cloud
        )
        self._post = Post(account, deployment.instance_role_id, self._controller, POLL_S, self._take_request)
        self._watching = asyncio.Lock()
        self._stale_after_s = LATE_S
        # Each is given the fleet's state every few seconds, and as the stint ends.
        self._watchers: list[Watcher] = [self._publish, self._lookout.watch]

    async def serve(self) -> Ending:
        with self._writer:
            if self._journal.lead(self._roster.holder, time.time(), time.time() + LEASE_S) is None:
                return Ending.TAKEN
            write_roster(self._table, self._roster)
            self._controller.recall(Recalled(recalled := published.read_durations(self._table)))
            work = (self._controller.run(), self._post.keep_orders(), self._archive.write())
            try:
                async with asyncio.timeout(self._ends_at + STOP_WITHIN_S - time.time()), in_background(*work):
                    ending = await self._work()
            except TimeoutError:
                ending = Ending.OUT_OF_TIME
            finally:
                self._aftermath.give_up()
                self._lookout.give_up()
                for task in self._requests.values():
                    task.cancel()
            await self._archive.flush()
            if ending is not Ending.TAKEN and self._controller.leading.is_set():
                if (durations_s := self._controller.fleet.durations_s) != recalled:
                    published.write_durations(self._table, durations_s)
                await self._sign_off(ending)
            return ending

    async def _work(self) -> Ending:
        controller = self._controller
        await controller.leading.wait()
        await controller.recorded()
        async with in_background(self._keep_watch(), self._await_relief(), self._await_deploy()):
            while (ending := self._ending()) is None:  # the last poll may have brought more work
                async with self._post.reading():
                    while (ending := self._ending()) is None:
                        await asyncio.sleep(LOOK_EVERY_S)
                    if ending is not Ending.RESTED:
                        await self._finish_what_is_begun()
        return ending

    def _ending(self) -> Ending | None:
        if not self._controller.is_working:
            return Ending.TAKEN
        if self._told_to_stop or time.time() >= self._ends_at:
            return self._told_to_stop or Ending.OUT_OF_TIME
        fleet, post = self._controller.fleet, self._post
        asking = rest.is_asking(fleet) and time.time() < self._began_at + ASK_FOR_S
        tidy = post.has_drained_events and post.mailbox.is_empty and self._owes_nothing()
        return Ending.RESTED if tidy and not asking and not rest.has_work(fleet) else None

    def _owes_nothing(self) -> bool:
        has_replied = all(task.done() for task in self._requests.values())
        return has_replied and self._aftermath.is_done and self._lookout.is_done

    async def _finish_what_is_begun(self) -> None:
        give_up_at = time.time() + FINISH_LAUNCHES_S
        while time.time() < give_up_at:
            if self._owes_nothing() and rest.is_between_launches(self._controller.fleet):
                return
            await asyncio.sleep(LOOK_EVERY_S)

    async def _sign_off(self, ending: Ending) -> None:
        fleet = self._controller.fleet
        rest_s = SWEEP_EVERY_S if ending is Ending.RESTED and not rest.has_loose_ends(fleet) else 0
        self._stale_after_s += rest_s
        # Only a rest leaves no instance or successor waiting for this.
        spare_s = self._ends_at - time.time() if ending is Ending.RESTED else 0
        await self._lookout.look_last(await self._watch(), max(spare_s, LAST_LOOK_AT_LEAST_S))
        due_at = time.time() + rest_s - SCHEDULE_EVERY_S / 2  # so that the nearest turn takes it
        write_roster(self._table, replace(self._roster, due_at=due_at, awaits_run=bool(fleet.losses)))
        with suppress(LeaseLost):  # on the writer's thread, after any renewal that is on its way
            await asyncio.wrap_future(self._writer.submit(self._journal.renew, fleet.epoch, 0))

    async def _await_relief(self) -> None:
        while not self._told_to_stop:
            await asyncio.sleep(LOOK_FOR_RELIEF_EVERY_S)
            with suppress(*AWS_ERRORS):
                is_near_end = time.time() >= self._roster.ends_at - RELIEVED_WITHIN_S
                if is_near_end and await aside(is_offered_relief, self._table, self._roster.holder):
                    self._told_to_stop = Ending.RELIEVED

    async def _await_deploy(self) -> None:
        """After a deploy it asks for relief early, since only a new invocation has the new code."""
        while True:
            await asyncio.sleep(LOOK_FOR_DEPLOY_EVERY_S)
            with suppress(*STACK_ERRORS):
                deployment = await aside(load_deployment, self._account)
                if not deployment.serverless:
                    self._told_to_stop = Ending.NOT_OURS
                elif digest(deployment) != self._roster.deployment:
                    self._roster = replace(self._roster, ends_at=0)
                    await aside(write_roster, self._table, self._roster)

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_EVERY_S)
            if rest.has_work(self._controller.fleet):
                await asyncio.shield(self._watch())  # else its write could land after the last one

    async def _watch(self) -> State:
        controller = self._controller
        async with self._watching:
            state = fleet_state(controller.fleet, controller.clock.now(), controller.store_problem)
            for watcher in self._watchers:
                try:
                    await watcher(state)
                except Exception:  # the fleet matters more than word of it
                    log.exception("a watcher failed")
        return state

    async def _publish(self, state: State) -> None:
        fleet = self._controller.fleet
        oldest = sorted(fleet.jobs.values(), key=lambda each: (each.job.queued_at, each.job.id))
        jobs = live_jobs(fleet, oldest[: published.MOST_JOBS])
        snapshot = published.Snapshot(state, jobs, state.now + self._stale_after_s)
        await aside(published.write_snapshot, self._table, snapshot)

    def _tell(self, entry: Entry) -> None:
        announce(entry)
        self._aftermath.note(entry)
        self._lookout.note(entry)

    def _take_request(self, request: Request) -> None:
        if request.id not in self._requests and time.time() < request.expires_at:
            self._requests[request.id] = asyncio.create_task(self._obey(request))

    async def _obey(self, request: Request) -> None:
        try:
            command = published.command_in(request)
        except (KeyError, ValueError):
            reply = Reply(False, ("The stack has another version of runyard. Run `runyard aws deploy`.",))
        else:
            reply = await self._controller.command(command)
            await self._watch()  # so that a `status` that follows shows it
        with suppress(*AWS_ERRORS):
            await aside(published.write_reply, self._table, request, reply)
