"""The tables of EC2 pools. Their defaults are the core's."""

import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, PlainValidator

from runyard.config.fields import FilePath, Label, Seconds, Table
from runyard.config.settings import AwsSettings, PoolSettings
from runyard.core.pools import Growth, Market, PoolSpec, Reruns

E = TypeVar("E", bound=StrEnum)

MOST_INSTANCES = 1000
MOST_TYPES = 20  # types times subnets must stay within EC2's 300 overrides
MOST_SUBNETS = 15
VCPU_HOURLY_USD = 0.06  # a little over the on-demand price of general-purpose types
_POOL = PoolSpec("", frozenset())
_RERUNS = Reruns()
_TYPE = r"[a-z][a-z0-9-]*\d[a-z0-9-]*\.[a-z0-9-]+"
_GRAVITON = re.compile(r"a1\.|[a-z]+\d+g")


def _shaped(pattern: str, what: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, lowered := text.strip().lower()):
            raise ValueError(f'{text!r} is not {what}; write it as in "{example}"')
        return lowered

    return AfterValidator(check)


def _one_of(kind: type[E]) -> Callable[[object], E]:
    def check(written: object) -> E:
        text = written.strip().lower().replace("_", "-") if isinstance(written, str) else ""
        if text not in tuple(kind):
            raise ValueError("must be " + " or ".join(f'"{member}"' for member in kind))
        return kind(text)

    return check


def arch_of(instance_type: str) -> str:
    return "arm64" if _GRAVITON.match(instance_type) else "x64"


def vcpus_of(instance_type: str) -> int:
    """From its size, which holds for all but a few small and bare-metal types."""
    size = re.search(r"(\d*)xl(arge)?$", instance_type)
    return 4 * int(size[1] or 1) if size else 192 if "metal" in instance_type else 2


def _alike(types: list[str]) -> list[str]:
    if not 1 <= len(types) <= MOST_TYPES:
        raise ValueError(f"must list from 1 to {MOST_TYPES} types")
    if len({*map(arch_of, types)}) > 1:
        raise ValueError("mixes Arm and x86 types, which no one image boots; make two pools")
    return list(dict.fromkeys(types))


def _few(subnets: list[str]) -> list[str]:
    if len(subnets) > MOST_SUBNETS:
        raise ValueError(f"must list at most {MOST_SUBNETS} subnets")
    return list(dict.fromkeys(subnets))


MAX_AWS_NAME_LENGTH = 24
_AWS_NAME = rf"[a-z][a-z0-9-]{{0,{MAX_AWS_NAME_LENGTH - 1}}}"
_NAMED = f"a name of up to {MAX_AWS_NAME_LENGTH} letters, digits and '-', starting with a letter"
PoolName = Annotated[str, _shaped(_AWS_NAME, _NAMED, "big-linux")]


class PoolTable(Table):
    labels: list[Label] | None = Field(
        default=None,
        json_schema_extra={"default_text": "the pool's name"},
        description="Labels that jobs may ask for, besides `self-hosted`, `linux` and the architecture.",
    )
    region: Annotated[str, _shaped(r"[a-z]+(-[a-z]+)+-\d+", "a region", "us-east-1")] | None = Field(
        default=None,
        json_schema_extra={"default_text": "that of the AWS profile"},
        description="All pools share one region.",
    )
    instance_types: Annotated[
        list[Annotated[str, _shaped(_TYPE, "an instance type", "m6a.4xlarge")]], AfterValidator(_alike)
    ] = Field(
        default=["m6a.4xlarge", "m6i.4xlarge", "m7i.4xlarge"],
        description="EC2 picks among them by price and spare capacity. More types mean fewer reclaims.",
    )
    subnets: Annotated[
        list[Annotated[str, _shaped(r"subnet-[0-9a-f]+", "a subnet's id", "subnet-0a1b2c3d")]],
        AfterValidator(_few),
    ] = Field(
        default=[],
        json_schema_extra={"default_text": "those of the default VPC"},
        description="Subnets of one VPC, each with a way out to the internet.",
    )
    image: Annotated[str, _shaped(r"ami-[0-9a-f]+", "an image's id", "ami-0a1b2c3d")] | None = Field(
        default=None,
        json_schema_extra={"default_text": "the newest Amazon Linux 2023"},
        description="The image to boot. `runyard aws bake` sets it.",
    )
    disk_gb: int = Field(default=100, ge=30, le=16384, description="The size of each instance's disk.")
    setup_script: FilePath | None = Field(
        default=None, description="A script that root runs at boot, unless it is baked into the image."
    )
    slots: int = Field(default=_POOL.slots, ge=1, le=64, description="Jobs at once on each instance.")
    min: int = Field(default=_POOL.min, ge=0, description="Instances to keep even when idle.")
    max: int = Field(default=_POOL.max, ge=0, le=MOST_INSTANCES, description="Instances at most.")
    market: Annotated[Market, PlainValidator(_one_of(Market))] = Field(
        default=_POOL.market, description="`spot`, `spot-then-on-demand` or `on-demand`."
    )
    monthly_budget_usd: float | None = Field(
        default=None, ge=0, description="Once a calendar month's instances have cost this, none is launched."
    )
    hourly_usd: float | None = Field(
        default=None,
        ge=0,
        json_schema_extra={"default_text": f"{VCPU_HOURLY_USD} for each vCPU"},
        description="An instance's price, where AWS gives none: on demand, and in a replay.",
    )
    growth: Annotated[Growth, PlainValidator(_one_of(Growth))] = Field(
        default=_POOL.growth,
        description="`default`, or `classic`: one more instance only once the others are up and full.",
    )
    idle_s: Seconds | None = Field(
        default=None,
        json_schema_extra={"default_text": "from boot time and history; 1200 if classic"},
        description="The oldest instance ends after this long with no job.",
    )
    burst_idle_s: Seconds | None = Field(
        default=None,
        json_schema_extra={"default_text": "from boot time and history; 600 if classic"},
        description="The same for the other instances, unless one is kept as headroom.",
    )
    boot_deadline_s: float = Field(
        default=_POOL.boot_deadline_s,
        ge=1,
        le=86400,
        description="An instance that has not reported by then is ended. Allow for the setup script.",
    )
    warm: bool = Field(
        default=_POOL.warm,
        description="Keep runners waiting on the oldest instance, if no host comes before it.",
    )


