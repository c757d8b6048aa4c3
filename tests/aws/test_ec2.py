from dataclasses import replace
from types import SimpleNamespace

import pytest

from runyard.aws.account import Account, AwsError
from runyard.aws.boot_logs import saved_boot_log
from runyard.aws.deployment import load_deployment
from runyard.aws.ec2 import Ec2
from runyard.config.settings import PoolSettings
from runyard.core.cloud import CloudFailed, EndInstance, InstancesStarted, ListInstances, StartInstances
from runyard.core.reasons import Reason
from tests.support.fleet import pool

pytestmark = pytest.mark.anyio

BIG = PoolSettings(pool("big"), ("m6a.4xlarge", "m6i.4xlarge"), (), None, 100, None)
START = StartInstances("abc123", "big", "token", 2, spot=True)


@pytest.fixture
def account(aws):
    return aws.bare_stack("big")


def ec2_of(account, settings=BIG):
    return Ec2(account, load_deployment(account), [settings])


def answer_once(account, operation, status, parsed):
    events, name = account.client("ec2").meta.events, f"before-call.ec2.{operation}"

    def answer(**_):
        events.unregister(name, answer)
        return SimpleNamespace(status_code=status), parsed | {"ResponseMetadata": {"HTTPStatusCode": status}}

    events.register(name, answer)


def errors(*codes):
    return {"Errors": [{"ErrorCode": code, "ErrorMessage": "no"} for code in codes]}


def refusal(code):
    return {"Error": {"Code": code, "Message": "no"}}


async def test_instances_are_launched_once_listed_and_ended(aws, account, tmp_path):
    ec2, asked = ec2_of(account), []
    account.client("ec2").meta.events.register(
        "provide-client-params.ec2.CreateFleet", lambda params, **_: asked.append(params)
    )
    first, second = (await ec2.perform(START)).instances
    assert first.hourly_usd > 0
    assert asked[0]["SpotOptions"] == {"AllocationStrategy": "price-capacity-optimized"}
    choices = asked[0]["LaunchTemplateConfigs"][0]["Overrides"]
    assert len({(each["InstanceType"], each["SubnetId"]) for each in choices}) == 4

    other = replace(BIG, instance_types=("m7i.4xlarge",))
    ec2.pools = [other]
    for repeater in (ec2, ec2_of(account, other)):  # the second is a controller that has restarted
        again = await repeater.perform(START)
        assert ({each.id for each in again.instances}, again.problem) == ({first.id, second.id}, None)
    stranger = replace(START, fleet_id="other0", token="another", count=1, spot=False)
    [dear] = (await ec2.perform(stranger)).instances
    assert (dear.spot, dear.hourly_usd, dear.instance_type) == (False, None, "m7i.4xlarge")

    (console := tmp_path / "console").write_text("no route to host")
    aws.consoles[first.id] = console
    await ec2.perform(EndInstance("big", first.id, Reason.NEVER_REPORTED, keep_boot_log=True))
    aws.reclaim(second.id)
    listed = (await ec2.perform(ListInstances("abc123"))).instances
    assert {(each.id, each.pool, each.ended, each.reclaimed) for each in listed} == {
        (first.id, "big", True, False),
        (second.id, "big", True, True),
    }
    assert saved_boot_log(account, first.id) == "no route to host"
    assert aws.living() == [dear.id]


def test_credentials_that_come_late_are_found(account, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        early = Account("runyard", account.region)
        with pytest.raises(AwsError):
            load_deployment(early)
    assert load_deployment(early).subnets


async def test_only_a_launch_that_ec2_has_decided_is_answered_as_decided(account):
    ec2 = ec2_of(account)
    for status, parsed, kind, reason in [
        (200, errors("Unsupported", "InsufficientInstanceCapacity"), InstancesStarted, Reason.NO_CAPACITY),
        (200, errors("InvalidFleetConfiguration"), InstancesStarted, Reason.NO_CAPACITY),
        (200, errors("UnfulfillableCapacity", "VcpuLimitExceeded"), InstancesStarted, Reason.CLOUD_QUOTA),
        (
            200,
            errors("AuthFailure.ServiceLinkedRoleCreationNotPermitted"),
            InstancesStarted,
            Reason.CLOUD_REFUSED,
        ),
        (200, errors("RequestLimitExceeded"), InstancesStarted, Reason.CLOUD_ERROR),
        (403, refusal("UnauthorizedOperation"), InstancesStarted, Reason.CLOUD_REFUSED),
        (500, refusal("InsufficientInstanceCapacity"), InstancesStarted, Reason.NO_CAPACITY),
        (503, refusal("RequestLimitExceeded"), CloudFailed, Reason.CLOUD_ERROR),
        (502, refusal("SomethingNew"), CloudFailed, Reason.CLOUD_ERROR),
    ]:
        answer_once(account, "CreateFleet", status, parsed)
        fact = await ec2.perform(START)
        assert (type(fact), fact.problem.reason) == (kind, reason), parsed

    launched = {"Instances": [{"InstanceIds": ["i-0000000a", "i-0000000b"], "InstanceType": "m6a.4xlarge"}]}
    answer_once(account, "CreateFleet", 200, launched | errors("InsufficientInstanceCapacity"))
    answer_once(account, "DescribeSpotPriceHistory", 403, refusal("UnauthorizedOperation"))
    fact = await ec2.perform(START)
    assert ([each.hourly_usd for each in fact.instances], fact.problem) == ([None, None], None)
    answer_once(account, "CreateFleet", 200, launched)
    assert (await ec2.perform(START)).instances[0].hourly_usd is None  # it has not asked again so soon

    assert (await ec2.perform(replace(START, pool="new"))).problem.reason is Reason.CLOUD_REFUSED
    assert isinstance(await ec2.perform(EndInstance("big", "i-0000000a", Reason.OPERATOR, True)), CloudFailed)
