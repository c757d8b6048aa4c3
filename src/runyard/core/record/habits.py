"""A pool's habits, kept in the journal so that a restart need not learn them again."""

from runyard.core.actions import Gauge
from runyard.core.fleet import Fleet
from runyard.core.habits import WINDOWS_S, rank_of
from runyard.core.rental import Pool


def gauged(fleet: Fleet, action: Gauge) -> None:
    pool = fleet.pools[action.pool]
    habits = pool.habits
    for level in range(action.level + 1, habits.level + 1):
        habits.left_at[level] = fleet.now
        fleet.mark(f"lull {pool.subject} {level}", fleet.now)
    for level in range(habits.level + 1, action.level + 1):
        left_at = habits.left_at.pop(level, None)
        fleet.mark(f"lull {pool.subject} {level}", None)
        if left_at is not None and fleet.now - left_at > WINDOWS_S[0]:  # any window outlasts a shorter one
            rank = rank_of(level - 1)
            habits.learn(rank, fleet.now - left_at)
            for index, count in enumerate(habits.lulls[rank]):
                fleet.mark(f"lulls {pool.subject} {rank} {index}", count or None)
    habits.level = action.level
    fleet.mark(f"level {pool.subject}", action.level or None)


def restore(fleet: Fleet) -> None:
    pools = {pool.subject: pool for pool in fleet.pools.values()}
    for key, at in fleet.marks.items():
        kind, subject, *about = key.split()
        if subject in pools:
            _restore(pools[subject], kind, about, at)


def _restore(pool: Pool, kind: str, about: list[str], at: float) -> None:
    if kind == "level":
        pool.habits.level = int(at)
    elif kind == "lull":
        pool.habits.left_at[int(about[0])] = at
    elif kind == "lulls":
        pool.habits.lulls[int(about[0])][int(about[1])] = at
