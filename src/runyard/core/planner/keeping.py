"""How much of a pool is worth paying for."""

import math

from runyard.core.habits import rank_of
from runyard.core.pools import Growth
from runyard.core.rental import Pool

CLASSIC_IDLE_S = 1200.0
CLASSIC_BURST_IDLE_S = 600.0
# Jobs come and go by chance, so within one boot their number swings by about the square root of itself, and
# of the boot's length. This is the spare slots for one job and a boot of one second.
HEADROOM = 0.078


def instances_worth_having(pool: Pool, jobs: int, now: float) -> int:
    """Headroom never takes a pool to a size that its work has not needed lately."""
    slots = pool.spec.slots
    needed = math.ceil(jobs / slots)
    if pool.spec.growth is Growth.CLASSIC or pool.dormant or pool.is_over_budget(now):
        return needed
    worth = math.ceil((jobs + HEADROOM * math.sqrt(jobs * pool.boot_s)) / slots)
    while worth > needed and not pool.habits.has_reached(worth, now):
        worth -= 1
    return worth


def idle_window_s(pool: Pool, place: int) -> float:
    """`place` is the instance's among those that stay, from 0 for the oldest."""
    given_s = pool.spec.burst_idle_s if place else pool.spec.idle_s
    if given_s is not None:
        return given_s
    if pool.spec.growth is Growth.CLASSIC:
        return CLASSIC_BURST_IDLE_S if place else CLASSIC_IDLE_S
    return pool.habits.window_s(rank_of(place), pool.boot_s)
