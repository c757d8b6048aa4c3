"""The cheapest pools, slots and order of tiers that meet a wait target, in few replays.

A host's price is taken to follow its slots. Among setups of one cost, the one with the fewest slots wins.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from runyard.core.rules import Mode
from runyard.replay.trace import TraceJob
from runyard.replay.whatif.figures import Result, peak_overlap
from runyard.replay.whatif.pool_advice import Rank, tuned, with_own_machine, with_pool
from runyard.replay.whatif.reading import read_for
from runyard.replay.whatif.setup import Machine, Setup

Slots = dict[str, int]  # by host, in tier order
# Jobs by the hosts and pools that can run them: when each was queued, and how long it ran.
Work = dict[frozenset[str], list[tuple[float, float]]]
_START_UP_S = 60  # a slot is taken for a little longer than its job runs


@dataclass(frozen=True, slots=True)
class Advice:
    met: bool
    setup: Setup  # if none meets the target, the one that came closest
    result: Result
    replays: int
    options: list[tuple[Setup, Result]]  # the others tried that have pools


def advise(
    setup: Setup,
    current: Result,
    recorded: Sequence[TraceJob],
    target_p95_s: float,
    play: Callable[[Setup], Result],
) -> Advice:
    """With pools, the hosts are left as they are unless no pool can meet the target."""
    trials, work = _Trials(setup, current, target_p95_s, play), _work(setup, recorded)
    best = setup
    if setup.policy.pools:
        peaks = {
            pool.name: _peak([job for hosts, jobs in work.items() if pool.name in hosts for job in jobs])
            for pool in setup.policy.pools
        }
        best = tuned(setup, trials.rank, peaks)
        trials.result(with_own_machine(setup))
    elif not trials.meets(setup):
        peak = _peak([job for jobs in work.values() for job in jobs])
        if pooled := with_pool(setup, peak - sum(setup.slots.values())):
            trials.result(pooled)
    if not setup.policy.pools or (setup.machines and not trials.meets(best)):
        search = _Search(setup, work, trials)
        found = [resized(setup, search.smallest(order)) for order in _orders(setup)]
        best = min(*found, best, key=trials.rank) if setup.policy.pools else min(found, key=trials.rank)
    options = [each for each in trials.done[1:] if each[0] != best and _tells_of_pools(each[0], setup)]
    return Advice(trials.meets(best), best, trials.result(best), len(trials.done), options)


def _tells_of_pools(tried: Setup, setup: Setup) -> bool:
    """Unlike a step of the search for slots."""
    same = (tried.policy.pools, tried.boot_s, len(tried.machines))
    return same != (setup.policy.pools, setup.boot_s, len(setup.machines))


def _work(setup: Setup, recorded: Sequence[TraceJob]) -> Work:
    work: Work = {}
    reading = read_for(setup, recorded)
    for job in filter(reading.plays, reading.jobs):
        hosts = frozenset(reading.hosts_for[job.repo, job.labels])
        work.setdefault(hosts, []).append((job.queued_at, (job.completed_at or 0) - (job.started_at or 0)))
    return work


def _peak(jobs: list[tuple[float, float]]) -> int:
    return peak_overlap([at for at, _ in jobs], [at + ran_s + _START_UP_S for at, ran_s in jobs])


def resized(setup: Setup, slots: Slots) -> Setup:
    before = {machine.spec.name: machine for machine in setup.machines}
    machines = tuple(
        replace(
            before[name],
            spec=replace(before[name].spec, slots=count),
            cost_per_hour=round(_slot_price(before[name]) * count, 6),
        )
        if count != before[name].spec.slots
        else before[name]
        for name, count in slots.items()
    )
    order = (
        setup.policy.tier_order
        if list(slots) == list(before)
        else (*slots, *(name for name in setup.policy.tier_order if name in setup.boot_s))
    )
    return replace(setup, machines=machines, policy=replace(setup.policy, tier_order=order))


def _slot_price(machine: Machine) -> float:
    return machine.cost_per_hour / max(1, machine.spec.slots)


def _orders(setup: Setup) -> Iterator[Slots]:
    cheapest_first = tuple(sorted(setup.machines, key=_slot_price))
    for machines in (
        (setup.machines,) if cheapest_first == setup.machines else (setup.machines, cheapest_first)
    ):
        yield {machine.spec.name: machine.spec.slots for machine in machines}


class _Trials:
    """Replays each setup once."""

    def __init__(
        self, setup: Setup, current: Result, target_p95_s: float, play: Callable[[Setup], Result]
    ) -> None:
        self.done = [(setup, current)]
        self.target_p95_s = target_p95_s
        self._play = play

    def result(self, setup: Setup) -> Result:
        result = next((result for tried, result in self.done if tried == setup), None)
        if result is None:
            self.done.append((setup, result := self._play(setup)))
        return result

    def meets(self, setup: Setup) -> bool:
        p95_s = self.result(setup).figures.wait_p95_s
        return p95_s is not None and p95_s <= self.target_p95_s

    def rank(self, setup: Setup) -> Rank:
        figures = self.result(setup).figures
        if self.meets(setup):
            return False, figures.cost, sum(machine.spec.slots for machine in setup.machines)
        return True, figures.wait_p95_s or 0, figures.wait_mean_s or 0


class _Search:
    def __init__(self, setup: Setup, work: Work, trials: _Trials) -> None:
        self._setup = setup
        self._work = work
        self._trials = trials

    def meets(self, slots: Slots) -> bool:
        return self._trials.meets(resized(self._setup, slots))

    def smallest(self, slots: Slots) -> Slots:
        """Grow to what the history could ever use if need be, then take slots from the last tier first."""
        if not self.meets(slots):
            slots = {name: max(count, self._most(name, slots)) for name, count in slots.items()}
            if not self.meets(slots):
                return slots
        settled: set[frozenset[frozenset[str]]] = set()  # kinds of host of which no slot more can go
        for name in reversed(list(slots)):
            work = frozenset(hosts for hosts in self._work if name in hosts)
            if work in settled:
                continue
            low, high = min(self._least(name, slots), slots[name]), slots[name]
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if self.meets(slots | {name: middle}) else (middle + 1, high)
            slots = slots | {name: high}
            if high:
                settled.add(work)
        return slots

    def _most(self, name: str, slots: Slots) -> int:
        """Enough that no job waits for a slot, of those for which this host is the last resort."""
        jobs = [
            job
            for hosts, jobs in self._work.items()
            if [each for each in slots if each in hosts][-1:] == [name]
            for job in jobs
        ]
        return _peak(jobs)

    def _least(self, name: str, slots: Slots) -> int:
        """With fewer, some job would have no host, or too many would be late even if run back to back."""
        machine = next(each for each in self._setup.machines if each.spec.name == name)
        least = int(bool(machine.standing or machine.standing_per_repo))
        if least and machine.admission_mode is not Mode.ENFORCE:
            return slots[name]  # its standing runners would run as many jobs on fewer slots
        for hosts, jobs in self._work.items():
            if name in hosts and hosts <= slots.keys():
                durations = sorted(ran_s for _, ran_s in jobs)
                late = math.ceil(0.05 * sum(map(len, self._work.values())))
                span_s = jobs[-1][0] - jobs[0][0] + self._trials.target_p95_s + durations[-1] + 1
                needed = max(1, math.ceil(sum(durations[:-late]) / span_s))
                least = max(least, needed - sum(slots[each] for each in hosts - {name}))
        return least
