import asyncio
import gc
import socket
import ssl
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest

from runyard.app import memory
from runyard.app.membership import uplink_for
from runyard.app.tasks import in_background
from runyard.core.hosts import Desired, HostReport, HostSpec, RunnerOrder
from runyard.wire import hub, uplink
from runyard.wire.certificate import load_identity, new_identity
from runyard.wire.channel import SILENCE_S
from runyard.wire.invitation import Invitation
from runyard.wire.messages import (
    MAX_HELLO_BYTES,
    MAX_MESSAGE_BYTES,
    PROTOCOL,
    Ground,
    NotLeading,
    Refused,
    Welcome,
)
from tests.support.agents import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


def report(host="studio", version=(0, 0), slots=1):
    return HostReport(HostSpec(host, slots, "linux", "x64", frozenset()), version)


def orders(version, size=1):
    return Desired(version, (RunnerOrder("r", "acme/app", 1, frozenset(), "k" * size),))


class Centre:
    """A hub, and a record of what it tells the fleet."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.send, self.reports, self.lost, self.hellos = {}, [], [], []
        self.ground = None
        self.is_working = True

    async def start(self, silence_s=SILENCE_S, port=0):
        file = self.folder / "link.pem"
        if not file.exists():
            file.write_text(new_identity())
        context, self.pin = load_identity(file)
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", port), backlog=512))
        self.address = listener.getsockname()
        self.hub = hub.Hub(context, self.admit, self, silence_s)
        await self.stack.enter_async_context(in_background(self.hub.run(listener)))
        return self

    def invitation(self, host="studio"):
        return Invitation(host, (self.address,), self.pin, b"s" * 20)

    def agent(self, invitation=None, silence_s=SILENCE_S):
        agent = Far(uplink.Uplink(invitation or self.invitation(), "credential", silence_s))
        self.stack.push_async_callback(agent.stop)
        return agent

    async def mute_agent(self, host="studio"):
        """It gets in, and then neither reads nor pings."""
        channel = await uplink.Uplink(self.invitation(host), "credential").connect()
        self.stack.callback(channel.close)
        return channel

    async def stranger(self, context=None):
        reader, writer = await asyncio.open_connection(*self.address, ssl=context)
        self.stack.callback(writer.transport.abort)
        return reader, writer

    async def admit(self, hello):
        self.hellos.append(hello)
        if not self.is_working:
            raise NotLeading
        return self.ground

    def connect(self, host, send):
        assert host not in self.send
        self.send[host] = send

    def report(self, report):
        self.reports.append(report)

    def disconnect(self, host):
        del self.send[host]
        self.lost.append(host)


class Far:
    def __init__(self, link):
        self.link, self.wanted, self.heard = link, [], []
        self.task = asyncio.create_task(link.run(self.wanted.append, self.heard.append))

    async def connected(self, times=1):
        await eventually(lambda: self.heard.count(True) >= times, "the agent to connect")
        return self

    async def ground(self):
        with pytest.raises(Refused) as raised:
            await asyncio.wait_for(self.task, 30)
        return raised.value.refusal.ground

    async def stop(self):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)


@pytest.fixture
async def centre(tmp_path):
    async with AsyncExitStack() as stack:
        yield Centre(tmp_path, stack)


def trusting(newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, newest
    return context


async def hung_up(reader):
    with suppress(ConnectionError):
        assert await asyncio.wait_for(reader.read(), 30) == b""


async def test_orders_go_down_and_reports_come_up_under_the_controllers_versions(centre):
    agent = await (await centre.start()).agent().connected()
    centre.send["studio"](orders((4, 9)))
    (wanted,) = await eventually(lambda: agent.wanted, "the order")
    assert wanted.runners == orders((4, 9)).runners
    agent.link.report(report(version=wanted.version))
    assert await eventually(lambda: centre.reports, "the report") == [report(version=(4, 9))]


async def test_only_the_newest_of_what_is_unsent_is_sent(centre):
    agent = (await centre.start()).agent()
    for slots in range(5):
        agent.link.report(report(slots=slots))
    await agent.connected()
    for serial in range(5):
        centre.send["studio"](orders((1, serial), size=serial))
    await eventually(lambda: agent.wanted and centre.reports, "both messages")
    assert centre.reports == [report(slots=4)]
    assert [each.runners[0].jit_config for each in agent.wanted] == ["kkkk"]


async def test_a_controller_with_a_lower_epoch_is_obeyed_and_told_of_no_order_that_it_did_not_give(centre):
    agent = await (await centre.start()).agent().connected()
    centre.send["studio"](orders((50, 50)))
    (before,) = await eventually(lambda: agent.wanted, "the order")
    centre.hub.dismiss("studio", None)
    agent.link.report(report(version=before.version))
    await agent.connected(times=2)
    assert await eventually(lambda: centre.reports, "the report") == [report(version=(0, 0))]
    centre.send["studio"](orders((1, 1)))
    await eventually(lambda: len(agent.wanted) == 2, "the second order")
    assert agent.wanted[1].version > before.version
    assert agent.heard == [True, False, True]
    centre.hub.dismiss("studio", None)
    await agent.connected(times=3)
    assert [hello.epoch for hello in centre.hellos] == [0, 50, 1]


async def test_a_wrong_certificate_is_sent_no_secret(centre):
    await centre.start()
    assert (
        await centre.agent(replace(centre.invitation(), pin=bytes(32))).ground() == Ground.WRONG_CERTIFICATE
    )
    assert centre.hellos == []


async def test_addresses_that_lead_nowhere_or_elsewhere_are_passed_over(centre, tmp_path_factory):
    other = await Centre(tmp_path_factory.mktemp("other"), centre.stack).start()
    await centre.start()
    addresses = (("127.0.0.1", free_port()), other.address, centre.address)
    await centre.agent(replace(centre.invitation(), addresses=addresses)).connected()
    assert other.hellos == []


@pytest.mark.parametrize(("step", "ground"), [(-1, Ground.UPGRADE_AGENT), (1, Ground.UPGRADE_CONTROLLER)])
async def test_another_version_is_told_which_side_to_upgrade(centre, monkeypatch, step, ground):
    monkeypatch.setattr(uplink, "PROTOCOL", PROTOCOL + step)
    assert await (await centre.start()).agent().ground() == ground
    assert centre.hellos == []


async def test_an_agent_that_is_refused_never_reaches_the_fleet(centre):
    centre.ground = Ground.EXPIRED
    agent = (await centre.start()).agent()
    agent.link.report(report())
    assert await agent.ground() == Ground.EXPIRED
    assert (centre.send, centre.reports, agent.heard) == ({}, [], [])


async def test_a_report_under_another_name_is_refused(centre):
    agent = (await centre.start()).agent()
    agent.link.report(report("laptop"))
    assert await agent.ground() == Ground.WRONG_NAME
    assert (centre.reports, centre.lost) == ([], ["studio"])


async def test_a_report_with_an_impossible_value_costs_only_that_hosts_link(centre):
    laptop = await (await centre.start()).agent(centre.invitation("laptop")).connected()
    centre.agent().link.report(report(slots=-1))
    await eventually(lambda: centre.lost, "the link to be closed")
    assert (set(centre.lost), centre.reports, laptop.heard) == ({"studio"}, [], [True])


async def test_a_copy_of_an_agent_replaces_it_and_the_first_is_told_to_stop(centre):
    first = await (await centre.start()).agent().connected()
    second = centre.agent()
    assert await first.ground() == Ground.REPLACED
    centre.send["studio"](orders((1, 1)))
    await eventually(lambda: second.wanted, "the order")
    assert (second.heard, centre.lost) == ([True], ["studio"])


async def test_an_agents_own_second_connection_replaces_its_first_with_no_refusal(centre):
    link = uplink.Uplink((await centre.start()).invitation(), "credential")
    first, second = await link.connect(), await link.connect()
    with pytest.raises(ConnectionError):
        await first.receive()
    assert list(centre.hub.peers) == ["studio"]
    first.close()
    second.close()


async def test_an_unreachable_controller_is_tried_until_it_answers(centre):
    port = free_port()
    (centre.folder / "link.pem").write_text(new_identity())
    centre.address, centre.pin = ("127.0.0.1", port), load_identity(centre.folder / "link.pem")[1]
    with socket.create_server(centre.address) as not_yet:
        agent = centre.agent()
        for _ in range(2):
            (await asyncio.to_thread(not_yet.accept))[0].close()
    await centre.start(port=port)
    await agent.connected()


async def test_the_controller_drops_a_silent_agent_and_keeps_one_that_pings(centre):
    await centre.start(silence_s=1)
    pinging = await centre.agent(centre.invitation("laptop"), silence_s=1).connected()
    await centre.mute_agent()
    assert await eventually(lambda: centre.lost, "the silent agent to be dropped") == ["studio"]
    assert pinging.heard == [True]


async def test_an_agent_notices_a_silent_controller(centre):
    agent = (await centre.start(silence_s=600)).agent(silence_s=0.5)
    await eventually(lambda: agent.heard[:2] == [True, False], "the agent to give the link up")


async def test_an_agent_that_reads_nothing_holds_up_no_other(centre):
    await (await centre.start()).mute_agent()
    laptop = await centre.agent(centre.invitation("laptop")).connected()
    for serial in range(1, 9):
        centre.send["studio"](orders((1, serial), size=4 * 2**20))
        centre.send["laptop"](orders((1, serial)))
        await eventually(lambda serial=serial: len(laptop.wanted) == serial, "the other agent's order")


async def test_a_message_over_the_limit_ends_the_link(centre):
    agent = await (await centre.start()).agent().connected()
    centre.send["studio"](orders((1, 1), size=MAX_MESSAGE_BYTES))
    await agent.connected(times=2)
    assert agent.wanted == []


async def test_a_hello_over_its_limit_is_not_waited_for(centre):
    reader, writer = await (await centre.start(silence_s=600)).stranger(trusting())
    writer.write((MAX_HELLO_BYTES + 1).to_bytes(4))
    await hung_up(reader)


@pytest.mark.parametrize("context", [None, trusting()], ids=["before TLS", "after TLS"])
async def test_a_connection_that_says_nothing_is_closed(centre, context):
    reader, _ = await (await centre.start(silence_s=0.5)).stranger(context)
    await hung_up(reader)


async def test_idle_connections_are_bounded_and_keep_no_agent_out(centre):
    await centre.start(silence_s=600)
    readers = [(await centre.stranger())[0] for _ in range(hub.MOST_STRANGERS + 5)]
    await centre.agent().connected()
    for reader in readers[:6]:
        await hung_up(reader)


async def test_older_tls_is_refused(centre):
    await centre.start()
    with pytest.raises((ssl.SSLError, ConnectionError)):
        await centre.stranger(trusting(ssl.TLSVersion.TLSv1_2))


async def test_an_agent_leaves_a_leader_that_may_not_act_and_finds_the_next_after_its_own_restart(centre):
    old, new = await centre.start(), await Centre(centre.folder, centre.stack).start()
    new.is_working = False
    frozen = centre.stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def started():
        agent = Far(uplink_for(centre.folder, old.invitation()))
        centre.stack.push_async_callback(agent.stop)
        return agent

    agent = await started().connected()
    old.hub.tell_all(Welcome((frozen.getsockname(), old.address, new.address), 6))
    old.send["studio"](orders((7, 1)))
    await eventually(lambda: agent.wanted, "the order")
    old.send["studio"](orders((7, 2)))
    old.is_working = False
    await eventually(lambda: agent.heard == [True, False], "the link to be closed")
    assert len(agent.wanted) == 1

    await agent.stop()
    new.hellos.clear()
    agent = started()
    await eventually(lambda: new.hellos, "the follower to be asked")
    new.is_working = True
    await agent.connected()
    assert (list(new.send), new.hellos[-1].epoch) == (["studio"], 7)


async def test_agents_that_wait_for_a_slow_store_do_not_give_way_to_the_next(centre, monkeypatch):
    monkeypatch.setattr(hub, "MOST_STRANGERS", 1)
    store_answers = asyncio.Event()

    async def admit(hello):
        centre.hellos.append(hello)
        await store_answers.wait()

    centre.admit = admit
    first = (await centre.start()).agent()
    await eventually(lambda: centre.hellos, "the first hello")
    monkeypatch.setattr(hub, "STRANGER_GRACE_S", 0)
    await asyncio.sleep(5 * hub.RETRY_ACCEPT_S)
    store_answers.set()
    await first.connected()
    assert len(centre.hellos) == 1


async def test_failed_links_give_their_buffers_back_though_python_sees_no_cause_to_collect(
    centre, monkeypatch
):
    def sessions():
        return sum(type(each) is ssl.SSLObject for each in gc.get_objects())

    monkeypatch.setattr(memory, "COLLECT_EVERY_S", 0.05)
    monkeypatch.setattr(uplink, "LAST_RETRY_S", 0.01)
    agent = await (await centre.start()).agent().connected()
    gc.collect()
    before = sessions()
    gc.disable()
    centre.stack.callback(gc.enable)
    for times in range(2, 7):
        centre.hub.dismiss("studio", None)
        await agent.connected(times)
    assert sessions() >= before + 5
    async with in_background(memory.keep_collecting()):
        await eventually(lambda: sessions() <= before, "the failed links to be freed")
