"""Where each pool's instances go."""

from dataclasses import dataclass

from runyard.aws.account import Account, AwsError
from runyard.config.settings import PoolSettings


@dataclass(frozen=True, slots=True)
class Network:
    vpc: str
    subnets: tuple[str, ...]
    public: bool  # some subnet gives its instances a public address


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
    return Network(vpcs[0], tuple(ids), any(subnet["MapPublicIpOnLaunch"] for subnet in found))
