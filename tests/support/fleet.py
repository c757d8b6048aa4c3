"""A small world in which to tell a story to the core. The promises and the books are checked at each step."""

import math
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from runyard.core.explain import why
from runyard.core.facts import Commanded, PolicyChanged
from runyard.core.history import AdmissionRecord, Decision, JobRecord, Notice, RunnerEvent
from runyard.core.hosts import HostSpec, Phase
from runyard.core.policy import Policy
from runyard.core.pools import PoolSpec
from runyard.core.rules import Mode, Tiers
from runyard.core.standing import Drain
from runyard.core.tending import Marker
from runyard.replay.hook import HookSettings
from runyard.replay.host import HEALTHY
from runyard.replay.simulation.audit import check_books, leaks
from runyard.replay.simulation.promises import Promises
from runyard.replay.world import World
from runyard.sandbox.model import Conclusion, JobSpec

APP, LIB = "acme/app", "acme/lib"
LONG_S = 10_000
HOLDING = HookSettings(Mode.ENFORCE, max_wait_s=math.inf)


class Installed(NamedTuple):
    """A standing runner."""

    name: str
    host: str = "one"
    scope: str = APP
    labels: tuple[str, ...] = ()
    adopted: bool = True


def host(name="one", slots=1, labels=(), warm=False, **more):
    offered = frozenset(("self-hosted", "linux", "x64", *labels))
    return HostSpec(name, slots, "linux", "x64", offered, warm=warm, min_free_disk_gb=10, **more)


def pool(name="ec2", labels=(), warm=False, hourly_usd=1.0, **more):
    offered = frozenset(("self-hosted", "linux", "x64", name, *labels))
    return PoolSpec(name, offered, warm=warm, hourly_usd=hourly_usd, **more)


