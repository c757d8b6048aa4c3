"""The soak's fleet: a sandbox, a controller with a host of its own, three agents and standing runners."""

import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from benchmarks.live import REAL_RUNNER
from runyard.config import state_files
from tests.support.agents import Hosts, free_port
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import Yard, end_processes_under
from tests.system.standing import Installed, standing_state

REPOS = ("acme/app", "acme/lib", "acme/docs")
STANDING_REPO, STRANGERS_REPO, PUBLIC_REPO = "acme/old", "acme/other", "acme/open"
LIGHT, LANE, REAL = "light", "ios", "real"  # labels
OWN, STUDIO, FLAKY = "yard", "studio", "flaky"  # hosts, as is REAL
SLOTS = {OWN: 3, STUDIO: 3, FLAKY: 2, REAL: 1}
LANE_SLOTS = 1
STANDING = ("old-1", "old-2", "old-3", "old-4")  # on STUDIO, and more than its slots
DRAINED_BY_HAND = "old-drained"
ANOTHER_FLEETS = "ry-zzzzzz-yard-1-1"
PATIENCE_S = 180


class Rig(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder.resolve()
        self.standing_dir = self.folder / "standing"
        self.api_lock = threading.Lock()  # held to call the controller, and to restart it

    def start(self) -> None:
        self.callback(end_processes_under, self.folder)  # last, as an agent starts a standing runner again
        served = [*REPOS, STANDING_REPO, STRANGERS_REPO]
        self.sandbox = self.enter_context(running_sandbox(*served, own_process=True))
        self.sandbox.add_repo(PUBLIC_REPO, private=False)
        self.sandbox.set_limits(primary_per_hour=100_000)  # the hour has a working week's jobs
        hosts = self.enter_context(Hosts(self.folder, self.sandbox))
        self.relay = self.enter_context(Relay(hosts.port))
        self.yard = hosts.yard
        self.yard.configure(
            listen=f"127.0.0.1:{free_port()}",
            github={"repos": ["acme/*"]},
            agents={"address": f"127.0.0.1:{self.relay.port}"},
            tiers={"order": list(SLOTS)},
            host=_light(OWN) | {"in_process": True, "warm": True},
        )
        admission = {"mode": "enforce", "max_wait_s": 3600}  # so that none fails open
        hosts.machine(STUDIO, host=_light(STUDIO), admission=admission)
        hosts.machine(FLAKY, host=_light(FLAKY))
        if REAL_RUNNER.exists():
            hosts.machine(REAL, host={"slots": SLOTS[REAL], "labels": [REAL], "runner_dir": REAL_RUNNER})
        self.hosts: dict[str, Yard] = {OWN: self.yard, **hosts.agents}
        self._install_standing()
        self._add_bystanders()
        self.yard.start("--json")
        self.owner = self.new_client(authorization=f"Bearer {self.yard.token}")
        for name, agent in hosts.agents.items():
            agent.start("--json", "--join", hosts.invite(name))
        for name in hosts.agents:
            hosts.await_ready(name)
        until(lambda: {*STANDING} <= standing_state(self.yard).keys(), "the standing runners", PATIENCE_S)

    def new_client(self, **headers: str) -> httpx2.Client:
        """It keeps no connection, which the controller might close just as it was used again."""
        headers |= {"connection": "close"}
        client = httpx2.Client(base_url=self.yard.url, headers=headers, trust_env=False, timeout=PATIENCE_S)
        return self.enter_context(client)

    def secrets(self) -> list[str]:
        keys = [host.state_dir / state_files.AGENT_KEY for name, host in self.hosts.items() if name != OWN]
        ours = [self.sandbox.token, self.yard.token, self.yard.webhook_secret]
        return ours + [key.read_text().strip() for key in keys]

    def _install_standing(self) -> None:
        runners = [self._installed(self.standing_dir / name, STANDING_REPO) for name in STANDING]
        drained = self._installed(self.standing_dir / DRAINED_BY_HAND, STANDING_REPO)
        (drained.folder / ".drain").write_text("drained\n")
        self.hosts[STUDIO].report("adopt", self.standing_dir)
        self.hosts[STUDIO].report("hooks", "install", "--apply")
        for runner in runners:
            runner.start()

    def _add_bystanders(self) -> None:
        self.stranger = self._installed(self.folder / "stranger", STRANGERS_REPO).start()
        self.sandbox.jit_config(REPOS[0], ANOTHER_FLEETS)
        self.keepsakes = [self.stranger.folder / "notes", self.standing_dir / STANDING[0] / "notes"]
        for path in self.keepsakes:
            path.touch()

    def _installed(self, folder: Path, repo: str) -> Installed:
        return self.enter_context(Installed(folder, self.sandbox, repo))


def _light(host: str) -> dict[str, object]:
    return {"slots": SLOTS[host], "labels": [LIGHT], "lanes": {LANE: {"slots": LANE_SLOTS, "labels": [LANE]}}}


class Relay(ExitStack):
    """The agents reach the controller through this, so that a link can be cut."""

    def __init__(self, to_port: int) -> None:
        super().__init__()
        self.links: list[socket.socket] = []  # each by its end towards the agent
        self._muted: set[socket.socket] = set()
        self._to_port = to_port
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(_hang_up, self._listener)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, link: socket.socket, silently: bool) -> None:
        """Cut silently, it carries nothing more, not even one end's goodbye to the other."""
        if silently:
            self._muted.add(link)
        else:
            _hang_up(link)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, link: socket.socket) -> None:
        with link, suppress(OSError), socket.create_connection(("127.0.0.1", self._to_port)) as far:
            self.links.append(link)
            back = threading.Thread(target=self._copy, args=(link, far, link), daemon=True)
            back.start()
            self._copy(link, link, far)
            self.links.remove(link)
            back.join()
        self._muted.discard(link)

    def _copy(self, link: socket.socket, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if link not in self._muted:
                    sink.sendall(data)
        if link not in self._muted:
            _hang_up(sink)


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