class AwsTable(Table):
    stack: Annotated[str, _shaped(f"(?=...){_AWS_NAME}", _NAMED.replace("up", "3"), "runyard")] = Field(
        default=AwsSettings().stack, description="The CloudFormation stack's name. Each fleet needs its own."
    )
    controller: Literal["local", "lambda"] = Field(
        default="local",
        description="`local`: `runyard up` drives the pools. `lambda`: the stack itself does.",
    )


class RerunsTable(Table):
    pools: bool = Field(
        default=_RERUNS.pools, description="Re-run jobs whose instance was reclaimed or lost."
    )
    own_hosts: bool = Field(
        default=_RERUNS.own_hosts, description="Re-run jobs whose runner was lost on your own hosts."
    )


def pool_errors(pools: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Checked on the document, because pydantic skips a table's own checks once one of its keys is wrong."""
    names, first_region = set(), None
    for written, pool in pools.items():
        if (name := written.strip().lower()) in names:
            yield ("pools", written), "differs from another pool only in case; rename one of them"
        names.add(name)
        if not isinstance(pool, dict):
            continue
        least, most = pool.get("min", _POOL.min), pool.get("max", _POOL.max)
        if isinstance(least, int) and isinstance(most, int) and least > most >= 0:
            yield ("pools", written, "min"), f"must not be more than max, which is {most}"
        if isinstance(region := pool.get("region"), str):
            first_region = first_region or region.strip().lower()
            if region.strip().lower() != first_region:
                yield ("pools", written, "region"), f"must be {first_region}: all pools share one region"


def pool_spec(name: str, table: PoolTable) -> PoolSpec:
    arch = arch_of(table.instance_types[0])
    labels = frozenset(("self-hosted", "linux", arch, *([name] if table.labels is None else table.labels)))
    guessed_usd = VCPU_HOURLY_USD * max(map(vcpus_of, table.instance_types))
    return PoolSpec(
        name,
        labels,
        arch,
        slots=table.slots,
        min=table.min,
        max=table.max,
        market=table.market,
        monthly_budget_usd=table.monthly_budget_usd,
        hourly_usd=guessed_usd if table.hourly_usd is None else table.hourly_usd,
        growth=table.growth,
        idle_s=table.idle_s,
        burst_idle_s=table.burst_idle_s,
        boot_deadline_s=table.boot_deadline_s,
        warm=table.warm,
    )


def aws_settings(aws: AwsTable, pools: dict[str, PoolTable]) -> AwsSettings:
    return AwsSettings(
        aws.stack,
        aws.controller == "lambda",
        next((pool.region for pool in pools.values() if pool.region), None),
        tuple(
            PoolSettings(
                pool_spec(name, pool),
                tuple(pool.instance_types),
                tuple(pool.subnets),
                pool.image,
                pool.disk_gb,
                pool.setup_script,
            )
            for name, pool in pools.items()
        ),
    )
