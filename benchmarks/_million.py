"""A store at its cap: a made-up 89 days of a large fleet, written as the controller writes it."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from random import Random

from runyard.core.history import AdmissionRecord, Decision, Entry, InstanceRecord, JobRecord, RunnerEvent
from runyard.core.hosts import Pressure, Vitals
from runyard.core.jobs import Job, JobStatus
from runyard.core.reasons import Reason
from runyard.core.standing import Admission, Verdict
from runyard.store.blocks import CHARTED, DAY_S
from runyard.store.database import Database
from runyard.store.history import MAX_JOBS, History
from runyard.store.samples import Sample, add_samples

DAYS = 89
REPOS, WORKFLOWS, HOSTS = 200, 5, 200
SETTINGS_CHANGES = 30
JOBS_PER_INSTANCE = 10  # a fifth of the jobs are rented
FIRST_ID = 10**12  # clear of the sandbox's
LAST_ID = FIRST_ID + MAX_JOBS - 1
LABELS = frozenset({"self-hosted"})


def fill(state_dir: Path) -> None:
    now, random = time.time(), Random(0)
    with closing(Database.open(state_dir)) as database:
        history, entries = History(database), _entries(now, random)
        while batch := list(islice(entries, 50_000)):
            history.append(batch)
        moments = {
            now - age_s
            for span_s, kept_s in CHARTED
            for age_s in range(0, int(min(kept_s, DAYS * DAY_S)), span_s)
        }
        for at in sorted(moments):
            vitals = [Vitals(Pressure.NORMAL, 100, 100, random.random())]
            add_samples(
                database, at, [Sample(_host(n), 4, random.randrange(5), vitals) for n in range(HOSTS)]
            )


def _entries(now: float, random: Random) -> Iterator[Entry]:
    apart_s = DAYS * DAY_S / MAX_JOBS
    for number in range(MAX_JOBS):
        at = now - (MAX_JOBS - number) * apart_s
        if number % (MAX_JOBS // SETTINGS_CHANGES) == 1000:
            yield Decision(at, "settings", Reason.OPERATOR, detail="host.slots: 2 -> 3")
        instance = f"i-{number // (5 * JOBS_PER_INSTANCE):017x}"
        if number % (5 * JOBS_PER_INSTANCE) == 0:
            ended = (
                min(now, at + 1800),
                Reason.RECLAIMED if random.random() < 0.03 else Reason.INSTANCE_IDLE,
            )
            yield InstanceRecord(instance, "big", "c7i.2xlarge", True, 0.15, 4, at - 60, at, *ended)
        yield from _job(number, at, now, instance if number % 5 == 0 else "", random)


def _job(number: int, at: float, now: float, instance: str, random: Random) -> Iterator[Entry]:
    """Repos and hosts are drawn evenly, which makes the most rollups."""
    job_id, run_id = FIRST_ID + number, FIRST_ID + number
    repo, host = f"acme/r{random.randrange(REPOS):03}", instance or _host(random.randrange(HOSTS))
    runner = f"{host}-1"
    began = min(now, at + random.lognormvariate(2, 1.5))
    ended = min(now, began + random.lognormvariate(5.3, 1))
    luck = random.random()
    names = (f"job {random.randrange(4)}", f"workflow {random.randrange(WORKFLOWS)}")
    times = (at, began, ended, "failure" if luck < 0.08 else "success")
    job = Job(job_id, repo, run_id, 1, *names, LABELS, JobStatus.COMPLETED, *times, runner)
    yield JobRecord(job, host, Reason.RUNNER_LOST if luck < 0.005 else None)
    yield RunnerEvent(began, "took", Reason.JOB_TAKEN, runner, host, repo, job_id)
    if number % 5 == 1:
        verdict, held_s = random.choice(
            [(Verdict.ADMITTED, 0), (Verdict.WOULD_HOLD, 0), (Verdict.ADMITTED, (ended - began) / 3)]
        )
        admission = Admission(
            str(number), began + held_s, verdict, runner, repo, run_id, "job", held_s, Reason.HOST_SATURATION
        )
        yield AdmissionRecord(host, admission)
    elif number % 5 == 2:
        yield RunnerEvent(
            ended,
            "tiers",
            Reason.OVERFLOW,
            runner,
            host,
            repo,
            detail=random.choice(["drain", "would drain"]),
        )


def _host(number: int) -> str:
    return f"host{number:03}"
