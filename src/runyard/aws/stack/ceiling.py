"""The most that a month can cost. Prices other than an instance's are those of us-east-1."""

from collections.abc import Iterator
from dataclasses import dataclass

from runyard.aws.letters import READ_ORDERS_EVERY_S
from runyard.aws.stack.template import FUNCTION_MB
from runyard.config.settings import AwsSettings, PoolSettings

MONTH_H = 744
DISK_GB_MONTHLY_USD = 0.08
ADDRESS_HOURLY_USD = 0.005
LAMBDA_GB_HOURLY_USD = 0.06
ALARM_MONTHLY_USD = 0.10
READ_USD = 0.125e-6


@dataclass(frozen=True, slots=True)
class Charge:
    what: str
    usd: float


def charges(aws: AwsSettings, public: set[str]) -> Iterator[Charge]:
    """`public` names the pools whose instances may get a public address."""
    for pool in aws.pools:
        spec, hours = pool.spec, pool.spec.max * MONTH_H
        yield Charge(
            f"{spec.name}: instances, {spec.max} for {MONTH_H} h at ${spec.hourly_usd:.2f}",
            hours * spec.hourly_usd,
        )
        yield Charge(
            f"{spec.name}: their {pool.disk_gb} GB disks", spec.max * pool.disk_gb * DISK_GB_MONTHLY_USD
        )
        if spec.name in public:
            yield Charge(f"{spec.name}: their public addresses", hours * ADDRESS_HOURLY_USD)
        yield Charge(f"{spec.name}: their reads from DynamoDB", hours * 3600 / READ_ORDERS_EVERY_S * READ_USD)
    if aws.serverless:
        yield Charge(
            "the controller's Lambda, never idle", MONTH_H * FUNCTION_MB / 1024 * LAMBDA_GB_HOURLY_USD
        )
        yield Charge("its alarm", ALARM_MONTHLY_USD)


def caveats(aws: AwsSettings) -> Iterator[str]:
    yield (
        "An instance's price is its pool's hourly_usd, by default a guess at the on-demand price of a "
        "general-purpose type: set it for other types. Spot costs less."
    )
    yield from map(_budget, aws.pools)
    yield "Not counted: data transfer, NAT gateways, baked images, logs, and requests by jobs or strangers."


def _budget(pool: PoolSettings) -> str:
    name, usd = pool.spec.name, pool.spec.monthly_budget_usd
    if usd is None:
        return f"{name} has no monthly_budget_usd, so only its max limits it."
    return (
        f"{name} launches nothing once its instances have cost ${usd:,.2f} in a month. That ends no job and "
        "no busy instance, and counts neither disks, addresses nor the Lambda."
    )
