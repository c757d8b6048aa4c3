"""One seed: a storm of work, faults and operators' doings, and then a calm in which all must end."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from runyard.core.facts import Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.standing import Activity
from runyard.replay.simulation import quirks
from runyard.replay.simulation.amends import Amends
from runyard.replay.simulation.audit import check_books, leaks
from runyard.replay.simulation.broken import require
from runyard.replay.simulation.custody import Custody
from runyard.replay.simulation.developers import Developers
from runyard.replay.simulation.faults import Faults
from runyard.replay.simulation.fleets import random_world
from runyard.replay.simulation.operators import Operators
from runyard.replay.simulation.promises import Promises, is_eventful
from runyard.replay.simulation.rentals import Rentals
from runyard.replay.simulation.service import Service
from runyard.replay.simulation.storms import Storms
from runyard.replay.standing import StandingRunner

FIRST_POOLED_SEED = 100_000  # this one and all later have pools
STORM_S = 600.0
POOLED_STORM_S = 1200.0  # GitHub takes ten minutes to fail a job whose runner was lost
AFTERMATH_S = 260.0  # the longest that a fault, or what people do, outlasts the storm
SETTLE_WITHIN_S = 2 * 3600.0
PATROL_EVERY_S = 10.0


@dataclass(frozen=True, slots=True)
class Summary:
    hosts: int  # the user's own
    jobs: int
    standing_jobs: int
    instances: int
    reruns: int
    not_rerun: Counter[str]  # killed jobs, by the reason given
    deletes: int
    races_lost: int
    longest_neglect_s: float
    ended_at: float
    events: Counter[str]


def simulate(seed: int) -> Summary:
    """Raises if a promise is broken or anything leaks."""
    try:
        return Simulation(seed).run()
    except Exception as error:
        error.add_note(f"Seed {seed} failed. To repeat it: python -m runyard.replay.simulation {seed}")
        raise


class Simulation:
    def __init__(self, seed: int) -> None:
        # Each party has chances of its own, so that a change to the planner leaves the others' draws alone.
        def chances(party: str) -> Random:
            return Random(f"{party} {seed}")

        random = self._random = chances("fleet")
        pooled = self._pooled = seed >= FIRST_POOLED_SEED
        self._storm_s = POOLED_STORM_S if pooled else STORM_S
        world = self.world = random_world(random, seed, pooled)
        quirks.unsettle(world.github.quirks, chances("quirks"), world.now, self._storm_s)
        self._promises, self._custody, self._service = Promises(world), Custody(world), Service(world)
        world.controller.observers.append(self._check)
        self._faults = Faults(world, chances("faults"), self._custody.patrol)
        self._storms = Storms(world, chances("storms"), self._faults)
        self._rentals = Rentals(world, self._storms.orphans)
        self._amends = Amends(world, self._rentals.forced)
        world.controller.observers.append(world.controller.hold_back)
        self._developers = Developers(world, chances("developers"), fallible=pooled)
        self._operators = Operators(world, chances("operators"), self._custody.remark)

    def run(self) -> Summary:
        world, random, storm_s = self.world, self._random, self._storm_s
        # So that the hourly quota is renewed while the faults last, or soon after.
        world.api.quota.resets_at = world.now + random.uniform(0, 2 * STORM_S)
        world.start()
        self._patrol()
        self._developers.scatter(random.randint(3, 22), storm_s)
        self._faults.scatter(random.randint(0, 20), storm_s)
        self._operators.scatter(random.randint(0, 10), storm_s)
        if self._pooled:
            self._storms.scatter(random.randint(0, 12), storm_s)
            self._operators.scatter_over_pools(random.randint(0, 5), storm_s)
        world.run_for(storm_s + AFTERMATH_S)
        world.run_for(max(0, self._faults.calm_at - world.now) if self._pooled else 0)
        world.run_until(self._at_rest, SETTLE_WITHIN_S, every_s=30)
        require(not self._leaks(), "3, 6: left over once the faults had stopped", *self._leaks())
        require(
            not self._amends.owed(),
            "re-runs: a killed job was neither re-run nor reported",
            *self._amends.owed(),
        )
        overspent = world.github.meter.violations.keys() - {"primary"}
        require(not overspent, "a secondary limit was broken", overspent)
        jobs = world.github.runs.jobs.values()
        return Summary(
            len(world.hosts.keys() - world.cloud.instances.keys()),
            len(jobs),
            sum(job.runner is not None and not job.runner.ephemeral for job in jobs),
            len(world.cloud.instances),
            len(world.api.reran),
            Counter(map(str, self._amends.reported.values())),
            self._promises.deletes,
            self._promises.races_lost(),
            self._service.longest_neglect_s,
            world.now,
            self._faults.struck + self._operators.done,
        )

    def _check(self, fleet: Fleet, facts: list[Fact], outcome: Outcome) -> None:
        self._promises.check(fleet, facts, outcome)
        self._custody.check(fleet, facts, outcome)
        if self._pooled:
            self._rentals.check(fleet, facts, outcome)
            self._amends.check(fleet, facts, outcome)
        if is_eventful(outcome):
            check_books(fleet, self.world.controller.journal)

    def _patrol(self) -> None:
        """What time alone can break, with or without a controller."""
        self._custody.patrol()
        self._service.check(self._faults.calm_at)
        for host in self.world.hosts.values():
            if not host.link.is_open or host.link.is_cut:
                self._promises.check_slots(host)
            for runner in host.standing.runners.values():
                self._poll(runner)
        for runner in self.world.unmanaged.values():
            self._poll(runner)
        self.world.clock.after(PATROL_EVERY_S, self._patrol)

    def _poll(self, runner: StandingRunner) -> None:
        """GitHub takes a listener that missed a job for dead, until it next asks for work."""
        if runner.doing is Activity.IDLE:
            self.world.github.hear(runner.registration, self.world.now)

    def _at_rest(self) -> bool:
        self._developers.tidy_up()
        return not self._leaks()

    def _leaks(self) -> list[str]:
        return leaks(self.world) + self._custody.leaks() + self._rentals.leaks()
