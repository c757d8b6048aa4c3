"""One history on one setup."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from runyard.config.hours import Window, takes_work
from runyard.config.scenario import ReplayTable
from runyard.core.facts import Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import RunnerEvent
from runyard.core.jobs import owner_of
from runyard.replay.clock import Clock, Delays
from runyard.replay.hook import HookSettings
from runyard.replay.host import Host
from runyard.replay.trace import TraceJob
from runyard.replay.whatif.figures import HOUR_S, Result, Tally
from runyard.replay.whatif.lull import Lull, RunLull
from runyard.replay.whatif.reading import Reading, read_for
from runyard.replay.whatif.setup import Setup
from runyard.replay.whatif.standing_pools import model_standing_pools
from runyard.replay.workload import Workload
from runyard.replay.world import World
from runyard.sandbox.model import Job, JobSpec, Limits

SETTLE_S = 180.0
KEEP_FINISHED_RUNS = 2000
LONGEST_IDLE_S = 30 * 24 * HOUR_S
_HOSTED = JobSpec(labels=("hosted, by GitHub",), hosted=True)  # no host can have a label with a comma

Progress = Callable[[int, int], None]  # jobs that have ended, of how many


def play(setup: Setup, recorded: Sequence[TraceJob], progress: Progress = lambda *_: None) -> Result:
    return _Play(setup, read_for(setup, recorded)).run(progress)


class _Play:
    def __init__(self, setup: Setup, reading: Reading) -> None:
        self._total = sum(map(reading.plays, reading.jobs))
        self._result: Result | None = None
        # The first job meets a fleet that has been running for a while, with its standby asleep.
        settle_s = SETTLE_S + max([setup.policy.tiers.drain_after_s, *setup.boot_s.values()])
        world = self._world = _world(setup, reading.repos, reading.jobs[0].queued_at - settle_s - 1)
        Workload(
            world,
            reading.jobs,
            needs=setup.table.needs,
            timeout_s=setup.table.job_timeout_minutes * 60,
            plays=reading.plays,
            ended=self._ended,
        )
        _equip(world, setup, reading.repos)
        world.start()
        assert world.controller.fleet is not None
        self._lull = Lull(world, world.controller.fleet)
        RunLull(world, world.controller.fleet)
        world.run_for(SETTLE_S / 2)
        if setup.webhooks:
            for repo in world.github.repos.values():
                world.github.queue_run(repo, [_HOSTED], world.now)
        world.run_for(settle_s - SETTLE_S / 2)
        self._tally = Tally(world, setup, reading)
        if any(host.standing.runners for host in world.hosts.values()):
            world.controller.observers.append(self._note_drains)

    def run(self, progress: Progress) -> Result:
        while self._result is None and self._total:
            progress(self._tally.jobs, self._total)
            self._world.run_for(HOUR_S)
        result = self._result or self._tally.result()
        if not self._world.cloud.instances:
            return result
        self._world.run_until(self._has_shrunk, LONGEST_IDLE_S, every_s=HOUR_S)
        return self._tally.with_instances(result)

    def _has_shrunk(self) -> bool:
        running = Counter(each.spec.name for each in self._world.cloud.running.values())
        return all(running[pool.name] <= pool.min for pool in self._world.controller.policy.pools)

    def _ended(self, job: Job) -> None:
        if job.spec is not _HOSTED:
            self._tally.add(job)
            if self._tally.jobs == self._total:
                self._result = self._tally.result()

    def _note_drains(self, _fleet: Fleet, _facts: list[Fact], outcome: Outcome) -> None:
        tended = [each for each in outcome.history if type(each) is RunnerEvent and each.kind == "tiers"]
        self._tally.drains += sum(each.detail == "drain" for each in tended)
        for scope in {each.scope: None for each in tended if each.scope}:
            self._world.clock.after(0, self._lull.stir, scope)


def _world(setup: Setup, repos: list[str], start_at: float) -> World:
    """Every repo of the history is served, whether or not the config names it."""
    orgs = setup.policy.orgs.intersection(map(owner_of, repos))
    return World(
        replace(setup.policy, repos=frozenset(repos), owners=frozenset(), orgs=orgs),
        [machine.spec for machine in setup.machines],
        webhooks=setup.webhooks,
        seed=setup.table.seed,
        delays=_delays(setup.table),
        limits=None if setup.table.rate_limits else Limits(primary_per_hour=None),
        start_at=start_at,
        keep_finished_runs=KEEP_FINISHED_RUNS,
    )


def _delays(table: ReplayTable) -> Delays:
    given = table.delays
    return Delays(
        gather_s=1e-6,  # facts of one moment share a step, as they do in the real loop
        register_s=given.registration_s,
        cloud_s=given.cloud_call_s,
        webhook_s=given.webhook_s,
        dispatch_s=given.dispatch_s,
        acquire_s=0,
        runner_start_s=given.runner_start_s,
        runner_exit_s=given.runner_exit_s,
        tick_s=table.tick_s or 0,
        link_s=0,
        agent_look_s=0,
        agent_report_s=24 * HOUR_S,  # no agent falls silent here, so a report with no news says nothing
    )


def _equip(world: World, setup: Setup, repos: list[str]) -> None:
    world.cloud.weather.boot_s = setup.boot_s
    model_standing_pools(world, setup.table)
    for machine in setup.machines:
        host = world.hosts[machine.spec.name]
        host.hook.settings = HookSettings(machine.admission_mode, setup.max_wait_s, setup.table.hook_poll_s)
        for runner in setup.standing_on(machine, repos):
            if (scope := world.github.scope(runner.scope)) and runner.name.lower() not in scope.runners:
                labels = machine.labels_of(runner)
                host.standing.install(runner.scope, runner.name, labels, adopted=runner.adopted)
        if machine.hours:
            _keep_hours(world.clock, host, machine.hours, None)
    for runner in setup.unmanaged:
        if (scope := world.github.scope(runner.scope)) and runner.name.lower() not in scope.runners:
            world.add_unmanaged(runner.scope, runner.name, tuple(sorted(runner.labels or ())))


def _keep_hours(clock: Clock, host: Host, hours: tuple[Window, ...], was_off: bool | None) -> None:
    off = not takes_work(hours, datetime.fromtimestamp(clock.now, UTC).astimezone())
    if off != was_off:
        host.set_off_hours(off)
    clock.at((clock.now // 60 + 1) * 60, _keep_hours, clock, host, hours, off)
