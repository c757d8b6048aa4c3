"""What is asked of the cloud, and what it says. Each call has one answer: its own kind, or `CloudFailed`."""

from runyard.core.reasons import Problem, Reason
from runyard.core.values import value


@value
class StartInstances:
    """Safe to repeat: the same token starts nothing more, and is answered as it was the first time."""

    fleet_id: str
    pool: str
    token: str  # up to 64 ASCII characters, with no space
    count: int
    spot: bool


@value
class EndInstance:
    pool: str
    instance_id: str
    reason: Reason
    keep_boot_log: bool = False  # saved first, where there is one; never a cause for the call to fail


@value
class ListInstances:
    """Those that carry the fleet's id, of every pool, the lately ended included."""

    fleet_id: str


CloudCall = StartInstances | EndInstance | ListInstances


@value
class Rented:
    """An instance as the cloud lists it."""

    id: str
    pool: str
    launched_at: float
    spot: bool
    instance_type: str = ""
    hourly_usd: float | None = None
    ended: bool = False  # or shutting down
    reclaimed: bool = False


@value
class InstancesStarted:
    """The cloud has decided. `problem` says why there are fewer than were asked for, which may be none."""

    call: StartInstances
    instances: tuple[Rented, ...]
    problem: Problem | None = None


@value
class InstanceEnded:
    call: EndInstance


@value
class InstancesListed:
    """An instance may be missing for some minutes after its launch."""

    call: ListInstances
    instances: tuple[Rented, ...]


@value
class CloudFailed:
    """The call may have taken effect all the same."""

    call: CloudCall
    problem: Problem


@value
class ReclaimWarned:
    """From the cloud or from the instance's own agent, so it may come twice, or be about a stranger's."""

    instance_id: str


CloudFact = InstancesStarted | InstanceEnded | InstancesListed | CloudFailed | ReclaimWarned
