"""The promises that any step must keep, held against what is so in the world."""

from collections import Counter

from runyard.admission import HOST
from runyard.core.calls import Deregister, Register
from runyard.core.explain import is_waiting, why
from runyard.core.facts import Deregistered, Fact, HostReported
from runyard.core.fleet import Fleet, Outcome
from runyard.core.history import RunnerEvent
from runyard.core.hosts import JOBLESS, HostReport, Phase
from runyard.core.journal import Stage
from runyard.core.reasons import Reason
from runyard.core.standing import Activity, standing_key
from runyard.core.timers import Alarm
from runyard.core.verdict import headline
from runyard.replay.host import Host
from runyard.replay.simulation.broken import Broken, require
from runyard.replay.standing import StandingRunner
from runyard.replay.world import World
from runyard.sandbox.model import Gone, Job, Killer

RACE_WINDOW_S = 2.0  # a job message older than this when its runner's DELETE is sent is no race, but a bug
_NO_JOB = (Phase.STARTING, Phase.LISTENING, Phase.STALLED)
_LIVE = (Stage.REGISTERING, Stage.LAUNCHED)


def is_eventful(outcome: Outcome) -> bool:
    """Most steps only poll, and find nothing."""
    return bool(outcome.history or outcome.orders or outcome.changes)


