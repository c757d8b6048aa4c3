"""An operator's commands to pools."""

import math
from typing import assert_never

from runyard.core.commands import PoolCommand, Refused, RetireInstance, SleepPool, WakePool
from runyard.core.fleet import Fleet
from runyard.core.history import Decision
from runyard.core.model import Host
from runyard.core.reasons import Reason
from runyard.core.record import instances
from runyard.core.rental import Pool

WOKEN_FOR_S = 1200.0  # once they have booted


def obey(fleet: Fleet, command: PoolCommand) -> list[str]:
    fleet.rematch = True
    match command:
        case WakePool():
            return _wake(fleet, _pools(fleet, command.pool), command.count)
        case SleepPool():
            return [
                line for pool in _pools(fleet, command.pool) for line in _sleep(fleet, pool, command.force)
            ]
        case RetireInstance():
            if (host := fleet.instances.get(command.instance_id.strip().lower())) is None:
                raise Refused(
                    f"This fleet has no instance {command.instance_id!r}. See `runyard pool status`."
                )
            return [_retire(fleet, host, command.force)]
        case _:
            assert_never(command)


def _pools(fleet: Fleet, name: str) -> list[Pool]:
    if not fleet.pools:
        raise Refused("There is no pool. Add a [pools.NAME] table, and run `runyard aws deploy`.")
    if name and name.lower() not in fleet.pools:
        raise Refused(f"There is no pool {name!r}. The pools are: {', '.join(fleet.pools)}.")
    return [fleet.pools[name.lower()]] if name else list(fleet.pools.values())


def _set_woken(fleet: Fleet, pool: Pool, count: int) -> None:
    fleet.mark(f"woken {pool.subject} {pool.woken_to}", None)
    pool.woken_to, pool.woken_until = count, fleet.now + pool.boot_s + WOKEN_FOR_S if count else -math.inf
    fleet.mark(f"woken {pool.subject} {count}", pool.woken_until if count else None)
    pool.dormant = not count
    fleet.mark(f"dormant {pool.subject}", None if count else fleet.now)
    action = "wake-pool" if count else "sleep-pool"
    fleet.outcome.history.append(Decision(fleet.now, action, Reason.OPERATOR, detail=pool.name))


def _wake(fleet: Fleet, pools: list[Pool], count: int) -> list[str]:
    if len(pools) > 1:
        raise Refused(f"Name one pool with --pool: {', '.join(fleet.pools)}.")
    [pool] = pools
    if not 1 <= count <= pool.spec.max or pool.retired:
        raise Refused(f"{pool.name} can have from 1 to its max of {pool.spec.max} instances.")
    if pool.is_over_budget(fleet.now):
        raise Refused(f"{pool.name} has spent this month's budget. Raise its monthly_budget_usd first.")
    _set_woken(fleet, pool, count)
    instances.count_duds(fleet, pool, 0)
    pool.retry_at = -math.inf
    minutes = (pool.woken_until - fleet.now) / 60
    return [f"{pool.name} will have at least {count} for the next {minutes:.0f} minutes."]


def _sleep(fleet: Fleet, pool: Pool, force: bool) -> list[str]:
    _set_woken(fleet, pool, 0)
    lines = [_retire(fleet, fleet.hosts[name], force) for name in pool.instances]
    return [*lines, f"{pool.name} sleeps until a job is queued for it."]


def _retire(fleet: Fleet, host: Host, force: bool) -> str:
    instances.dismiss(fleet, host, Reason.FORCED if force else Reason.OPERATOR)
    if not host.jobs:
        return f"{host.name} is ending."
    if force:
        return f"{host.name} is ending, and its jobs with it: {host.jobs}."
    return f"{host.name} takes no new job, and ends after those that it has: {host.jobs}."
