import asyncio
from contextlib import asynccontextmanager

import pytest

from runyard.app.tasks import in_background
from runyard.aws import mailbox
from runyard.aws.letters import ORDERS, ORDERS_ITEM, REPORT, Report
from runyard.aws.mailbox import Mailbox
from runyard.aws.post import Post
from runyard.aws.queues import Message
from runyard.aws.table import Table
from runyard.core.hosts import Cache, Desired, HostReport, Phase, RunnerReport
from runyard.core.journal import Saved
from runyard.core.policy import Policy
from runyard.core.step import restore
from tests.support.fleet import pool
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

ROLE, ID, BIG = "AROAROLE", "i-0000000a", pool("big")


class Leader:
    def __init__(self):
        saved = Saved("abc123", 1, (), {f"instance {ID} big spot - 1.0": 0.0})
        self.fleet, self.is_working = restore(saved, Policy(pools=(BIG,)), 0), True
        self.links, self.reports = {}, []
        self.connect, self.disconnect, self.report = (
            self.links.__setitem__,
            self.links.pop,
            self.reports.append,
        )

    async def until(self, holds):
        await asyncio.Future()


@pytest.fixture
def account(aws):
    from tests.support.controller_aws import table_only

    return table_only()


@asynccontextmanager
async def running(account, leader):
    box = Mailbox(account, ROLE, leader)
    async with in_background(box.run()):
        await eventually(lambda: leader.links, "the link")
        yield box


async def test_orders_are_renewed_only_by_the_newest_controller_while_it_works(account, monkeypatch):
    monkeypatch.setattr(mailbox, "RENEW_ORDERS_EVERY_S", 0)
    monkeypatch.setattr(mailbox, "LOOK_EVERY_S", 0.05)
    tried, old, new = [], Leader(), Leader()
    account.client("dynamodb").meta.events.register(
        "provide-client-params.dynamodb.PutItem",
        lambda params, **_: tried.append(ORDERS.validate_json(params["Item"]["body"]["S"]).desired.version),
    )

    def stored():
        body = Table(account).get(f"{ROLE}:{ID}", ORDERS_ITEM)
        return body and ORDERS.validate_json(body).desired.version

    async with running(account, new), running(account, old):
        new.links[ID](Desired((10, 1)))
        await eventually(lambda: tried.count((10, 1)) >= 2, "a renewal")
        new.is_working = False
        new.links[ID](Desired((10, 2)))
        old.links[ID](Desired((9, 50)))
        await eventually(lambda: tried.count((9, 50)) >= 3, "the old controller's writes")
        assert stored() == (10, 1)
        new.is_working = True
        await eventually(lambda: stored() == (10, 2), "the orders that were held back")


async def test_a_report_is_sent_in_characters_that_sqs_takes_and_its_caches_pass(account):
    sent, leader, caches = [], Leader(), (Cache("\ufffe \uffff é", 1),)
    account.client("sqs").send_message = lambda **message: sent.append(message["MessageBody"])
    Post(account).send(Report(HostReport(BIG.host_spec(ID), (1, 1), caches=caches), 1.0, 1))
    assert not {"\ufffe", "\uffff"} & {*sent[0]}
    async with running(account, leader) as box:
        box.take(Message(sent[0], "", f"{ROLE}:{ID}", 0, False))
    assert leader.reports[0].caches == caches


async def test_a_report_that_is_stale_unsound_or_from_another_role_is_dropped(account):
    def message(sender=f"{ROLE}:{ID}", waited_s=0, taken_before=False, runners=()):
        letter = Report(HostReport(BIG.host_spec(ID), (1, 1), runners), 1.0, 1)
        return Message(REPORT.dump_json(letter).decode(), "", sender, waited_s, taken_before)

    leader, unsound = Leader(), RunnerReport("r", "../..", 1, frozenset(), Phase.LISTENING)
    async with running(account, leader) as box:
        box.take(message(sender=f"AROAOTHER:{ID}"))
        box.take(message(waited_s=60))
        box.take(message(taken_before=True))
        box.take(message(runners=(unsound,)))
        assert leader.reports == []
        box.take(message())
        box.take(message())
        assert len(leader.reports) == 1