class Promises:
    def __init__(self, world: World) -> None:
        self.deletes = 0
        self._world = world
        self._registered: set[str] = set()
        self._deleted_alive: set[str] = set()
        self._deleted: set[str] = set()  # as the controller was told
        self._counted_races: set[str] = set()
        self._heard: dict[str, tuple[float, HostReport]] = {}  # each host's last report, and when

    def check(self, fleet: Fleet, facts: list[Fact], outcome: Outcome) -> None:
        for fact in facts:
            if type(fact) is HostReported:
                self._heard[fact.report.spec.name] = self._world.now, fact.report
                if host := self._world.hosts.get(fact.report.spec.name):
                    self.check_slots(host)
            elif type(fact) is Deregistered:
                self._deleted.add(fact.call.name)
        for entry in outcome.history:
            if type(entry) is RunnerEvent and entry.reason is Reason.RACE_LOST:
                self._counted_races.add(entry.runner)
        for call in outcome.calls:
            if type(call) is Register:
                self._check_register(fleet, call)
            elif type(call) is Deregister:
                self._check_delete(call)
        if is_eventful(outcome):
            self._check_orders(outcome)
            self._check_signals()
            self._check_deadlines(fleet)
            self._check_slots_are_kept()
            _check_reasons(fleet)

    def check_slots(self, host: Host) -> None:
        """A standing runner's job is bound only by a hook that enforces, and only until it fails open."""
        running = Counter({HOST: len(host.listeners)})
        for listener in host.listeners.values():
            if listener.job:
                running.update(_lanes(host, listener.job))
        for key, runner in host.standing.runners.items():
            if runner.listener and runner.listener.job and runner.listener.job.steps:
                running.update(() if key in host.hook.unbound else (HOST, *runner.lanes))
        for lane, jobs in running.items():
            require(jobs <= host.ledger.caps[lane], "2: over capacity", host.spec.name, lane)

    def races_lost(self) -> int:
        """Jobs that our removal of a runner ended or stranded. Call it once the world is at rest."""
        jobs = self._world.github.runs.jobs.values()
        killed = [
            job
            for job in jobs
            if self._was_signalled(job)
            or (job.killed_by is Killer.DELETE and job.runner and job.runner.name in self._deleted_alive)
        ]
        for job in killed:
            assert job.runner is not None
            name = job.runner.name
            # A controller that never got the answer cannot know that the DELETE was the cause.
            require(
                name in self._counted_races or name not in self._deleted, "1: a race went uncounted", name
            )
        return len(killed) + sum(job.beaten for job in jobs)

    def _was_signalled(self, job: Job) -> bool:
        """By its agent, and not by the end of its machine."""
        instances = self._world.cloud.instances.values()
        return job.killed_by is Killer.SIGNAL and not any(job in each.killed for each in instances)

    def _stage(self, name: str) -> Stage | None:
        intent = self._world.controller.journal.intents.get(name)
        return intent.stage if intent else None

    def _check_register(self, fleet: Fleet, call: Register) -> None:
        world = self._world
        require(self._stage(call.name) is Stage.REGISTERING, "6: registering with no stored intent", call)
        require(call.name not in self._registered, "6: a name was used twice", call)
        self._registered.add(call.name)
        repo = world.github.repos.get(call.scope)
        allowed = repo is None or repo.private or call.scope in fleet.policy.allow_public
        require(allowed, "a public repo was served", call)
        journal, host = world.controller.journal, world.hosts.get(call.host)
        require(f"drain {call.host}" not in journal.timers, "4: a drained host was given a runner", call)
        # The host's ledger would refuse these, which must not hide a planner that asks for them.
        held = [each for each in journal.intents.values() if each.host == call.host and each.stage in _LIVE]
        reserved = Counter(lane for each in held for lane in (HOST, *each.lanes))
        for lane, cap in host.ledger.caps.items() if host else ():
            asked = lane == HOST or lane in call.lanes
            require(not asked or reserved[lane] <= cap, "2: more runners than slots", call, lane)

    def _check_delete(self, call: Deregister) -> None:
        world = self._world
        self.deletes += 1
        target = world.github.registry.by_id.get(call.github_id)
        if call.reason is Reason.REMOVING:
            self._check_standing_delete(call, world.standing(target) if target else None)
            return
        require(self._stage(call.name) is Stage.DELETING, "6: deleting with no stored intent", call)
        require((target.name if target else call.name) in self._registered, "4: not our runner", call)
        listener = world.listener(call.name)
        if listener is None or not listener.alive or (target is None and listener.job is None):
            return
        self._deleted_alive.add(call.name)
        if listener.told_at is not None and listener.phase in (Phase.ASSIGNED, Phase.WORKING):
            age_s = world.now - listener.told_at
            require(age_s <= RACE_WINDOW_S, "1, 5: deleting a runner that has a job", call, age_s)
        looked = any(
            seen.name == call.name and seen.phase in _NO_JOB and world.now <= at + RACE_WINDOW_S
            for at, report in self._heard.values()
            for seen in report.runners
        )
        require(looked, "1, 5: deleting a runner that its host has not just seen without a job", call)

    def _check_standing_delete(self, call: Deregister, runner: StandingRunner | None) -> None:
        key, marks = standing_key(call.scope, call.name), self._world.controller.journal.timers
        stored = any(f"remove {host} {key}" in marks for host in self._world.hosts)
        require(stored, "6: deleting with no stored intent", call)
        if runner is not None:
            require(runner.hook is not None, "4: not our runner", call)
            require(runner.doing is Activity.STOPPED, "1, 5: deleting a runner that can get a job", call)

    def _check_orders(self, outcome: Outcome) -> None:
        for desired in outcome.orders.values():
            for order in desired.runners:
                require(self._stage(order.name), "6: an order with no stored intent", order)
                listed = order.github_id in self._world.github.registry.by_id
                require(not (order.stop and listed), "1: stopping a runner that can still get a job", order)

    def _check_signals(self) -> None:
        """Only a single-use runner can lose the race, and only once GitHub has deleted it."""
        for job in self._world.github.runs.jobs.values():
            if self._was_signalled(job) and (runner := job.runner):
                require(
                    runner.ephemeral and runner.gone is Gone.DELETED, "1: a job was signalled", runner.name
                )

    def _check_deadlines(self, fleet: Fleet) -> None:
        for name, runner in fleet.runners.items():
            # The rest end by a call's timeout, by the host's kill or stall timer, or with their job.
            ends_anyway = runner.stage in (Stage.DELETING, Stage.STOPPING) or (
                runner.stage is Stage.LAUNCHED and runner.phase is not None and runner.phase not in JOBLESS
            )
            require(ends_anyway or (Alarm.RUNNER, name) in fleet.timers, "6: no deadline", name, runner.stage)
        for task_id in fleet.errands:
            require((Alarm.ERRAND, task_id) in fleet.timers, "6: no deadline", task_id)

    def _check_slots_are_kept(self) -> None:
        """But for a silent instance that is being given up, whose slots nothing will use again."""
        fleet = self._world.controller.fleet
        for host in self._world.hosts.values():
            known = fleet.instances.get(host.spec.name) if fleet else None
            given_up = bool(known and not known.up and known.instance and known.instance.leaving)
            for name, listener in host.listeners.items():
                held = self._stage(name) not in (None, Stage.LEFTOVER)
                held = held or (given_up and listener.job is None)
                require(held, "5: a slot was freed before its processes were gone", name)


def _lanes(host: Host, job: Job) -> list[str]:
    repo = job.run.repo.name.lower()
    return [lane.name for lane in host.spec.lanes if lane.labels & job.wants or repo in lane.repos]


def _check_reasons(fleet: Fleet) -> None:
    try:
        headline(fleet, fleet.now)
        causes = [why(fleet, demand) for demand in fleet.jobs.values() if is_waiting(demand)]
    except Exception as error:
        raise Broken(f"8: a wait cannot be explained: {error!r}") from error
    require(all(cause.reason in Reason for cause in causes), "8: a wait has no reason code", causes)
