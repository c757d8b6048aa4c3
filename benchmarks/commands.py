"""Commands as a user runs them, start-up included: on a small input, a usual one, and ten times that."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from random import Random

from benchmarks import Figures
from benchmarks.replay import scratch
from runyard.core.history import JobRecord
from runyard.core.jobs import Job, JobStatus
from runyard.sandbox.model import JobSpec
from runyard.store.database import Database
from runyard.store.history import History
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import RUNYARD, Yard

EXAMPLES = sorted((Path(__file__).parents[1] / "examples" / "workflows").glob("*.yml"))
REPOS = [f"acme/r{index}" for index in range(20)]
JOBS_PER_RUN = 100
JOBS_PER_DAY = 1000
FOUND_SOMETHING = (0, 1, 3)  # how `lint` and `doctor` exit when they have done their work

Timings = Iterator[tuple[str, float]]


def run(traces: Path | None) -> Figures:
    return {name: value for part in PARTS.values() for name, value in part(traces).items()}


def _at_sizes(timings: Callable[[Yard, int], Timings], unit: str, *sizes: int) -> Callable[..., Figures]:
    def part(_traces: Path | None) -> Figures:
        rows: dict[str, list[str]] = {}
        for size in sizes:
            with (
                scratch() as folder,
                running_sandbox(*REPOS, own_process=True) as sandbox,
                Yard(folder, sandbox, github={"repos": REPOS}) as yard,
            ):
                yard.env |= {"HOME": str(folder), "PATH": os.defpath}
                for name, took_s in timings(yard, size):
                    rows.setdefault(name, []).append(f"{took_s:.3g}")
        heading = f"{' / '.join(f'{size:,}' for size in sizes)} {unit}"
        return {f"{name}: {heading} (s)": " / ".join(row) for name, row in rows.items()}

    return part


def _queue(yard: Yard, jobs: int) -> Timings:
    yard.configure(host={"slots": 0})
    for first in range(0, jobs, JOBS_PER_RUN):
        specs = [JobSpec()] * min(JOBS_PER_RUN, jobs - first)
        yard.sandbox.queue_run(REPOS[first // JOBS_PER_RUN % len(REPOS)], specs)
    yard.start()
    until(lambda: yard.state()["waiting_total"] == jobs, "every job to be listed", 120)
    yield "--help", _median_s(yard, [*RUNYARD, "--help"])
    for words in ("status", "why", "host list"):
        yield words, _median_s(yard, yard.command(*words.split()))


def _standing(yard: Yard, runners: int) -> Timings:
    for index in range(runners):
        folder = yard.folder / "runners" / str(index)
        yard.sandbox.install_standing_runner(REPOS[index % len(REPOS)], f"old-{index}", folder)
    yield "adopt", _took_s(yard, yard.command("adopt", yard.folder / "runners"))
    yield "hooks install", _took_s(yard, yard.command("hooks", "install", "--apply"))
    yield "doctor", _took_s(yard, yard.command("doctor"), FOUND_SOMETHING)
    yield "cleanup", _took_s(yard, yard.command("cleanup"))


def _workflows(yard: Yard, files: int) -> Timings:
    (folder := yard.folder / ".github" / "workflows").mkdir(parents=True)
    for index in range(files):
        (folder / f"{index}.yml").write_text(EXAMPLES[index % len(EXAMPLES)].read_text())
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for words in ("init", "add .github", "commit -m first"):
        _took_s(yard, [*git, *words.split()])
    (folder / "0.yml").write_text(EXAMPLES[0].read_text().replace("npm ci", "npm install"))
    _took_s(yard, [*git, "commit", "-am", "second"])
    yield "lint", _took_s(yard, yard.command("lint"), FOUND_SOMETHING)
    yield "changed-jobs", _median_s(yard, yard.command("changed-jobs", folder / "0.yml", "--base", "HEAD~"))


def _history(yard: Yard, jobs: int) -> Timings:
    yard.state_dir.mkdir()
    with closing(Database.open(yard.state_dir)) as database:
        History(database).append(list(_past(jobs)))
    yield "history jobs", _took_s(yard, yard.command("history", "jobs"))
    yield "history export", _took_s(yard, yard.command("history", "export", "jobs.csv"))
    yield "store backup", _took_s(yard, yard.command("store", "backup", "backup.db"))
    yard.configure(host={"slots": 12}, replay={"webhooks": True})
    yield "replay", _took_s(yard, yard.command("replay", "jobs.csv"))


def _past(jobs: int) -> Iterator[JobRecord]:
    random, labels = Random(0), frozenset({"self-hosted"})
    at = time.time() - (jobs / JOBS_PER_DAY + 2) * 86_400
    for number in range(1, jobs + 1):
        at += random.expovariate(JOBS_PER_DAY / 86_400)
        times = (at, at + 5, at + 5 + random.lognormvariate(5, 1))
        repo = random.choice(REPOS)
        job = Job(
            number, repo, number, 1, "test", "ci", labels, JobStatus.COMPLETED, *times, "success", "old"
        )
        yield JobRecord(job, "yard", None)


def _took_s(yard: Yard, command: Sequence[str], exit_codes: Sequence[int] = (0,)) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, cwd=yard.folder, env=yard.env, capture_output=True, text=True)
    took_s = time.perf_counter() - began
    if done.returncode not in exit_codes or "Traceback" in done.stderr:
        raise RuntimeError(f"{' '.join(command)}: {done.stderr}")
    return took_s


def _median_s(yard: Yard, command: Sequence[str]) -> float:
    return statistics.median(_took_s(yard, command) for _ in range(7))


PARTS = {
    "queue": _at_sizes(_queue, "waiting jobs", 1, 500, 5000),
    "standing": _at_sizes(_standing, "standing runners", 1, 40, 400),
    "workflows": _at_sizes(_workflows, "workflow files", 1, 100, 1000),
    "history": _at_sizes(_history, "stored jobs", 10, 3000, 30_000),
}
