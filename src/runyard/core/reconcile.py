"""What an agent does next, given what the controller wants and what the host shows."""

from collections.abc import Mapping

from runyard.core.hosts import JOBLESS, Desired, Phase, RunnerOrder, RunnerReport
from runyard.core.values import value

KILL_AFTER_S = 30.0
_WORKING = Phase.WORKING  # most runners are, and a look-up on the enum for each is slow enough to show


@value
class Start:
    """Claim a slot in the ledger and launch. From here on the runner is observed, even if refused."""

    order: RunnerOrder


@value
class Signal:
    """End an idle listener. Look once more for a job first, and do nothing if there is one."""

    name: str
    kill: bool


@value
class Narrow:
    """Count the runner in the lanes of the job that it took."""

    name: str
    lanes: frozenset[str]


@value
class Clean:
    """End leftover processes and remove the keys; only then free the slot and the work folder."""

    name: str


@value
class Forget:
    name: str


Chore = Start | Signal | Narrow | Clean | Forget


def reconcile(desired: Desired | None, observed: Mapping[str, RunnerReport], now: float) -> list[Chore]:
    """`desired` is None until a controller has spoken. A live runner with no order is left alone."""
    ordered = desired.runners if desired else ()
    # One that is at work, with no lane to give up, needs nothing.
    unsettled = {name: seen for name, seen in observed.items() if seen.phase is not _WORKING or seen.lanes}
    orders = {order.name: order for order in ordered if order.jit_config or order.name in unsettled}
    chores: list[Chore] = []
    for name, seen in unsettled.items():
        order = orders.get(name)
        if seen.phase is Phase.DOWN:
            chores.append(Clean(name))
        elif seen.phase is Phase.EXITED:
            # Kept while it is ordered, so that a repeated order cannot start it twice.
            if desired and not order:
                chores.append(Forget(name))
        elif order and order.stop:
            if seen.phase in JOBLESS and (
                seen.signalled_at is None or now >= seen.signalled_at + KILL_AFTER_S
            ):
                chores.append(Signal(name, kill=seen.signalled_at is not None))
        elif order and order.lanes < seen.lanes:
            chores.append(Narrow(name, order.lanes))
    for name, order in orders.items():
        if order.jit_config and not order.stop and name not in observed:
            chores.append(Start(order))
    return chores
