"""Whose turn it is: the highest priority, then the repo that holds the fewest slots, then the oldest job."""

import heapq
from collections.abc import Callable

from runyard.core.model import Demand, Kind
from runyard.core.planner.draft import Draft

Serve = Callable[[Demand], bool]


def take_turns(
    draft: Draft,
    server_for: Callable[[Kind], Serve],
    spent: bool = False,
    is_spent: Callable[[], bool] = lambda: False,
) -> None:
    """Offer queued jobs in turn. What cannot serve a job cannot serve those of its kind behind it.

    When calls or slots are `spent`, or once `is_spent`, only a scope with a spare runner can be served.
    """
    fleet, policy = draft.fleet, draft.policy
    heads = [
        (-policy.terms(*kind).priority, draft.load(kind[0]), queue[0], 0, kind)
        for kind, queue in fleet.queues.items()
        if (not spent or _has_spare(draft, kind[0])) and fleet.serves(kind[0])
    ]
    heapq.heapify(heads)
    servers: dict[Kind, Serve] = {}
    while heads:
        rank, load, place, index, kind = heads[0]
        if load != (load := draft.load(kind[0])):
            heapq.heapreplace(heads, (rank, load, place, index, kind))
            continue
        if kind not in servers:
            servers[kind] = server_for(kind)
        serve, queue = servers[kind], fleet.queues[kind]
        served = place[1] in draft.served or serve(fleet.jobs[place[1]])
        if served and index + 1 < len(queue):
            heapq.heapreplace(heads, (rank, draft.load(kind[0]), queue[index + 1], index + 1, kind))
        else:
            heapq.heappop(heads)
        if heads and not spent and (spent := is_spent()):
            heads = sorted(head for head in heads if _has_spare(draft, head[4][0]))


def _has_spare(draft: Draft, repo: str) -> bool:
    spare = draft.fleet.spare
    return bool(spare) and not draft.settled.issuperset(spare.get(draft.policy.scope_of(repo), ()))
