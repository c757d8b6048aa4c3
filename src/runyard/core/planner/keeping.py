"""How much of a pool is worth paying for with no job on it."""

from runyard.core.fleet import Fleet
from runyard.core.pools import Growth
from runyard.core.rental import Pool

CLASSIC_IDLE_S = 1200.0
CLASSIC_BURST_IDLE_S = 600.0


def slots_worth_having(fleet: Fleet, pool: Pool) -> int:
    if pool.spec.growth is Growth.CLASSIC or pool.dormant:
        return 0
    return 0


def idle_window_s(pool: Pool, place: int) -> float:
    """`place` is the instance's among those that stay, the oldest first."""
    given_s = pool.spec.burst_idle_s if place else pool.spec.idle_s
    if given_s is not None:
        return given_s
    return CLASSIC_BURST_IDLE_S if place else CLASSIC_IDLE_S
