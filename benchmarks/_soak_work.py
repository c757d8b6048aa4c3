"""The soak's developers, who push and cancel, and somebody who reads the dashboard."""

import time
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks._soak_rig import LANE, LIGHT, PUBLIC_REPO, REAL, REPOS, STANDING_REPO, Rig
from runyard.sandbox.model import JobSpec

MOST_OPEN_RUNS = 16  # on a busy machine the work slows down, and no queue builds up
CANCELLED_SHARE = 0.06
DURATIONS_S = {0.1: 50, 1: 30, 3: 14, 12: 5, 25: 1}  # and their weights
LITTER = "head -c 20000 /dev/zero >litter"
DAEMON = "env -i nohup sleep 7200 >/dev/null 2>&1 &"  # GitHub's runner would not find it
PAGES = ("/", "/hosts", "/jobs", "/metrics", "/api/glance", "/api/jobs", "/api/failures", "/api/admissions")
REPORTS = ("times", "queue", "vitals", "decisions")


@dataclass(slots=True, frozen=True)
class Marks:
    """What a job's step has left: two files, whose times are its own word of when it ran."""

    began_at: float | None
    ended_at: float | None
    environment: str


class Work:
    def __init__(self, rig: Rig, random: Random) -> None:
        self.cancelled: set[int] = set()  # runs
        self.failing: set[str] = set()  # the keys of jobs
        self._rig, self._sandbox, self._random = rig, rig.sandbox, random
        self._marks_dir = rig.folder / "marks"
        self._marks_dir.mkdir()
        self._open: set[int] = set()
        self._cancel_at: dict[int, float] = {}
        self._made = 0

    def push(self) -> None:
        random = self._random
        if len(self._open) >= MOST_OPEN_RUNS and self.open_runs() >= MOST_OPEN_RUNS:
            return
        if random.random() < 0.1:
            repo, specs = STANDING_REPO, [self._job(()) for _ in range(random.choice((1, 1, 4)))]
        else:
            repo = random.choices(REPOS, (6, 3, 1))[0]
            labels = [(LIGHT, LANE) if random.random() < 0.1 else (LIGHT,) for _ in range(3)]
            specs = [self._job(each) for each in labels[: random.choice((1, 1, 1, 2, 3))]]
        cancel_after_s = random.uniform(0, 3) if random.random() < CANCELLED_SHARE else None
        self._queue(repo, specs, cancel_after_s)
        self._cancel_due()

    def push_rarities(self) -> None:
        """A job for GitHub's own runner, and one of a public repository."""
        if REAL in self._rig.hosts:
            self._queue(REPOS[0], [self._job((REAL,))])
        self._queue(PUBLIC_REPO, [self._job((LIGHT,))], cancel_after_s=20)

    def open_runs(self) -> int:
        self._cancel_due()
        self._open = {run for run in self._open if self._sandbox.run(run).conclusion is None}
        return len(self._open)

    def marks(self, key: str) -> Marks:
        began, ended = (self._marks_dir / f"{key}.{end}" for end in ("began", "ended"))
        return Marks(_written_at(began), _written_at(ended), began.read_text() if began.exists() else "")

    def _job(self, labels: tuple[str, ...]) -> JobSpec:
        random = self._random
        self._made += 1
        key = f"job{self._made}"
        lines = [f"env >{self._marks_dir}/{key}.began"]
        if random.random() < 0.15:
            # A standing runner's leftover processes are not runyard's to end.
            lines += [LITTER, DAEMON] if labels else [LITTER]
        lines.append(f"sleep {random.choices(list(DURATIONS_S), list(DURATIONS_S.values()))[0]}")
        lines.append(f": >{self._marks_dir}/{key}.ended")
        if random.random() < 0.04:
            self.failing.add(key)
            lines.append("exit 1")
        name = f"test {random.randrange(8)}"
        return JobSpec(key, ("self-hosted", *labels), ("\n".join(lines),), name=name)

    def _queue(self, repo: str, specs: list[JobSpec], cancel_after_s: float | None = None) -> None:
        run = self._sandbox.queue_run(repo, specs, branch=f"branch-{self._made}")
        self._open.add(run.id)
        if cancel_after_s is not None:
            self._cancel_at[run.id] = time.monotonic() + cancel_after_s

    def _cancel_due(self) -> None:
        for run in [run for run, at in self._cancel_at.items() if at <= time.monotonic()]:
            del self._cancel_at[run]
            self.cancelled.add(run)
            for job in self._sandbox.run(run).jobs:
                self._sandbox.cancel_job(job.id)


class Reader:
    """Any answer but success raises."""

    def __init__(self, rig: Rig) -> None:
        self.pages_read = 0
        self.reasons: set[str | None] = set()  # that waiting jobs were shown with
        self._rig = rig
        self._browser = rig.new_client()
        link = rig.owner.post("/api/logins/link").raise_for_status().json()["path"]
        self._browser.get(link).raise_for_status()
        self._paths = cycle([*PAGES, *(f"/api/analytics/{name}" for name in REPORTS)])

    def read(self) -> None:
        with self._rig.api_lock:
            waiting = self._rig.owner.get("/api/state").raise_for_status().json()["waiting"]
            self.reasons |= {(job["why"] or {}).get("reason") for job in waiting}
            self._browser.get(next(self._paths)).raise_for_status()
            self._watch(f"/jobs/{waiting[0]['id']}" if waiting else "/")
        self.pages_read += 3

    def _watch(self, path: str) -> None:
        """Leave after the first event, as one who closes a tab."""
        with self._browser.stream("GET", path, headers={"accept": "text/event-stream"}) as answer:
            next(line for line in answer.raise_for_status().iter_lines() if line.startswith("data:"))


def _written_at(path: Path) -> float | None:
    return path.stat().st_mtime if path.exists() else None
