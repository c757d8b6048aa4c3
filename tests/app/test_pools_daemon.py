import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import tomlkit

from runyard.app.daemon import run_daemon
from runyard.app.errors import CannotStart
from runyard.app.pools import tie
from runyard.app.pools.logs import find_boot_log
from runyard.app.pools.status import pools_status
from runyard.aws import mailbox
from runyard.aws.boot_logs import saved_boot_logs
from runyard.aws.claim import CLAIM_LASTS_S, claim_stack
from runyard.aws.deployment import load_deployment, save_deployment
from runyard.aws.letters import EVENT, Reclaim, Webhook
from runyard.aws.queues import Queue
from runyard.config.load import load_settings
from runyard.core.cloud import ListInstances
from runyard.core.commands import WakePool
from runyard.core.reasons import Reason
from tests.support.controller_aws import Correspondent
from tests.support.sandbox import running_sandbox
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def configure(tmp_path, monkeypatch):
    with running_sandbox("acme/app") as github:
        monkeypatch.setenv("GITHUB_TOKEN", github.token)

        def settings(controller="local", **pool):
            document = {
                "state_dir": str(tmp_path / "state"),
                "listen": "127.0.0.1:0",
                "github": {"url": github.url, "repos": ["acme/app"]},
                "host": {"in_process": False},
                "aws": {"controller": controller},
                "pools": {"big": {"warm": False, "slots": 2} | pool},
            }
            (file := tmp_path / "config.toml").write_text(tomlkit.dumps(document))
            return load_settings(file)

        yield settings


async def test_a_stack_with_another_controller_is_refused(aws, configure):
    async def refusal(settings):
        with pytest.raises(CannotStart) as caught:
            async with run_daemon(settings):
                pass
        return str(caught.value)

    account = aws.bare_stack("big", serverless=True)
    assert "aws.controller" in await refusal(configure("lambda"))
    assert "Lambda" in await refusal(configure())
    save_deployment(account, replace(load_deployment(account), serverless=False))
    assert claim_stack(account, "other0", time.time())
    assert "another fleet" in await refusal(configure())
    assert claim_stack(account, "third0", time.time() + CLAIM_LASTS_S + 1)


async def test_the_daemon_believes_an_instance_only_about_itself(aws, configure, monkeypatch, tmp_path):
    monkeypatch.setattr(tie, "LOOK_AGAIN_S", 0.2)
    async with run_daemon(configure()) as daemon:
        fleet = daemon.controller.fleet
        await eventually(lambda: "AWS" in fleet.problems, "word that there is no stack")
        account = await asyncio.to_thread(aws.bare_stack, "big")
        assert (await daemon.command(WakePool("", 2))).ok
        await eventually(lambda: len(fleet.instances) == 2, "the launch, once the stack is deployed")
        one, two = (Correspondent(account, name) for name in fleet.instances)
        host, other = fleet.hosts[one.id], fleet.hosts[two.id]

        async def report(instance, **fields):
            await asyncio.to_thread(instance.report, **fields)

        await report(one, spec={"name": two.id}, reclaim_warned=True)
        one.send("{")
        await report(one, serial=5, spec={"slots": 99, "labels": frozenset({"gpu"})}, runner_version="new")
        await eventually(lambda: host.up, "the first report")
        assert (host.spec.slots, "gpu" in host.spec.labels) == (2, False)
        assert (other.up, other.instance.warned_at) == (False, None)

        events = Queue(account, account.names.events_queue)
        for poison in ("[]", EVENT.dump_json(Webhook("workflow_job", "", "{}")).decode()):
            events.send(poison)
        events.send(EVENT.dump_json(Reclaim("i-0123456789abcdef0")).decode())
        await report(one, serial=4, runner_version="old", reclaim_warned=True)
        await eventually(lambda: host.instance.warned_at, "the warning, however late its report")
        assert host.report.runner_version == "new"

        daemon.apply(configure(slots=3))
        await eventually(lambda: two.orders().spec.slots == 3, "orders that follow the config")
        monkeypatch.setattr(mailbox, "SILENCE_S", 0)
        await eventually(lambda: not host.up, "the silence to be noticed")

        (console := tmp_path / "console").write_text("setup failed")
        aws.consoles[two.id] = console
        account.client("ec2").terminate_instances(InstanceIds=[two.id])
        aws.reclaim(one.id)
        daemon.controller.observe(await daemon.pools.perform(ListInstances(fleet.id)))
        await eventually(lambda: not (one.orders() or two.orders()), "the orders to be deleted")
        await eventually(lambda: saved_boot_logs(account), "the boot log")
        log = find_boot_log(daemon.settings.aws, "")
        assert (log.instance_id, log.saved, log.text) == (two.id, True, "setup failed")
        assert (await pools_status(daemon, 3600, "big")).period.reclaims == 1
        assert {each.id: each.reason for each in daemon.history.instances(0) if each.reason} == {
            one.id: Reason.RECLAIMED,
            two.id: Reason.NEVER_REPORTED,
        }

    now = datetime.now(UTC)
    points = account.client("cloudwatch").get_metric_statistics(
        Namespace="runyard",
        MetricName="SpotInterruptions",
        Dimensions=[{"Name": "Stack", "Value": "runyard"}],
        StartTime=now - timedelta(hours=1),
        EndTime=now + timedelta(hours=1),
        Period=7200,
        Statistics=["Sum"],
    )["Datapoints"]
    assert [each["Sum"] for each in points] == [1]


async def test_the_daemon_starts_with_aws_out_of_reach(configure):
    async with run_daemon(configure()) as daemon:
        problems = daemon.controller.fleet.problems
        assert (await eventually(lambda: problems.get("AWS"), "the problem")).reason is Reason.CLOUD_ERROR
