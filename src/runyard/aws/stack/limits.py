"""What in the account would keep instances from launching. None of it stops a deploy."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.config.settings import PoolSettings
from runyard.core.pools import Market

SPOT_ROLE = "AWSServiceRoleForEC2Spot"
SPOT_SERVICE = "spot.amazonaws.com"
_FAMILIES = {  # the quotas of spot and of on-demand vCPUs, by the letters that a type starts with
    r"(g|gr|vt)\d": ("L-3819A6DF", "L-DB2E81BA"),
    r"p\d": ("L-7212CCBC", "L-417A185B"),
    r"dl\d": ("L-85EED4F7", "L-6E869C2A"),
    r"([acdhimrtz]|im|is)\d": ("L-34B43A08", "L-1216C47A"),
}


@dataclass(frozen=True, slots=True)
class Caution:
    code: str
    says: str


def quota_cautions(account: Account, pools: Sequence[PoolSettings]) -> Iterator[Caution]:
    """Raises `AwsError` for a pool none of whose types the region has."""
    vcpus = _vcpus(account, {kind for pool in pools for kind in pool.instance_types})
    wanted: Counter[tuple[str, str]] = Counter()
    smallest: dict[tuple[str, str], int] = {}
    for pool in pools:
        yield from _type_cautions(account, pool, vcpus)
        most: Counter[tuple[str, str]] = Counter()
        for kind in filter(vcpus.__contains__, pool.instance_types if pool.spec.max else ()):
            for quota in _quotas(kind, pool.spec.market):
                most[quota] = max(most[quota], vcpus[kind] * pool.spec.max)
                smallest[quota] = min(smallest.get(quota, vcpus[kind]), vcpus[kind])
        wanted += most
    for quota, needed in wanted.items():
        yield from _shortage(account, *quota, needed, smallest[quota])


def ensure_spot_role(account: Account, pools: Sequence[PoolSettings]) -> Iterator[Caution]:
    """EC2 makes it at an account's first spot request, but only for a caller who may make roles."""
    if all(pool.spec.market is Market.ON_DEMAND for pool in pools):
        return
    try:
        if not _has_spot_role(account):
            account.client("iam").create_service_linked_role(AWSServiceName=SPOT_SERVICE)
    except AWS_ERRORS as error:
        if code_of(error) != "InvalidInput":  # it is there after all
            yield Caution(
                "no-spot-role",
                f"Spot instances need the role {SPOT_ROLE}, which could be neither found nor made "
                f"({code_of(error) or error}). Have an administrator run: "
                f"aws iam create-service-linked-role --aws-service-name {SPOT_SERVICE}",
            )


def _has_spot_role(account: Account) -> bool:
    try:
        account.client("iam").get_role(RoleName=SPOT_ROLE)
    except AWS_ERRORS:
        return False
    return True


def _vcpus(account: Account, types: set[str]) -> dict[str, int]:
    pages = account.client("ec2").get_paginator("describe_instance_types")
    found = pages.paginate(Filters=[{"Name": "instance-type", "Values": sorted(types)}])
    return {each["InstanceType"]: each["VCpuInfo"]["DefaultVCpus"] for each in found.search("InstanceTypes")}


def _type_cautions(account: Account, pool: PoolSettings, vcpus: dict[str, int]) -> Iterator[Caution]:
    if missing := [kind for kind in pool.instance_types if kind not in vcpus]:
        says = f"{account.region} has no {', '.join(missing)}. Correct pools.{pool.spec.name}.instance_types."
        if len(missing) == len(pool.instance_types):
            raise AwsError(says)
        yield Caution("unknown-type", says)
    if others := [kind for kind in pool.instance_types if kind in vcpus and not _codes(kind)]:
        yield Caution("quota-unknown", f"Check the vCPU quota for {', '.join(others)} in Service Quotas.")


def _codes(kind: str) -> tuple[str, ...]:
    return next((codes for start, codes in _FAMILIES.items() if re.match(start, kind)), ())


def _quotas(kind: str, market: Market) -> Iterator[tuple[str, str]]:
    for name, code in zip((Market.SPOT, Market.ON_DEMAND), _codes(kind), strict=False):
        if market in (name, Market.SPOT_THEN_ON_DEMAND):
            yield name, code


def _shortage(account: Account, market: str, code: str, needed: int, smallest: int) -> Iterator[Caution]:
    try:
        answer = account.client("service-quotas").get_service_quota(ServiceCode="ec2", QuotaCode=code)
    except AWS_ERRORS as error:
        yield Caution(
            "quota-unknown",
            f"The {market} vCPU quota {code} could not be read ({code_of(error) or error}). "
            f"Check in Service Quotas that it is at least {needed}.",
        )
        return
    if (quota := int(answer["Quota"]["Value"])) < needed:
        effect = "not one instance can start" if quota < smallest else "the pools cannot reach their max"
        yield Caution(
            "quota-too-low",
            f"The {market} quota is {quota} vCPUs of the {needed} needed, so {effect}. Run: "
            f"aws service-quotas request-service-quota-increase --region {account.region} "
            f"--service-code ec2 --quota-code {code} --desired-value {needed}",
        )
