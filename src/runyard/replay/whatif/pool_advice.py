"""Settings of pools that meet a wait target, found one setting at a time.

An instance's price is taken to follow its slots. An own machine and a new pool are shown but never chosen,
since the price of the one and the wish for the other are not known.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from runyard.config.pool_tables import MOST_INSTANCES, PoolTable, pool_spec
from runyard.core.pools import Growth, PoolSpec
from runyard.core.rules import Mode
from runyard.replay.whatif.setup import Machine, Setup

BAKED_BOOT_S = 45.0  # assumed: what others report of a tuned image
LONG_WINDOWS_S = ((3600.0, 1800.0), (14_400.0, 3600.0))  # of the oldest instance, and of the others
MOST_SLOTS = 32

Rank = tuple[bool, float, float]  # whether it misses the target, and then what ranks it: lower is better
Judge = Callable[[Setup], Rank]


def tuned(setup: Setup, judge: Judge, peak_jobs: dict[str, int]) -> Setup:
    """A baked image rests on an assumption, so it is chosen only if nothing else will do."""
    best, baked = _descend(setup, judge, peak_jobs), _baked(setup)
    if not judge(best)[0]:
        judge(_baked(best))
        return best
    return best if baked == setup else min(best, _descend(baked, judge, peak_jobs), key=judge)


def with_own_machine(setup: Setup) -> Setup:
    """As large as an instance of the first pool."""
    spec = setup.policy.pools[0].host_spec(_unused("new-machine", setup))
    return replace(setup, machines=(*setup.machines, Machine(replace(spec, warm=True), Mode.OFF)))


def with_pool(setup: Setup, peak_jobs: int) -> Setup | None:
    """It has the labels of the hosts that are like an instance. None if there is no such host."""
    pool = pool_spec(_unused("ec2", setup), PoolTable(labels=[]))
    alike = [each.spec.labels for each in setup.machines if pool.labels <= each.spec.labels]
    if not (alike or setup.table.ignore_labels):
        return None
    pool = replace(pool, labels=pool.labels.union(*alike), max=_enough(pool, peak_jobs))
    return setup.with_pool(pool)


def _descend(setup: Setup, judge: Judge, peak_jobs: dict[str, int]) -> Setup:
    for pool in setup.policy.pools:
        for step in (_maxima, _growths, _sizes, _windows, _minima):
            best = next(each for each in setup.policy.pools if each.name == pool.name)
            tried = step(best, setup.boot_s[pool.name], peak_jobs[pool.name], judge(setup)[0])
            setup = min((setup, *map(setup.with_pool, tried)), key=judge)
        # A size that helped a little while the target was missed may not be needed to meet it.
        best = next(each for each in setup.policy.pools if each.name == pool.name)
        as_large = replace(best, slots=pool.slots, max=max(best.min, pool.max), hourly_usd=pool.hourly_usd)
        setup = min(setup, setup.with_pool(as_large), key=judge)
    return setup


def _maxima(pool: PoolSpec, _boot_s: float, peak_jobs: int, missed: bool) -> Iterator[PoolSpec]:
    most = _enough(pool, peak_jobs)
    if missed and most > pool.max:
        yield from (replace(pool, max=count) for count in ((pool.max + most + 1) // 2, most))
    elif not missed and (fewer := min(most, pool.max) * 2 // 3) >= max(1, pool.min):
        yield replace(pool, max=fewer)


def _growths(pool: PoolSpec, _boot_s: float, _peak_jobs: int, _missed: bool) -> Iterator[PoolSpec]:
    return (replace(pool, growth=growth) for growth in Growth if growth is not pool.growth)


def _sizes(pool: PoolSpec, _boot_s: float, _peak_jobs: int, _missed: bool) -> Iterator[PoolSpec]:
    for slots in (pool.slots // 2, pool.slots * 2):
        if 1 <= slots <= MOST_SLOTS:
            share = slots / pool.slots
            most = min(MOST_INSTANCES, max(pool.min, math.ceil(pool.max / share)))
            yield replace(pool, slots=slots, max=most, hourly_usd=round(pool.hourly_usd * share, 6))


def _windows(pool: PoolSpec, boot_s: float, _peak_jobs: int, missed: bool) -> Iterator[PoolSpec]:
    short_s = max(60.0, float(round(boot_s)))
    for idle_s, burst_idle_s in LONG_WINDOWS_S if missed else ((short_s, short_s),):
        yield replace(pool, idle_s=idle_s, burst_idle_s=burst_idle_s)


def _minima(pool: PoolSpec, _boot_s: float, peak_jobs: int, missed: bool) -> Iterator[PoolSpec]:
    most = min(pool.max, _enough(pool, peak_jobs))
    for count in (1, (most + 1) // 2) if missed else (0,):
        if count <= pool.max:
            yield replace(pool, min=count)


def _baked(setup: Setup) -> Setup:
    return replace(setup, boot_s={name: min(boot_s, BAKED_BOOT_S) for name, boot_s in setup.boot_s.items()})


def _enough(pool: PoolSpec, peak_jobs: int) -> int:
    return min(MOST_INSTANCES, max(1, math.ceil(peak_jobs / pool.slots)))


def _unused(name: str, setup: Setup) -> str:
    return _unused(f"{name}-2", setup) if name in setup.slots else name
