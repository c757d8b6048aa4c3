import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from runyard.app.tasks import in_background
from runyard.controller import loop
from runyard.controller.archive import Archive
from runyard.core.calls import Register
from runyard.core.facts import JobEvent, Registered
from runyard.core.history import Notice
from runyard.core.hosts import HostReport, HostSpec
from runyard.core.jobs import Job, JobStatus
from runyard.core.journal import MemoryJournal, Stage, Unwritable
from runyard.core.policy import Policy
from runyard.core.reasons import Reason
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

LABELS = frozenset({"self-hosted"})
HOST = HostSpec("box", 2, "linux", "x64", LABELS | {"linux", "x64"}, warm=False)


class Journal(MemoryJournal):
    full = False
    refused = 0
    leads_refused = 0

    def lead(self, holder, now, until):
        saved = super().lead(holder, now, until)
        self.leads_refused += saved is None
        return saved

    def renew(self, epoch, until):
        if self.full:
            raise Unwritable("the disk is full")
        super().renew(epoch, until)

    def write(self, epoch, changes):
        if self.full:
            self.refused += 1
            raise Unwritable("the disk is full")
        super().write(epoch, changes)


class Rig:
    """It is also the controller's GitHub, on which every read hangs."""

    def __init__(self, writer):
        self.journal = Journal("abc123")
        self.stored_at_call = {}  # for each job, its runner's intent as the journal had it
        self.orders, self.announced = [], []
        self.connected = asyncio.Event()  # a registration is sent only after this
        self.connected.set()
        self.asked = []
        policy, archive = Policy(frozenset({"acme/app"})), Archive(None, writer, keep_days=1)
        self.controller = loop.Controller(
            policy, self.journal, "us", writer, self, archive, self.announced.append
        )
        self.controller.connect(HOST.name, self.orders.append)
        self.controller.report(HostReport(HOST, (0, 0)))

    async def perform(self, call):
        if not isinstance(call, Register):
            await asyncio.Event().wait()
        self.asked.append(call.job_id)
        await self.connected.wait()
        self.stored_at_call[call.job_id] = self.journal.intents.get(call.name)
        return [Registered(call, call.job_id, "jit")]

    def queue(self, job_id):
        job = Job(
            id=job_id,
            repo="acme/app",
            run_id=job_id,
            run_attempt=1,
            name="test",
            workflow="ci",
            labels=LABELS,
            status=JobStatus.QUEUED,
            queued_at=time.time(),
        )
        self.controller.observe(JobEvent(job, public=False))

    async def launched(self, job_id):
        await eventually(
            lambda: any(order.github_id == job_id for desired in self.orders for order in desired.runners),
            f"a runner for job {job_id}",
        )


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(loop, "RETRY_S", 0.01)
    with ThreadPoolExecutor(1) as writer:
        rig = Rig(writer)
        async with in_background(rig.controller.run()):
            await rig.controller.leading.wait()
            yield rig


def skip_a_lease(monkeypatch):
    """As in a freeze, nothing runs meanwhile."""
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + loop.LEASE_S + 1)


async def test_an_intent_is_stored_before_its_call(rig):
    rig.queue(1)
    await rig.launched(1)

    assert rig.stored_at_call[1].stage is Stage.REGISTERING
    assert [(each.stage, each.github_id) for each in rig.journal.intents.values()] == [(Stage.LAUNCHED, 1)]


async def test_an_unwritable_journal_holds_every_action_and_loses_no_fact(rig):
    rig.journal.full = True
    rig.queue(1)
    await eventually(lambda: rig.journal.refused >= 3, "the write to be tried again")
    rig.queue(2)

    assert rig.stored_at_call == {}
    assert rig.controller.store_problem.reason is Reason.STORE_UNWRITABLE

    rig.journal.full = False
    await rig.launched(1)
    await rig.launched(2)
    assert rig.controller.store_problem is None
    notices = [each for each in rig.announced if isinstance(each, Notice) and each.subject == "store"]
    assert [notice.over for notice in notices] == [False, True]


