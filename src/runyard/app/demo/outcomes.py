"""Made-up Playwright outcomes for the E2E jobs of the demo's made-up week."""

from collections.abc import Iterable, Iterator
from random import Random

from runyard.core.history import Entry, JobRecord, OutcomesRecord
from runyard.core.jobs import Job
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome, SpecStatus

_BROWSERS = {"chromium": 1, "webkit": 2.5}  # by how much more often a test is flaky there
_TESTS = (  # and how often each is
    ("login.spec.ts", "signs in with a password", 0),
    ("login.spec.ts", "signs out in every tab", 0.01),
    ("cart.spec.ts", "cart > keeps its items after a reload", 0.08),
    ("cart.spec.ts", "cart > applies a coupon", 0),
    ("search.spec.ts", "suggests while typing", 0.03),
    ("search.spec.ts", "filters by price", 0),
)


def outcomes_of(entries: Iterable[Entry]) -> Iterator[OutcomesRecord]:
    """A job that lost its runner left no report."""
    random = Random(0)
    for record in entries:
        if isinstance(record, JobRecord) and record.job.name in _BROWSERS and not record.failure:
            job, install_s = record.job, random.choices((3, 5, 48), (6, 3, 1))[0]
            commit = f"{job.run_id:040x}"
            leg = Leg(job.repo, commit, job.run_id, 1, 0, "e2e", job.runner_name, job.name, install_s)
            yield OutcomesRecord(record.host, OutcomeBatch(str(job.id), ((leg, (*_tests(job, random),)),)))


def _tests(job: Job, random: Random) -> Iterator[SpecOutcome]:
    broken = random.randrange(len(_TESTS)) if job.conclusion == "failure" else None
    for place, (file, title, flakiness) in enumerate(_TESTS):
        status, attempts = SpecStatus.PASSED, 1
        if place == broken:
            status, attempts = SpecStatus.FAILED, 3
        elif random.random() < flakiness * _BROWSERS[job.name]:
            status, attempts = SpecStatus.FLAKY, 2
        at = (job.started_at or 0) + place
        yield SpecOutcome(f"{job.id}-{place}", at, job.name, file, title, attempts, status, 900 * attempts)
