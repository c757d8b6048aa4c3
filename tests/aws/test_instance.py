"""Booted instances with the stand-in runner. The test is their controller."""

import hashlib
import signal
import time

import pytest

from runyard.aws.letters import ORDERS, ORDERS_ITEM, REPORT, Orders
from runyard.aws.queues import Queue
from runyard.aws.table import Table
from runyard.aws.user_data import user_data
from runyard.core.hosts import Desired, Phase, RunnerOrder, RunnerPackage
from runyard.core.pools import PoolSpec
from runyard.sandbox import standin
from runyard.wire.messages import PROTOCOL
from tests.support.aws import ROLE_ID, stock_image
from tests.support.instances import Instances, bare_boot, runner_tarball
from tests.support.instances_root import needs_scratch_root
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.system.jobs import HeldJob

pytestmark = needs_scratch_root

REPO = "acme/app"
AGENT = "runyard.app.instance.agent"
SILENCE_S = 601


class Desk:
    def __init__(self, account, sandbox, instances, package):
        self.sandbox, self.folder = sandbox, instances.folder
        self._table, self._queue = Table(account), Queue(account, account.names.reports_queue)
        self._package, self._orders, self._serial, self._letter = package, [], 0, None
        self.instance = instances.nth(0).await_console("Waiting for orders")

    def write(self, protocol=PROTOCOL):
        self._serial += 1
        spec = PoolSpec("big", frozenset({"self-hosted", "big"}), slots=3).host_spec(self.instance.id)
        desired = Desired((1, self._serial), tuple(self._orders), self._package)
        body = ORDERS.dump_json(Orders(spec, desired, time.time(), protocol)).decode()
        self._table.put(f"{ROLE_ID}:{self.instance.id}", ORDERS_ITEM, body)

    def order(self, name):
        github_id, jit_config = self.sandbox.jit_config(REPO, name)
        self._orders.append(RunnerOrder(name, REPO, github_id, frozenset(), jit_config))
        self.write()

    def letter(self, holds):
        """The first report since the last orders of which that holds."""

        def arrived():
            if messages := self._queue.take(1):
                self._queue.delete(messages)
                assert {each.sender for each in messages} == {f"{ROLE_ID}:{self.instance.id}"}
                self._letter = REPORT.validate_json(messages[-1].body)
            letter = self._letter
            return letter and letter.report.version == (1, self._serial) and holds(letter) and letter

        return until(arrived, "a report", 60)

    def await_phases(self, **phases):
        return self.letter(lambda letter: {each.name: each.phase for each in letter.report.runners} == phases)

    def ready(self):
        self.write()
        return self.letter(lambda letter: not letter.report.not_ready)


@pytest.fixture
def desk(aws, tmp_path):
    account = aws.bare_stack()
    script = user_data(bare_boot(account, "big"))
    account.client("ec2").run_instances(ImageId=stock_image(), MinCount=1, MaxCount=1, UserData=script)
    tarball = runner_tarball(standin.install(tmp_path / "stand-in"), tmp_path)
    with running_sandbox(REPO) as sandbox, Instances(tmp_path, aws) as instances:
        url = tarball_url(sandbox, tarball)
        package = RunnerPackage(
            "linux", "x64", "runner", url, hashlib.sha256(tarball.read_bytes()).hexdigest()
        )
        yield Desk(account, sandbox, instances, package)


def tarball_url(sandbox, tarball):
    sandbox.offer_download(tarball, "2.336.0")
    return sandbox.rest.get(f"/repos/{REPO}/actions/runners/downloads").json()[0]["download_url"]


def test_an_agent_obeys_its_orders_outlives_a_restart_and_starts_nothing_after_the_notice(desk):
    instance = desk.instance
    spec = desk.ready().report.spec
    assert (spec.name, spec.slots, spec.labels) == (instance.id, 3, {"self-hosted", "big"})

    desk.order("first")
    script = f"id -Gn >{desk.folder}/groups; env >{desk.folder}/env"
    assert desk.sandbox.finished(desk.sandbox.queue_job(REPO, script)).conclusion == "success"
    assert (desk.folder / "groups").read_text().split() == ["runner", "docker"]
    assert "AWS" not in (desk.folder / "env").read_text()

    desk.order("second")
    held = HeldJob(desk).running()
    before = desk.await_phases(first=Phase.EXITED, second=Phase.WORKING)
    instance.processes(AGENT)[0].terminate()
    after = desk.letter(lambda letter: letter.started_at > before.started_at)
    assert not after.reclaim_warned

    instance.metadata.give_notice()
    desk.letter(lambda letter: letter.reclaim_warned)
    desk.order("third")
    desk.await_phases(first=Phase.EXITED, second=Phase.WORKING)
    assert held.release() == "success"

    desk.write(protocol=PROTOCOL + 1)
    instance.await_console("cannot read the orders")
    instance.fire_watch()
    assert instance.is_on
    instance.fire_watch(after_s=SILENCE_S)
    until(lambda: not instance.is_on, "the instance to end itself")


def test_an_orphaned_worker_is_ended_after_its_grace_and_the_watch_needs_no_agent(desk):
    instance = desk.instance
    desk.ready()
    desk.order("orphaned")
    HeldJob(desk).running()
    [listener] = instance.processes("/Runner.Listener")
    listener.kill()
    desk.order("idle")
    desk.await_phases(orphaned=Phase.WORKING, idle=Phase.LISTENING)
    instance.processes(AGENT)[0].send_signal(signal.SIGSTOP)

    instance.fire_watch(after_s=SILENCE_S)
    instance.fire_watch(after_s=3000)
    assert instance.processes("/Runner.Worker")
    assert [each.status() != "stopped" for each in instance.processes("/Runner.Listener")] == [True]

    instance.fire_watch(after_s=600)
    until(lambda: not instance.is_on, "the instance to end itself")
    assert "ending the Worker" in instance.console
