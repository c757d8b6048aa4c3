"""A pool of rented instances, as the user asked for it."""

import re
from enum import StrEnum

from runyard.core.hosts import HostSpec
from runyard.core.values import value

DISK_FLOOR_GB = 5.0  # the smallest disk has 30
_INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,17}")


class Market(StrEnum):
    SPOT = "spot"
    SPOT_THEN_ON_DEMAND = "spot-then-on-demand"
    ON_DEMAND = "on-demand"


class Growth(StrEnum):
    DEFAULT = "default"
    CLASSIC = "classic"  # one more instance only once all the others are up and full


@value
class PoolSpec:
    name: str
    labels: frozenset[str]  # all that a job may ask for: self-hosted, OS and architecture included
    arch: str = "x64"
    slots: int = 6  # of each instance
    min: int = 0
    max: int = 2
    market: Market = Market.SPOT
    monthly_budget_usd: float | None = None
    hourly_usd: float = 0  # of an instance whose price the cloud does not give
    growth: Growth = Growth.DEFAULT
    idle_s: float | None = None  # of the oldest instance; None leaves it to `growth`
    burst_idle_s: float | None = None  # of the others
    boot_deadline_s: float = 900
    warm: bool = True

    def host_spec(self, name: str) -> HostSpec:
        return HostSpec(
            name, self.slots, "linux", self.arch, self.labels, warm=self.warm, min_free_disk_gb=DISK_FLOOR_GB
        )


@value
class Reruns:
    """Which jobs are run again when their runner is lost."""

    pools: bool = True
    own_hosts: bool = False
    max_attempt: int = 3


def is_instance_id(name: str) -> bool:
    """An instance is a host that goes by its id. No other host may have such a name."""
    return _INSTANCE_ID.fullmatch(name) is not None
