"""Where each pool's instances go."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runyard.aws.account import Account, AwsError
from runyard.aws.stack.limits import Caution
from runyard.config.settings import PoolSettings


@dataclass(frozen=True, slots=True)
class Network:
    vpc: str
    subnets: tuple[str, ...]
    public: frozenset[str]  # those that give their instances a public address


def find_network(account: Account, pool: PoolSettings) -> Network:
    key = f"pools.{pool.spec.name}.subnets"
    name, values = ("subnet-id", pool.subnets) if pool.subnets else ("default-for-az", ("true",))
    found = account.client("ec2").describe_subnets(Filters=[{"Name": name, "Values": values}])["Subnets"]
    ids = sorted(subnet["SubnetId"] for subnet in found)
    if missing := sorted({*pool.subnets} - {*ids}):
        raise AwsError(f"{account.region} has no {', '.join(missing)}. Correct {key}, or the region.")
    if not found:
        raise AwsError(f"{account.region} has no default VPC. Set {key}.")
    vpcs = sorted({subnet["VpcId"] for subnet in found})
    if len(vpcs) > 1:
        raise AwsError(f"{key} are in {' and '.join(vpcs)}. Keep those of one VPC.")
    by_zone: dict[str, str] = {}
    for subnet in found:
        zone, own = subnet["AvailabilityZone"], subnet["SubnetId"]
        if (first := by_zone.setdefault(zone, own)) != own:
            raise AwsError(
                f"{first} and {own} are both in {zone}, for which EC2 would refuse every launch. "
                f"Keep one for each zone in {key}."
            )
    public = frozenset(subnet["SubnetId"] for subnet in found if subnet["MapPublicIpOnLaunch"])
    return Network(vpcs[0], tuple(ids), public)


def route_cautions(account: Account, pool: PoolSettings, network: Network) -> Iterator[Caution]:
    """Only for subnets that the user chose. An instance with no way out is billed until its boot fails."""
    if not pool.subnets:
        return
    pages = account.client("ec2").get_paginator("describe_route_tables")
    tables = pages.paginate(Filters=[{"Name": "vpc-id", "Values": [network.vpc]}]).search("RouteTables")
    routes: dict[str, list[dict[str, Any]]] = {
        "main" if link.get("Main") else link.get("SubnetId", ""): table["Routes"]
        for table in tables
        for link in table["Associations"]
    }
    for subnet in network.subnets:
        own = routes.get(subnet, routes.get("main", []))
        way = next((each for each in own if each.get("DestinationCidrBlock") == "0.0.0.0/0"), None)
        if way is None or way.get("State") == "blackhole":
            fix = "has no route to the internet. Route 0.0.0.0/0 to a NAT gateway or an internet gateway."
        elif way.get("GatewayId", "").startswith("igw-") and subnet not in network.public:
            fix = (
                "gives no public address, which its internet gateway needs. Run: aws ec2 "
                f"modify-subnet-attribute --region {account.region} --subnet-id {subnet} "
                "--map-public-ip-on-launch"
            )
        else:
            continue
        yield Caution("no-way-out", f"Instances of {pool.spec.name} cannot boot in {subnet}: it {fix}")
