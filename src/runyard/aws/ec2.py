"""The core's calls to the cloud, performed on EC2. Back-off is the core's."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, assert_never

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.boot_logs import save_boot_log
from runyard.aws.deployment import Deployment
from runyard.aws.names import FLEET_TAG, POOL_TAG, STACK_TAG
from runyard.aws.prices import SpotPrices
from runyard.aws.stack.tags import as_tags, tags_of
from runyard.config.settings import PoolSettings
from runyard.core.cloud import (
    CloudCall,
    CloudFact,
    CloudFailed,
    EndInstance,
    InstanceEnded,
    InstancesListed,
    InstancesStarted,
    ListInstances,
    Rented,
    StartInstances,
)
from runyard.core.reasons import Problem, Reason
from runyard.threads import aside

LONGEST_DETAIL = 300
_ENDED = ("shutting-down", "terminated")
_RECLAIMED = "Server.SpotInstanceTermination"
_NO_CAPACITY = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "UnfulfillableCapacity",
    "InsufficientFreeAddressesInSubnet",
    "SpotMaxPriceTooLow",
    "Unsupported",  # the type is not offered in that zone
    "InvalidFleetConfiguration",  # the same, as a fleet says it
)
_QUOTA = (
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
    "InstanceLimitExceeded",
    "MaxFleetCountExceeded",
    "VolumeLimitExceeded",
)
_PASSING = (
    "",
    "RequestLimitExceeded",
    "RequestResourceCountExceeded",
    "Throttling",
    "InternalError",
    "InternalFailure",
    "ServerInternal",
    "ServiceUnavailable",
    "Unavailable",
    "InvalidInstanceID.NotFound",  # said also of an instance that is new and runs on
)
# A launch gives an error for each type and subnet. The one that a person must mend says the most.
_MOST_TELLING = (Reason.CLOUD_QUOTA, Reason.CLOUD_REFUSED, Reason.NO_CAPACITY, Reason.CLOUD_ERROR)


class Ec2:
    """`pools` and `deployment` may be replaced while it is in use."""

    def __init__(self, account: Account, deployment: Deployment, pools: Sequence[PoolSettings]) -> None:
        self.deployment = deployment
        self.pools = pools
        self._account = account
        self._client = account.client("ec2")
        self._prices = SpotPrices(account)
        self._zones: dict[str, str] = {}  # by subnet
        self._asked: dict[str, dict[str, Any]] = {}  # by pool: a repeat must not follow a change of settings

    async def perform(self, call: CloudCall) -> CloudFact:
        try:
            return await aside(self._answer, call)
        except AWS_ERRORS as error:
            return CloudFailed(call, _problem_in(error))
        except Exception as error:  # the core would wait for ever on a call without an answer
            return CloudFailed(call, Problem(Reason.CLOUD_ERROR, f"unexpected {error!r}"[:LONGEST_DETAIL]))

    def _answer(self, call: CloudCall) -> CloudFact:
        match call:
            case StartInstances():
                return self._start(call)
            case ListInstances():
                return InstancesListed(call, self._list(call.fleet_id))
            case EndInstance():
                if call.keep_boot_log:
                    with suppress(*AWS_ERRORS):
                        save_boot_log(self._account, call.instance_id)
                self._client.terminate_instances(InstanceIds=[call.instance_id])
                return InstanceEnded(call)
            case _:
                assert_never(call)

    def _start(self, call: StartInstances) -> InstancesStarted:
        if self._asked.get(call.pool, {}).get("ClientToken") != call.token:
            pool = next((each for each in self.pools if each.spec.name == call.pool), None)
            if pool is None or call.pool not in self.deployment.subnets:
                missing = Problem(Reason.CLOUD_REFUSED, f"the stack has no pool {call.pool}")
                return InstancesStarted(call, (), missing)
            self._asked[call.pool] = self._request(call, pool)
        try:
            answer = self._client.create_fleet(**self._asked[call.pool])
        except AWS_ERRORS as error:
            if code_of(error) == "IdempotentParameterMismatch":
                return self._started_before(call)
            if (problem := _problem_in(error)).reason is Reason.CLOUD_ERROR:
                raise
            return InstancesStarted(call, (), problem)
        started = tuple(each for group in answer.get("Instances", ()) for each in self._launched(call, group))
        problems = [
            _problem(each["ErrorCode"], each.get("ErrorMessage", "")) for each in answer.get("Errors", ())
        ]
        worst = min(problems, key=lambda each: _MOST_TELLING.index(each.reason), default=None)
        return InstancesStarted(call, started, worst if len(started) < call.count else None)

    def _started_before(self, call: StartInstances) -> InstancesStarted:
        """An earlier controller used the token, with other settings. Only the list says what came of it."""
        live = tuple(each for each in self._list(call.fleet_id) if each.pool == call.pool and not each.ended)
        changed = Problem(Reason.CLOUD_ERROR, "the pool's settings changed during a launch")
        return InstancesStarted(call, live, changed if len(live) < call.count else None)

    def _request(self, call: StartInstances, pool: PoolSettings) -> dict[str, Any]:
        names = self._account.names
        tags = {STACK_TAG: names.stack, FLEET_TAG: call.fleet_id, POOL_TAG: call.pool}
        template = {"LaunchTemplateName": names.launch_template(call.pool), "Version": "$Latest"}
        choices = [
            {"InstanceType": instance_type, "SubnetId": subnet}
            for instance_type in pool.instance_types
            for subnet in pool.subnets or self.deployment.subnets[call.pool]
        ]
        strategy = (
            {"SpotOptions": {"AllocationStrategy": "price-capacity-optimized"}}
            if call.spot
            else {"OnDemandOptions": {"AllocationStrategy": "lowest-price"}}
        )
        return strategy | {
            "Type": "instant",
            "ClientToken": call.token,
            "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template, "Overrides": choices}],
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": call.count,
                "SpotTargetCapacity" if call.spot else "OnDemandTargetCapacity": call.count,
                "DefaultTargetCapacityType": "spot" if call.spot else "on-demand",
            },
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": as_tags(tags)} for kind in ("fleet", "instance", "volume")
            ],
        }

    def _launched(self, call: StartInstances, group: dict[str, Any]) -> list[Rented]:
        instance_type = group.get("InstanceType", "")
        subnet = group.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}).get("SubnetId", "")
        price = self._prices.hourly_usd(instance_type, self._zone_of(subnet)) if call.spot else None
        now = time.time()
        return [
            Rented(each, call.pool, now, call.spot, instance_type, price) for each in group["InstanceIds"]
        ]

    def _zone_of(self, subnet: str) -> str:
        if subnet and subnet not in self._zones:
            with suppress(*AWS_ERRORS):
                [found] = self._client.describe_subnets(SubnetIds=[subnet])["Subnets"]
                self._zones[subnet] = found["AvailabilityZone"]
        return self._zones.get(subnet, "")

    def _list(self, fleet_id: str) -> tuple[Rented, ...]:
        tags = {STACK_TAG: self._account.names.stack, FLEET_TAG: fleet_id}
        pages = self._client.get_paginator("describe_instances").paginate(
            Filters=[{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()],
            PaginationConfig={"PageSize": 500},
        )
        return tuple(
            self._listed(each)
            for page in pages
            for group in page["Reservations"]
            for each in group["Instances"]
        )

    def _listed(self, found: dict[str, Any]) -> Rented:
        spot, ended = found.get("InstanceLifecycle") == "spot", found["State"]["Name"] in _ENDED
        instance_type, zone = found["InstanceType"], found["Placement"]["AvailabilityZone"]
        return Rented(
            found["InstanceId"],
            tags_of(found).get(POOL_TAG, "untagged"),
            found["LaunchTime"].timestamp(),
            spot,
            instance_type,
            self._prices.hourly_usd(instance_type, zone) if spot and not ended else None,
            ended,
            found.get("StateReason", {}).get("Code") == _RECLAIMED,
        )


def _problem_in(error: Exception) -> Problem:
    response = getattr(error, "response", None) or {}
    problem = _problem(code_of(error), response.get("Error", {}).get("Message") or str(error))
    is_ours = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400) < 500
    if problem.reason is Reason.CLOUD_REFUSED and not is_ours:
        return Problem(Reason.CLOUD_ERROR, problem.detail)
    return problem


def _problem(code: str, message: str) -> Problem:
    reasons = {Reason.NO_CAPACITY: _NO_CAPACITY, Reason.CLOUD_QUOTA: _QUOTA, Reason.CLOUD_ERROR: _PASSING}
    reason = next((reason for reason, codes in reasons.items() if code in codes), Reason.CLOUD_REFUSED)
    return Problem(reason, (f"{code}: {message}" if code else message)[:LONGEST_DETAIL])