class Scene(World):
    def __init__(
        self,
        *hosts,
        repos=(APP, LIB),
        public=(),
        policy=None,
        webhooks=True,
        standing=(),
        hook=None,
        pools=(),
        weather=None,
        **more,
    ):
        """`standing` has the runners that are installed before the controller starts.

        With `pools`, it has only the hosts that are given.
        """
        hosts = hosts or (() if pools else (host(),))
        settings = {
            "repos": frozenset((*repos, *public)),
            "tier_order": tuple(each.name for each in (*hosts, *pools)),
            "pools": tuple(pools),
        }
        super().__init__(Policy(**settings | (policy or {})), hosts, webhooks=webhooks, **more)
        for name in (*repos, *public):
            self.github.add_repo(name, private=name not in public)
        self.host = self.hosts[hosts[0].name] if hosts else None
        self.weather = self.cloud.weather = weather or self.cloud.weather
        self.quirks = self.github.quirks
        self.history, self.sent, self.replies = [], [], {}
        self._commands = count()
        for each in self.hosts.values():
            each.hook.settings = hook or each.hook.settings
        self.runners = {each.name: self.install(each) for each in standing}
        self.promises = Promises(self)
        self.controller.observers.append(self._observe)
        self.start()
        self.run_for(10)

    @property
    def fleet(self):
        return self.controller.fleet

    def _observe(self, fleet, facts, outcome):
        self.history += outcome.history
        self.sent += [*outcome.calls, *outcome.cloud_calls]
        self.replies |= outcome.replies
        self.promises.check(fleet, facts, outcome)
        check_books(fleet, self.controller.journal)

    def install(self, runner):
        tender = self.hosts[runner.host].standing
        return tender.install(runner.scope, runner.name, runner.labels, adopted=runner.adopted)

    def command(self, command, within_s=300):
        """Returns the reply."""
        number = next(self._commands)
        self.controller.tell([Commanded(number, command)])
        self.until(lambda: number in self.replies, within_s)
        return self.replies[number]

    def change(self, **policy):
        self.controller.policy = replace(self.controller.policy, **policy)
        self.controller.tell([PolicyChanged(self.controller.policy)])

    def vitals(self, name, **readings):
        self.hosts[name].set_vitals(replace(HEALTHY, **readings))

    def instances(self):
        """The fleet's that are booting or up, the oldest first."""
        return list(self.cloud.running.values())

    def instance_of(self, job):
        return next(each for each in self.cloud.instances.values() if job in (*each.jobs, *each.killed))

    def online(self):
        """The names of the standing runners that are listening or at work."""
        return {
            each.name for each in self.github.registry.by_id.values() if each.online and not each.ephemeral
        }

    def push(self, repo=APP, labels=("self-hosted",), duration_s=30, **spec):
        """Queue a run of one job, and return the job."""
        spec = JobSpec(labels=tuple(labels), duration_s=duration_s, **spec)
        return self.github.queue_run(self.github.repos[repo], [spec], self.now).jobs[0]

    def running(self, repo=APP, labels=("self-hosted",), duration_s=LONG_S):
        job = self.push(repo, labels, duration_s)
        self.until(lambda: job.started_at)
        self.run_for(2)
        return job

    def idle_runner(self):
        """A listener whose job was cancelled while it started."""
        job = self.push()
        listener = self.launched()
        self.github.cancel(job.run, self.now)
        self.until(lambda: listener.phase is Phase.LISTENING)
        self.run_for(1)
        return listener

    def launched(self):
        """The next listener to be started on the first host."""
        before = set(self.host.listeners)
        self.until(lambda: self.host.listeners.keys() - before)
        return next(each for name, each in self.host.listeners.items() if name not in before)

    def spoil(self, *defects):
        """The next listeners on the first host have these defects; None is a sound one."""
        left = iter(defects)
        self.host.next_defect = lambda: next(left, None)

    def restart(self, after_s=0):
        self.controller.crash()
        self.run_for(after_s)
        self.start()

    def until(self, holds, within_s=300):
        assert self.run_until(holds, within_s, every_s=0.05 if within_s <= 300 else 1)

    def finish(self, *jobs, within_s=300):
        self.until(lambda: all(job.ended_at for job in jobs), within_s)
        assert [job.conclusion for job in jobs] == [Conclusion.SUCCESS] * len(jobs)

    def settle(self, within_s=1200):
        self.run_until(lambda: not leaks(self), within_s, every_s=5)
        assert leaks(self) == []

    def why(self, job):
        self.until(lambda: job.id in self.fleet.jobs)
        return why(self.fleet, self.fleet.jobs[job.id])

    def calls(self, kind):
        return [call for call in self.sent if isinstance(call, kind)]

    def decided(self, action):
        return [each.reason for each in self.history if isinstance(each, Decision) and each.action == action]

    def events(self, kind):
        return [each.reason for each in self.history if isinstance(each, RunnerEvent) and each.kind == kind]

    def notices(self):
        return [(each.problem.reason, each.over) for each in self.history if isinstance(each, Notice)]

    def host_of(self, job):
        if not job.runner.ephemeral:
            runner = self.standing(job.runner)
            return next(name for name, each in self.hosts.items() if runner.key in each.standing.runners)
        return next(name for name, each in self.hosts.items() if job.runner.name in each.listeners)

    def goes(self, name, online, after_s):
        """The runner stays as it is for just that long. One that is resumed then needs time to start."""
        self.run_for(after_s - 8)
        assert (name in self.online()) != online
        self.run_for(16)
        assert (name in self.online()) == online

    def drain(self, name):
        """As an operator does on the machine itself."""
        self.runners[name].mark(Marker(Drain.DRAINING, int(self.now)))
        self.run_for(2)

    def end(self, job):
        self.github.cancel_job(job, self.now)
        self.until(lambda: job.ended_at)

    def tended(self, name):
        """What the tiers did to a runner, or as "(tiers)" to a host, and why."""
        rows = (each for each in self.history if isinstance(each, RunnerEvent) and each.kind == "tiers")
        return [(each.detail, each.reason) for each in rows if each.runner == name]

    def admissions(self):
        return [each.admission for each in self.history if isinstance(each, AdmissionRecord)]

    def failure(self, job):
        records = (each for each in self.history if isinstance(each, JobRecord) and each.job.id == job.id)
        return next((each.failure for each in records if each.failure), None)


def tiered(*standing, slots=(1, 4), lanes=(), hook=HOLDING, mode=Mode.ENFORCE, webhooks=True, **tiers):
    """Hosts one, two and so on, in that order, with the standing runners given."""
    names = ("one", "two", "three", "four")
    hosts = [host(name, each, lanes=lanes) for name, each in zip(names, slots, strict=False)]
    policy = {"tiers": Tiers(mode, **tiers)}
    return Scene(*hosts, standing=standing, hook=hook, policy=policy, webhooks=webhooks)


def at_rest(*standing, **more):
    """The same, once the standby hosts have had their quiet period."""
    scene = tiered(*standing, **more)
    scene.run_for(610)
    return scene
