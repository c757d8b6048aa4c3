"""All that one sandbox knows, and the clock that moves its model."""

import asyncio
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from uuid import uuid4

from runyard.sandbox.face.access import Access
from runyard.sandbox.face.bodies import Bodies
from runyard.sandbox.face.webhooks import Webhooks
from runyard.sandbox.model import GitHub, Job, Repo, Runner

CALL_LOG_SIZE = 200_000


@dataclass(slots=True)
class LoggedCall:
    at: float  # when it arrived, in seconds since the epoch
    endpoint: str  # "POST /repos/{owner}/{repo}/actions/runners/generate-jitconfig"
    path: str  # with the query
    status: int | None = None  # None until it is answered

    def matches(self, text: str) -> bool:
        return text in self.endpoint or text in f"{self.endpoint.partition(' ')[0]} {self.path}"


@dataclass(slots=True)
class Fault:
    match: str
    times: int | None
    status: int | None
    message: str
    retry_after_s: float | None
    delay_s: float
    hang: bool
    after: bool


@dataclass(slots=True)
class Download:
    version: str
    content: bytes
    sha256: str | None


@dataclass(slots=True, eq=False)
class Line:
    """The broker's end of one runner's connection."""

    runner: Runner
    client_id: str = field(default_factory=lambda: str(uuid4()))
    polls: set[asyncio.Event] = field(default_factory=set)
    watchdog: asyncio.TimerHandle | None = None
    told_to_cancel: Job | None = None
    signalled: Job | None = None


class Site:
    def __init__(self, github: GitHub, url: str) -> None:
        self.github = github
        self.url = url
        self.access = Access()
        self.bodies = Bodies(github, url)
        self.webhooks = Webhooks(self.bodies, github.outbox)
        self.files: dict[Repo, dict[str, bytes]] = defaultdict(dict)  # of the default branch, by path
        self.calls: deque[LoggedCall] = deque(maxlen=CALL_LOG_SIZE)
        self.faults: list[Fault] = []
        self.faults_cleared = asyncio.Event()
        self.download: Download | None = None
        self.job_logs: dict[int, bytearray] = defaultdict(bytearray)
        self.lines: dict[str, Line] = {}  # by client id
        self.closing = False
        self._line_of: dict[Runner, Line] = {}
        self._alarm: asyncio.TimerHandle | None = None

    def clock(self) -> float:
        """As the Date header and the checks of a JWT have it."""
        return time.time() + self.github.quirks.clock_ahead_s

    def open_line(self, runner: Runner) -> Line:
        line = Line(runner)
        self.lines[line.client_id] = self._line_of[runner] = line
        return line

    def pump(self) -> None:
        """Call after each change to the model: carries out what it asks for, and sets the next alarm."""
        now = time.time()
        self.github.advance(now)
        for message in self.github.take_messages():
            if line := self._line_of.get(message.runner):
                for poll in line.polls:
                    poll.set()
        for event in self.github.outbox.take():
            self.webhooks.send(event)
        if self._alarm:
            self._alarm.cancel()
        if not self.closing and (deadline := self.github.next_deadline()) is not None:
            self._alarm = asyncio.get_running_loop().call_later(deadline - now, self.pump)

    def wake_polls(self) -> None:
        for line in self.lines.values():
            for poll in line.polls:
                poll.set()

    def clear_faults(self) -> None:
        self.faults.clear()
        self.faults_cleared.set()
        self.faults_cleared = asyncio.Event()

    def close(self) -> None:
        self.closing = True
        self.clear_faults()
        self.wake_polls()
        self.pump()
