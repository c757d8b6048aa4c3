"""What goes wrong in the soak. Each fault returns once it is over."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

from benchmarks._soak_rig import FLAKY, OWN, SLOTS, STANDING, STUDIO, Rig
from runyard.host.layout import HostPaths
from tests.support.yard import processes_under

QUIRKS = {
    "order": "random",
    "busy_false_mid_job": 0.2,
    "listed_offline_once": 0.1,
    "ghost_stays_busy": 0.02,
    "register_fails_but_creates": 0.01,
    "dead_runner_gets_jobs": True,
    "run_queued_while_jobs_run": True,
    "queued_job_runner_is_zero": True,
    "webhooks_lost": 0.05,
    "webhooks_late": 0.05,
    "webhooks_repeated": 0.1,
    "webhooks_reordered": 0.1,
    # GitHub's own waits, shortened so that what each leaves behind comes and goes many times.
    "webhook_late_s": 20,
    "ghost_s": 20,
    "acquire_within_s": 30,
    "beaten_dispatch_s": 30,
    "dead_runner_busy_s": 30,
}
READS, REGISTRATIONS, DELETIONS = "GET /repos/", "generate-jitconfig", "DELETE /repos/"
RESUME_TRIES = 30

Fault = Callable[[Random], None]


class Faults:
    def __init__(self, rig: Rig, over: threading.Event) -> None:
        self.struck: Counter[str] = Counter()
        self.killed: list[tuple[str, float]] = []  # runners' names, and when
        self._rig, self._sandbox = rig, rig.sandbox
        self._last = over.wait
        self._single_use_dirs = [HostPaths(host.state_dir).runners for host in rig.hosts.values()]
        self.at_github = (self.api_errors, self.lost_answers, self.api_hang, self.spent_quota)
        self.to_processes = (self.kill_listener, self.kill_worker, self.cut_link, self.kill_flaky_agent)
        self.by_operators = (self.drain_host, self.drain_runner, self.reload)
        self.restarts = (self.kill_controller, self.kill_agent)
        self._sandbox.set_quirks(**QUIRKS)

    def dealer(self, kinds: Sequence[Fault], random: Random) -> Callable[[], None]:
        """Each call strikes once. Every kind has its turn before any has another."""

        def shuffled() -> Iterator[Fault]:
            while True:
                yield from random.sample(kinds, len(kinds))

        deck = shuffled()

        def strike() -> None:
            fault = next(deck)
            fault(random)
            self.struck[fault.__name__] += 1

        return strike

    def api_errors(self, random: Random) -> None:
        for match in (READS, REGISTRATIONS, DELETIONS):
            self._sandbox.inject(match, status=random.choice((500, 502, 503)), times=random.randint(1, 2))
        self._clear_after(5)

    def lost_answers(self, random: Random) -> None:
        for match in (REGISTRATIONS, DELETIONS):
            self._sandbox.inject(match, status=500, after=True)
        self._clear_after(5)

    def api_hang(self, random: Random) -> None:
        self._sandbox.inject(random.choice((READS, REGISTRATIONS)), hang=True, times=2)
        self._clear_after(random.uniform(3, 35))

    def spent_quota(self, random: Random) -> None:
        self._sandbox.exhaust_quota(resets_in_s=random.uniform(1, 4))

    def kill_listener(self, random: Random) -> None:
        self._kill("Runner.Listener", self._single_use_dirs, random)

    def kill_worker(self, random: Random) -> None:
        self._kill("Runner.Worker", [self._rig.standing_dir, *self._single_use_dirs], random)

    def cut_link(self, random: Random) -> None:
        if links := list(self._rig.relay.links):
            self._rig.relay.cut(random.choice(links), silently=random.random() < 0.5)

    def kill_flaky_agent(self, random: Random) -> None:
        self._restart(FLAKY, random.uniform(0, 12))

    def kill_agent(self, random: Random) -> None:
        self._restart(STUDIO, random.uniform(0, 3))

    def kill_controller(self, random: Random) -> None:
        with self._rig.api_lock:
            self._restart(OWN, random.uniform(0, 3))

    def drain_host(self, random: Random) -> None:
        self._drain("hosts", {"name": random.choice((OWN, STUDIO, FLAKY))}, random)

    def drain_runner(self, random: Random) -> None:
        self._drain("runners", {"runner": random.choice(STANDING)}, random)

    def reload(self, random: Random) -> None:
        """The slots only ever go below `SLOTS`, which so stays the bound to check."""
        name = random.choice((OWN, STUDIO))
        self._reconfigure(name, slots=SLOTS[name] - 1)
        self._last(random.uniform(3, 8))
        self._reconfigure(name, slots=SLOTS[name])

    def _reconfigure(self, name: str, **host: object) -> None:
        with self._rig.api_lock:  # a process that is starting must not read half a file
            self._rig.hosts[name].configure(host=host)

    def _clear_after(self, span_s: float) -> None:
        self._last(span_s)
        self._sandbox.clear_faults()

    def _restart(self, name: str, down_s: float) -> None:
        host = self._rig.hosts[name]
        if host.stop(signal.SIGKILL) != -signal.SIGKILL:
            raise RuntimeError(f"{name} had exited by itself")
        self._last(down_s)
        host.start("--json")

    def _drain(self, kind: str, subject: dict[str, str], random: Random) -> None:
        self._command(f"/api/{kind}/drain", subject)
        self._last(random.uniform(2, 10))
        for _ in range(RESUME_TRIES):
            if self._command(f"/api/{kind}/resume", subject):
                return
            time.sleep(2)

    def _command(self, path: str, subject: dict[str, str]) -> bool:
        """False if it was refused, as it is for a runner whose host is out of touch."""
        with self._rig.api_lock:
            answer = self._rig.owner.post(path, json=subject)
        return answer.status_code != 409 and answer.raise_for_status().is_success

    def _kill(self, program: str, parents: Sequence[Path], random: Random) -> None:
        """Each of `parents` has a folder for each of its runners, under the runner's name."""
        found = [
            (process, cwd.relative_to(parent).parts[0])
            for process in processes_under(self._rig.folder)
            if any(word.endswith(program) for word in process.info["cmdline"] or ())
            for parent in parents
            if parent in (cwd := Path(process.info["cwd"] or "")).parents
        ]
        if found:
            victim, name = random.choice(found)
            with suppress(psutil.NoSuchProcess):
                before = time.time()
                victim.kill()
                self.killed += [(name, before), (name, time.time())]
