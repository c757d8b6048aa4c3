"""A store at its cap: a made-up 89 days of a large fleet, written as the controller writes it."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from random import Random

from sqlalchemy import text

from runyard.core.history import (
    AdmissionRecord,
    Decision,
    Entry,
    InstanceRecord,
    JobRecord,
    OutcomesRecord,
    RunnerEvent,
)
from runyard.core.hosts import Pressure, Vitals
from runyard.core.jobs import Job, JobStatus
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome, SpecStatus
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
E2E_REPOS, BROWSERS = 5, ("chromium", "firefox", "webkit")
MATRIX_EVERY = REPOS * len(BROWSERS)  # jobs, so that a run has about one for each browser
TESTS_WRITTEN, COPIES = 4, 20  # of each job in those repos, which makes 2 million outcomes


def fill(state_dir: Path) -> None:
    now, random = time.time(), Random(0)
    with closing(Database.open(state_dir)) as database:
        history, entries = History(database), _entries(now, random)
        while batch := list(islice(entries, 50_000)):
            history.append(batch)
        _copy_outcomes(database)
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
    job_id, which = FIRST_ID + number, random.randrange(REPOS)
    repo, host = f"acme/r{which:03}", instance or _host(random.randrange(HOSTS))
    has_tests = which < E2E_REPOS
    run_id = job_id - number % MATRIX_EVERY + which + MAX_JOBS if has_tests else job_id
    runner = f"{host}-1"
    began = min(now, at + random.lognormvariate(2, 1.5))
    ended = min(now, began + random.lognormvariate(5.3, 1))
    luck = random.random()
    name, workflow = f"job {random.randrange(4)}", f"workflow {random.randrange(WORKFLOWS)}"
    times = (at, began, ended, "failure" if luck < 0.08 else "success")
    job = Job(job_id, repo, run_id, 1, name, workflow, LABELS, JobStatus.COMPLETED, *times, runner)
    yield JobRecord(job, host, Reason.RUNNER_LOST if luck < 0.005 else None)
    if has_tests:
        yield _outcomes(job, host, began, random)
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


def _outcomes(job: Job, host: str, at: float, random: Random) -> OutcomesRecord:
    browser = random.choice(BROWSERS)
    leg = Leg(job.repo, f"{job.run_id:040x}", job.run_id, 1, at, "e2e", job.runner_name, browser, 5)
    statuses = random.choices((SpecStatus.PASSED, SpecStatus.FLAKY), (97, 3), k=TESTS_WRITTEN)
    if job.conclusion == "failure":
        statuses[0] = SpecStatus.FAILED
    tests = (
        SpecOutcome(f"{job.id}-{number}", at, browser, "app.spec.ts", f"test {number}", 1, status, 900)
        for number, status in enumerate(statuses)
    )
    return OutcomesRecord(host, OutcomeBatch(str(job.id), ((leg, tuple(tests)),)))


def _copy_outcomes(database: Database) -> None:
    """Under other titles, within the database. To write each as the controller does would take minutes."""
    same = "leg, at, repo, project, file, attempts, status, duration_ms"
    copies = ", ".join(f"({number})" for number in range(1, COPIES))
    with database.writing_aside() as connection:
        connection.execute(
            text(
                f"WITH copies (n) AS (VALUES {copies}) INSERT INTO test_outcomes (id, test, title, {same}) "
                f"SELECT id || '-' || n, test + n, title || '.' || n, {same} "
                "FROM test_outcomes CROSS JOIN copies"
            )
        )
        counts = ", ".join(f"{name} = {name} * {COPIES}" for name in ("passed", "flaky", "failed"))
        connection.execute(text(f"UPDATE test_legs SET {counts}"))


def _host(number: int) -> str:
    return f"host{number:03}"
