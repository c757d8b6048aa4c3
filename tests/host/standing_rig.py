"""Standing runners as a user would have installed them, beside an agent."""

import asyncio
import contextlib
import os
import plistlib
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import psutil

from runyard.core.hosts import Desired
from runyard.core.standing import LAPSING, Activity, Errand, StandingOrders, Supervisor, Task, standing_key
from runyard.host.agent import Agent
from runyard.host.standing.files import read_runner
from runyard.host.standing.records import enrol
from runyard.sandbox import standin
from tests.host import services
from tests.host.rig import Rig, processes_in, settings_for
from tests.support.waiting import until

SCOPE = "acme/app"


def key(name):
    return standing_key(SCOPE, name)


def adopt(state_dir, folder):
    files = read_runner(folder)
    assert enrol(state_dir, [files]) == {}
    return files


def serve_drain(state_dir, program, name):
    """For an agent in a process of its own."""
    _serve(state_dir, program, StandingOrders({key(name): LAPSING}))


def serve_add(state_dir, program, github_url):
    _serve(
        state_dir, program, StandingOrders(tasks=(Task("add", Errand.ADD, "", SCOPE, github_url=github_url),))
    )


def _serve(state_dir, program, orders):
    settings = settings_for(Path(program), env={"COLOUR": "teal"}, autonomy_s=0.3)
    agent = Agent(settings, Path(state_dir), lambda _: None)
    agent.want(Desired((1, 1), standing=orders))
    asyncio.run(agent.run())


class StandingRig(Rig):
    """Each runner has its name as a label, so that a job can be sent to it."""

    def __init__(self, github, folder):
        super().__init__(github, folder)
        self.services = folder / "services"
        self.path = f"{services.install(self.services)}:{os.environ['PATH']}"
        self.program = standin.install(folder / "program")
        self._task_ids = count(1)
        self._by_hand = []

    def close(self):
        self.stop()
        while found := processes_in(self.folder):
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        for process in self._by_hand:
            process.kill()
            process.wait()

    def home(self, name):
        return self.folder / "runners" / name

    def install(self, name, supervisor=Supervisor.AGENT, program=None):
        home, service = self.home(name), f"actions.runner.acme-app.{name}"
        shutil.copytree(program or self.program, home, ignore=shutil.ignore_patterns("externals"))
        self.github.register_standing(home, SCOPE, name, ("self-hosted", name))
        if supervisor is Supervisor.SYSTEMD:
            (self.services / "units" / f"{service}.service").write_text(
                f"[Service]\nWorkingDirectory={home}\n"
            )
            (home / ".service").write_text(f"{service}.service\n")
        elif supervisor is Supervisor.LAUNCHD:
            plist = self.services / "units" / f"{service}.plist"
            plist.write_bytes(plistlib.dumps({"Label": service, "WorkingDirectory": str(home)}))
            (home / ".service").write_text(f"{plist}\n")
        return home

    def boot(self, name):
        """Start it as the machine, or its owner, would."""
        home = self.home(name)
        service = (home / ".service").read_text().strip() if (home / ".service").exists() else ""
        if service.endswith(".plist"):
            subprocess.run(["launchctl", "bootstrap", f"gui/{os.getuid()}", service], check=True)
        elif service:
            subprocess.run(["systemctl", "start", service], check=True)
        else:
            self._by_hand.append(
                subprocess.Popen(
                    ["./bin/Runner.Listener", "run"],
                    cwd=home,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                    preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                )
            )

    def adopted(self, name, supervisor=Supervisor.AGENT, program=None):
        home = self.install(name, supervisor, program)
        self.take_in(name)
        return home

    def take_in(self, name):
        self.boot(name)
        self.comes_online(name)
        adopt(self.state_dir, self.home(name))

    def tending(self, *names, supervisor=Supervisor.AGENT, program=None, **settings):
        """Adopt these, and start the agent."""
        for name in names:
            self.adopted(name, supervisor, program)
        self.start(self.program, **settings)
        for name in names:
            self.shows(name, activity=Activity.IDLE)

    def is_online(self, name):
        return any(runner.name == name and runner.online for runner in self.github.runners())

    def comes_online(self, name):
        until(lambda: self.is_online(name), f"{name} to be online")

    def comes_offline(self, name):
        until(lambda: not self.pid(name), f"{name} to stop")

    def pid(self, name, program="Runner.Listener"):
        for process in psutil.process_iter(["cmdline", "cwd"]):
            named = any(word.endswith(program) for word in (process.info["cmdline"] or ())[:3])
            if named and process.info["cwd"] == str(self.home(name)):
                return process.pid
        return None

    def marker(self, name):
        path = self.home(name) / ".drain"
        return path.read_text().splitlines() if path.exists() else None

    def order(self, **fields):
        self.standing = replace(self.standing or StandingOrders(), **fields)
        return self.send()

    def drain(self, *names, owner=LAPSING):
        return self.order(drains={key(name): owner for name in names})

    def ask(self, errand, name="", **fields):
        task = Task(f"task-{next(self._task_ids)}", errand, name and key(name), **fields)
        self.order(tasks=(task,))
        return self.result(task)

    def result(self, task):
        return until(
            lambda: [r for r in self.reports[-1].results if r.id == task.id], "the task's result", 90
        )[0]

    def shown(self, name):
        return next((runner for runner in self.reports[-1].standing if runner.key == key(name)), None)

    def shows(self, name, **fields):
        def matching():
            runner = self.shown(name)
            return runner and all(getattr(runner, field) == want for field, want in fields.items()) and runner

        return until(matching, f"{name} to show {fields}")

    def settles(self):
        """Several turns of the agent, for what must not happen."""
        for _ in range(10):
            self.send()

    def outlast(self, seconds):
        """Let one of the agent's own timers run out."""
        deadline = time.monotonic() + seconds
        until(lambda: time.monotonic() > deadline, "a timer")
        self.send()

    def give_job(self, name, first="true"):
        """It lasts until `let_go`."""
        for sign in ("began", "go"):
            (self.folder / f"{name}.{sign}").unlink(missing_ok=True)
        wait = f"touch {self.folder}/{name}.began; until [ -e {self.folder}/{name}.go ]; do sleep 0.05; done"
        return self.github.queue_job(SCOPE, f"{first}\n{wait}", [name])

    def occupy(self, name, first="true"):
        job = self.give_job(name, first)
        self.has_begun(name)
        return job

    def finish(self, name, job):
        self.let_go(name)
        assert self.github.finished(job).conclusion == "success"

    def calls(self):
        return (self.services / "calls").read_text().splitlines()