async def test_reports_do_not_pile_up_while_the_journal_is_unwritable(rig, monkeypatch):
    monkeypatch.setattr(loop, "MOST_WAITING_FACTS", 10)
    rig.journal.full = True
    rig.queue(1)
    await eventually(lambda: rig.controller.store_problem, "a write to fail")

    for slots in range(1, 21):
        rig.controller.report(HostReport(replace(HOST, slots=slots), (0, 0)))
    assert not rig.controller.overloaded

    rig.journal.full = False
    await rig.controller.recorded()
    assert rig.controller.fleet.hosts[HOST.name].report.spec.slots == 20


async def test_a_step_that_raises_costs_one_cycle(rig):
    rig.controller.observe(JobEvent(None, public=False))
    await eventually(lambda: rig.controller.fleet.epoch == 2, "the controller to start again")

    rig.queue(1)
    await rig.launched(1)
    assert rig.orders[-1].version[0] == 2


async def test_a_fleet_that_is_rebuilt_knows_the_hosts_that_have_joined_and_not_the_removed(rig):
    for name in ("silent", "removed"):
        rig.controller.enrol(name)
    await eventually(lambda: "removed" in rig.controller.fleet.hosts, "the hosts to be enrolled")
    rig.controller.strike_off("removed")

    rig.controller.observe(JobEvent(None, public=False))
    await eventually(lambda: rig.controller.fleet.epoch == 2, "the controller to start again")
    assert set(rig.controller.fleet.hosts) == {"box", "silent"}


async def test_an_agent_that_obeyed_a_later_epoch_is_commanded_only_by_the_holder_of_the_lease(rig):
    assert rig.controller.may_command(obeyed_epoch=50)  # as after a restore from a backup

    later = time.time() + 2 * loop.LEASE_S
    other = rig.journal.lead("other", later, later + loop.LEASE_S)
    assert not rig.controller.may_command(other.epoch)


async def test_a_controller_that_its_store_holds_up_for_a_whole_lease_is_not_working(rig, monkeypatch):
    rig.queue(1)
    await rig.launched(1)
    rig.journal.full = True
    rig.queue(2)
    await eventually(lambda: rig.journal.refused, "the write to be refused")
    skip_a_lease(monkeypatch)
    assert not rig.controller.is_working
    assert not rig.controller.may_command(obeyed_epoch=0)

    rig.journal.full = False
    await eventually(lambda: rig.controller.is_working, "the controller to work again")


async def test_a_controller_that_has_lost_the_lease_does_nothing_until_it_leads_again(rig):
    later = time.time() + 2 * loop.LEASE_S
    other = rig.journal.lead("other", later, later + loop.LEASE_S)
    rig.queue(1)
    await eventually(lambda: rig.journal.leads_refused >= 2, "the controller to ask for the lease")

    assert rig.stored_at_call == rig.journal.intents == {}
    assert not any(desired.runners for desired in rig.orders)

    rig.journal.renew(other.epoch, until=0)
    await eventually(lambda: rig.controller.fleet.epoch > other.epoch, "the controller to lead again")
    rig.queue(1)
    await rig.launched(1)


async def test_a_call_that_was_on_its_way_goes_no_further_after_a_freeze(rig, monkeypatch):
    rig.connected.clear()
    rig.queue(1)
    await eventually(lambda: rig.asked, "the call to begin")
    skip_a_lease(monkeypatch)
    rig.journal.lead("other", time.time(), time.time() + loop.LEASE_S)
    rig.connected.set()
    await asyncio.wait_for(rig.controller.following.wait(), 30)
    assert rig.stored_at_call == {}


async def test_a_freeze_in_which_nobody_took_over_costs_only_the_calls_that_were_out(rig, monkeypatch):
    rig.connected.clear()
    rig.queue(1)
    await eventually(lambda: rig.asked, "the call to begin")
    skip_a_lease(monkeypatch)
    rig.connected.set()
    await rig.launched(1)
    assert (rig.asked, rig.controller.fleet.epoch) == ([1, 1], 1)
