"""A pool as others run one: standing runners that GitHub picks among, and a timer that looks for idleness.

runyard does neither, so the replay imposes both on the controller's state, between its steps.
"""

import math
from functools import partial
from random import Random

from runyard.admission import HOST
from runyard.config.scenario import ReplayTable
from runyard.core.fleet import Fleet, Outcome
from runyard.core.planner.keeping import idle_window_s
from runyard.replay.world import World


def model_standing_pools(world: World, table: ReplayTable) -> None:
    for name, model in table.pools.items():
        if model.scatter:
            world.delays.gather_s = 0  # each job then has a step, and so a draw, of its own
            world.controller.observers.append(partial(_draw_instance, name, Random(table.seed)))
        if model.idle_check_s:
            world.controller.observers.append(partial(_await_checks, name, model.idle_check_s))


def _draw_instance(pool: str, random: Random, fleet: Fleet, _facts: object, outcome: Outcome) -> None:
    """Put the instance of any one free slot first among the pool's, where the next job will go."""
    if not outcome.changes:
        return
    hosts = [fleet.hosts[name] for name in fleet.pools[pool].instances]
    if free := [host for host in hosts if not host.closed for _ in range(host.spec.slots - host.used[HOST])]:
        drawn = random.choice(free)
        first = min(map(fleet.tiers.index, hosts))
        fleet.tiers.remove(drawn)
        fleet.tiers.insert(first, drawn)


def _await_checks(name: str, every_s: float, fleet: Fleet, _facts: object, outcome: Outcome) -> None:
    """Date each idle instance's idleness so that its window ends at a check."""
    if not outcome.changes:
        return
    pool = fleet.pools[name]
    for place, instance in enumerate(pool.instances.values()):
        if instance.idle_since is not None and instance.ready_at is not None:
            up_s = instance.idle_since + idle_window_s(pool, place) - instance.ready_at
            instance.idle_since += math.ceil(up_s / every_s - 1e-6) * every_s - up_s
