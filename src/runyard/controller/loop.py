"""One loop: gather facts, take a step, store its intents, then act. No outside call is waited for."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeVar

import structlog

from runyard.controller.archive import Archive
from runyard.controller.clock import Clock
from runyard.controller.lease import Lapsed, Lease
from runyard.controller.ports import Announce, CloudPort, GitHubPort, SendOrders
from runyard.core.calls import Call, Deregister
from runyard.core.cloud import CloudCall, CloudFailed
from runyard.core.commands import Command, Reply
from runyard.core.facts import (
    AdmissionsStored,
    CallFailed,
    Commanded,
    Fact,
    HostEnrolled,
    HostLost,
    HostReported,
    PolicyChanged,
    Recalled,
    ShutdownRequested,
)
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import AdmissionRecord, Entry, Notice, OutcomesRecord
from runyard.core.hosts import Desired, HostReport
from runyard.core.journal import Journal, LeaseLost, Saved, Stage, Unwritable
from runyard.core.policy import Policy
from runyard.core.reasons import Problem, Reason
from runyard.core.step import restore, step

T = TypeVar("T")
log = structlog.get_logger()

LEASE_S = 60.0
RETRY_S = 0.5
STUCK_AFTER_S = 60.0
REPLY_WITHIN_S = 100.0
HOST_LOOK_KEEPS_S = 1.0  # a DELETE rests on the host's having just seen no job
MOST_WAITING_FACTS = 100_000

MAYBE_DONE = Reply(False, ("It is not done yet, and may still be. See `runyard status`.",))
LAPSED = Problem(Reason.STORE_UNWRITABLE, "the lease was not renewed in time")


class _Refused(Exception):
    """Another holds the lease."""


class Controller:
    """`holder` names this controller in the lease. Under the same name, a restart leads again at once."""

    def __init__(
        self,
        policy: Policy,
        journal: Journal,
        holder: str,
        writer: Executor,
        github: GitHubPort,
        archive: Archive,
        announce: Announce,
        cloud: CloudPort | None = None,
        lease_s: float = LEASE_S,
    ) -> None:
        self.clock = Clock()
        # For reading, on the loop's own thread. It means nothing unless `leading` is set.
        self.fleet = restore(Saved("", 0, (), {}), Policy(), self.clock.now())
        self.leading = asyncio.Event()  # as far as it has heard; to act takes `is_working`
        self.following = asyncio.Event()  # neither is set until the store has answered
        self.store_problem: Problem | None = None
        self._policy = policy
        self._journal = journal
        self._holder = holder
        self._writer = writer
        self._github = github
        self.cloud = cloud
        self._archive = archive
        archive.on_stored = self._stored
        self._announce = announce
        self._inbox: list[Fact] = []
        self._wake = asyncio.Event()
        self._stepped = asyncio.Event()
        self._links: dict[str, SendOrders] = {}
        self._instance_orders: dict[str, Desired] = {}  # the first is made before there can be a link
        self._observed = self._recorded = 0  # counts of facts
        self._lasting_facts: dict[str, Fact] = {}  # what a fleet that is rebuilt must be told again
        self._command_ids = count()
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._lease = Lease(lease_s)
        self._stuck_at = 0.0

    @property
    def is_working(self) -> bool:
        """Whether it can prove that it holds the lease, and has finished a step lately."""
        return self._lease.is_held and time.monotonic() < self._stuck_at

    @property
    def overloaded(self) -> bool:
        return len(self._inbox) >= MOST_WAITING_FACTS

    def observe(self, *facts: Fact) -> None:
        self._inbox += facts
        self._observed += len(facts)
        self._wake.set()

    async def recorded(self) -> None:
        """Returns once all that has been observed so far has been through a step, and its intents stored."""
        observed = self._observed
        await self.until(lambda _: self._recorded >= observed)

    def recall(self, fact: Recalled) -> None:
        self._lasting_facts["recalled"] = fact
        self.observe(fact)

    def connect(self, host: str, send: SendOrders) -> None:
        self._links[host] = send
        if (desired := self._instance_orders.get(host)) and self.is_working:
            send(desired)

    def is_linked(self, host: str) -> bool:
        return host in self._links

    def report(self, report: HostReport) -> None:
        key = f"host {report.spec.name}"
        if self.store_problem and (older := self._lasting_facts.get(key)):
            # A disk can stay full for days, and each report says all that there is to say.
            self._inbox = [fact for fact in self._inbox if fact is not older]
        fact = self._lasting_facts[key] = HostReported(report)
        self.observe(fact)

    def disconnect(self, host: str) -> None:
        del self._links[host]
        self._lasting_facts.pop(f"host {host}", None)
        self.observe(HostLost(host))

    def enrol(self, host: str) -> None:
        """So that a host that has joined shows as down, and not as absent, until it reports."""
        fact = self._lasting_facts[f"member {host}"] = HostEnrolled(host)
        self.observe(fact)

    def strike_off(self, host: str) -> None:
        self._lasting_facts.pop(f"member {host}", None)

    def may_command(self, obeyed_epoch: int) -> bool:
        """For the writer's thread. Raises `Unwritable`.

        An agent has obeyed a later epoch than ours if we have been succeeded, or if our store was restored
        from a backup. Only the store can tell which.
        """
        epoch = self.fleet.epoch
        if obeyed_epoch > epoch and self.is_working:
            try:
                self._journal.renew(epoch, time.time() + self._lease.lasts_s)
            except LeaseLost:
                return False
        return self.is_working

    def apply(self, policy: Policy) -> None:
        self._policy = policy
        self.observe(PolicyChanged(policy))

    async def command(self, command: Command) -> Reply:
        """Answered once its effect is in the journal, or its host has done its part."""
        number = next(self._command_ids)
        reply = self._replies[number] = asyncio.Future[Reply]()
        self.observe(Commanded(number, command))
        try:
            async with asyncio.timeout(REPLY_WITHIN_S):
                return await reply
        except TimeoutError:
            return MAYBE_DONE
        finally:
            del self._replies[number]

    async def wind_down(self) -> None:
        """Start nothing more, and return when only runners with a job are left."""
        fact = self._lasting_facts["shutdown"] = ShutdownRequested()
        self.observe(fact)
        await self.until(lambda fleet: self.following.is_set() or _has_wound_down(fleet))

    async def until(self, holds: Callable[[Fleet], bool]) -> None:
        while not holds(self.fleet):
            self._stepped.clear()
            await self._stepped.wait()

    async def run(self) -> None:
        """Until cancelled. A failure costs the state in memory, which the journal and the hosts restore."""
        while True:
            try:
                await self._lead()
            except (LeaseLost, _Refused):
                self._follow()
            except Exception:
                log.exception("the controller failed, and starts again from its journal")
            finally:
                for call in self._calls:
                    call.cancel()
            await asyncio.sleep(RETRY_S)

    async def resign(self) -> None:
        """Once `run` has ended, so that the next leader need not wait for the lease to expire."""
        self._lease.give_up()
        if self.leading.is_set():
            with suppress(LeaseLost, Unwritable):
                await asyncio.wrap_future(self._writer.submit(self._journal.renew, self.fleet.epoch, 0))

    def _follow(self) -> None:
        if self.leading.is_set():
            log.warning("another controller has taken the lease")
        self._lease.give_up()
        self.leading.clear()
        self.following.set()
        self._inbox, self._instance_orders = [], {}
        for waiter in self._replies.values():
            if not waiter.done():
                waiter.set_result(MAYBE_DONE)
        self._stepped.set()

    def _take_lease(self, now: float, until: float) -> Saved:
        if (saved := self._journal.lead(self._holder, now, until)) is None:
            raise _Refused
        return saved

    async def _lead(self) -> None:
        now = self.clock.now
        saved = await self._store(partial(self._lease.extend, self._take_lease))
        fleet = self.fleet = restore(saved, self._policy, now())
        words = [fact for fact in self._inbox if isinstance(fact, Commanded)]
        self._inbox = [*self._lasting_facts.values(), *words]
        if not self.leading.is_set():
            self._stuck_at = time.monotonic() + STUCK_AFTER_S
        self.following.clear()
        self.leading.set()
        self._stepped.set()
        renew = partial(self._lease.extend, lambda _, until: self._journal.renew(fleet.epoch, until))
        while True:
            self._wake.clear()
            facts, self._inbox, observed = self._inbox, [], self._observed
            outcome = step(fleet, facts, now())
            if outcome.changes:
                await self._store(partial(self._journal.write, fleet.epoch, outcome.changes))
            while not self._lease.is_held:
                await self._store(renew)
            self._stuck_at = time.monotonic() + STUCK_AFTER_S
            self._act(outcome, late=now() > fleet.now + HOST_LOOK_KEEPS_S)
            self._recorded = observed
            self._stepped.set()
            if self._lease.renew_in_s <= 0:
                await self._store(renew)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(outcome.wake_at - now(), self._lease.renew_in_s)):
                    await self._wake.wait()

    async def _store(self, write: Callable[[], T]) -> T:
        """With no way to store an intent there may be no action, so this holds the loop until there is."""
        while True:
            try:
                result = await asyncio.wrap_future(self._writer.submit(write))
            except Unwritable as error:
                if self.store_problem is None:
                    self.store_problem = Problem(Reason.STORE_UNWRITABLE, str(error))
                    self._announce(Notice(self.clock.now(), "store", self.store_problem))
                await asyncio.sleep(RETRY_S)
                continue
            if self.store_problem is not None:
                self._announce(Notice(self.clock.now(), "store", self.store_problem, over=True))
                self.store_problem = None
            return result

    def _act(self, outcome: Outcome, late: bool) -> None:
        for host, desired in outcome.orders.items():
            if send := self._links.get(host):
                send(desired)
        if self.fleet.instances or self._instance_orders:
            newest = self._instance_orders | outcome.orders
            self._instance_orders = {host: newest[host] for host in self.fleet.instances if host in newest}
        for call in outcome.calls:
            if late and isinstance(call, Deregister):
                self.observe(CallFailed(call, Problem(Reason.STORE_UNWRITABLE, "the store was too slow")))
                continue
            self._set_off(self._perform(call))
        for cloud_call in outcome.cloud_calls:
            self._set_off(self._perform_in_cloud(cloud_call))
        for number, reply in outcome.replies.items():
            if (waiter := self._replies.get(number)) and not waiter.done():
                waiter.set_result(reply)
        if outcome.history:
            self._archive.add(outcome.history)
            for entry in outcome.history:
                self._announce(entry)

    def _stored(self, entries: Sequence[Entry]) -> None:
        """A host forgets what its hook has left only once we have it safe."""
        for entry in entries:
            if isinstance(entry, AdmissionRecord):
                self.observe(AdmissionsStored(entry.host, frozenset((entry.admission.id,))))
            elif isinstance(entry, OutcomesRecord):
                self.observe(AdmissionsStored(entry.host, frozenset((entry.batch.id,))))

    def _set_off(self, call: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(call)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _perform_in_cloud(self, call: CloudCall) -> None:
        if self.cloud is None:
            problem = Problem(Reason.CLOUD_REFUSED, "runyard was started with no pool; restart it")
            self.observe(CloudFailed(call, problem))
        else:
            try:
                self.observe(await self._lease.guard(self.cloud.perform(call)))
            except Lapsed:
                self.observe(CloudFailed(call, Problem(Reason.CLOUD_ERROR, LAPSED.detail)))

    async def _perform(self, call: Call) -> None:
        try:
            self.observe(*await self._lease.guard(self._github.perform(call)))
        except Lapsed:
            self.observe(CallFailed(call, LAPSED))


def _has_wound_down(fleet: Fleet) -> bool:
    """Whether waiting would take no more runners away. What must be tried again later is in the journal."""
    return fleet.stopping_at is not None and not any(
        runner.retry_at <= fleet.now
        and (not runner.holds_slot or runner.host.up)
        and (runner.took_job_at is None or runner.stage is not Stage.LAUNCHED)
        for runner in fleet.runners.values()
    )
