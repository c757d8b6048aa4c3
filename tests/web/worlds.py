"""A modelled fleet behind the real API and pages."""

import socket
import time
from dataclasses import replace

from runyard.config.load import load_settings
from runyard.core.facts import Commanded
from runyard.core.hosts import Pressure
from runyard.core.policy import Policy
from runyard.insight.jobs import asked_about
from runyard.insight.state import MOST_WAITING_LISTED, fleet_state
from runyard.replay.host import HEALTHY
from runyard.replay.world import World
from runyard.sandbox.model import JobSpec
from runyard.store.database import Database
from runyard.store.history import History
from tests.support.fleet import host

REPOS = [f"acme/service-{number}" for number in range(20)]


class Modelled:
    """A `FleetAccess` that is no daemon. Its clock stands still until `world` is run."""

    api_token = "the-owner"

    def __init__(self, folder, hosts=1, slots=2, jobs=0, config=""):
        file = folder / "config.toml"
        self._deaf = socket.socket()  # what would ask GitHub itself is refused here
        self._deaf.bind(("127.0.0.1", 0))
        (folder / "github-token").touch(0o600)
        (folder / "github-token").write_text("never-accepted")
        file.write_text(
            f'state_dir = "state"\n{config}\n[host.env]\nHOME = "{folder}"\n[github]\n'
            f'url = "http://127.0.0.1:{self._deaf.getsockname()[1]}"\ntoken_file = "github-token"\n'
        )
        self.settings = load_settings(file)
        self.database = Database.open(self.settings.state_dir)
        self.history = History(self.database)
        self.looks = 0
        self._unwritten = []
        specs = [host(f"build-{number:03}", slots) for number in range(1, hosts + 1)]
        self.world = World(Policy(repos=frozenset(REPOS)), specs, webhooks=True, start_at=time.time() - 200)
        for name in REPOS:
            self.world.github.add_repo(name)
        self.world.controller.observers.append(lambda _, __, outcome: self._unwritten.extend(outcome.history))
        self.world.start()
        self.world.run_for(10)
        if hosts > 100:
            self.world.hosts["build-007"].set_vitals(replace(HEALTHY, pressure=Pressure.CRITICAL))
            self.world.hosts["build-093"].set_vitals(replace(HEALTHY, usable_disk_gb=2, free_disk_gb=2))
        for run in range(jobs // 10):
            self.push(REPOS[run % len(REPOS)], [f"test (shard {shard})" for shard in range(10)])
        self.world.run_for(30)

    def close(self):
        self.database.close()
        self._deaf.close()

    def push(self, repo, names, workflow="ci", duration_s=3600, labels=("self-hosted",)):
        specs = [JobSpec(f"job{n}", labels, name=name, duration_s=duration_s) for n, name in enumerate(names)]
        github = self.world.github
        return github.queue_run(github.repos[repo], specs, self.world.now, workflow=workflow).jobs

    async def look(self, listed=MOST_WAITING_LISTED):
        self.looks += 1
        return fleet_state(self.world.controller.fleet, self.world.now, None, listed)

    async def live_jobs(self, text):
        return asked_about(self.world.controller.fleet, text, MOST_WAITING_LISTED)

    async def command(self, command):
        replies = {}
        self.world.controller.observers.append(lambda _, __, outcome: replies.update(outcome.replies))
        self.world.tell([Commanded(0, command)])
        self.world.run_for(1)
        return replies[0]

    async def catch_up(self):
        self.history.append(self._unwritten)
        self._unwritten.clear()
