import asyncio
import time
from contextlib import closing

import pytest

from runyard.app.history import stored_jobs
from runyard.app.history.backfill import FAILED_RUNS_IN_A_ROW, Backfill, Tally
from runyard.config.load import load_settings
from runyard.core.budget import READS_PER_MINUTE, SPARE_RESERVE
from runyard.core.reasons import Reason
from runyard.github.backfill_pace import TRIES, Clock, Restraint
from runyard.sandbox.model import JobSpec
from runyard.sandbox.server import serve
from runyard.store.database import Database
from runyard.store.history import History
from tests.support.waiting import eventually
from tests.support.yard import Yard

pytestmark = pytest.mark.anyio

DAY_S = 86400
HOSTED = JobSpec(hosted=True, duration_s=5)


class Rig:
    """Unless given the real clock, a backfill skips its waits."""

    def __init__(self, sandbox, yard):
        self.sandbox, self.yard = sandbox, yard
        self.waits, self.steps_at = [], []
        self._skipped_s = 0

    async def backfill(self, *named, days=30, clock=None):
        tally, clock = Tally(days), clock or Clock(self.now, self.skip)

        def on_step():
            self.steps_at.append(clock.now())

        await Backfill(self.settings, named, tally, on_step, self.waits.append, clock).run()
        return tally

    def past_run(self, repo="acme/app", age_s=3600, jobs=(HOSTED,)):
        return self.sandbox.queue_run(repo, jobs, age_s=age_s)

    def stored_ids(self):
        return {job.job_id for job in stored_jobs(self.settings)}

    def all_ids(self):
        return {job.id for job in self.sandbox.jobs()}

    @property
    def settings(self):
        return load_settings(self.yard.config_file)

    def now(self):
        return time.time() + self._skipped_s

    async def skip(self, seconds):
        self._skipped_s += seconds


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    async with serve() as sandbox:
        sandbox.add_repo("acme/app")
        monkeypatch.setenv("GITHUB_TOKEN", sandbox.token)
        with Yard(tmp_path, sandbox) as yard:
            yield Rig(sandbox, yard)


def reasons(tally):
    return {subject: problem.reason for subject, problem in tally.problems.items()}


async def test_runs_past_the_cap_on_a_listing_all_arrive_at_half_the_pace_allowed(rig):
    rig.sandbox.set_limits(primary_per_hour=None, points_per_minute=10**6)
    for number in range(1200):
        rig.past_run(age_s=3 * DAY_S - number * 60)
    tally = await rig.backfill()
    assert (tally.complete, tally.runs, tally.jobs) == (True, 1200, 1200)
    assert rig.stored_ids() == rig.all_ids()
    calls = rig.sandbox.calls("/jobs")
    assert len(calls) == 1200
    fetched_at, most = rig.steps_at[1:], READS_PER_MINUTE // 2
    assert min(late - early for early, late in zip(fetched_at, fetched_at[most + 1 :], strict=False)) > 59

    again = await rig.backfill()
    assert (again.runs_already_stored, again.runs_fetched) == (1200, 0)
    assert rig.sandbox.calls("/jobs") == calls


async def test_every_page_of_a_large_run_is_read(rig):
    rig.past_run(jobs=[HOSTED] * 230)
    await rig.backfill()
    assert len(rig.stored_ids()) == 230


async def test_a_rerun_brings_its_own_jobs_and_not_its_copies_or_skipped_ones(rig):
    passes, fails, after = HOSTED, JobSpec("lint"), JobSpec("ship", needs=("lint",))
    run = rig.past_run(jobs=[passes, fails, after])
    rig.sandbox.cancel_job(run.jobs[1].id)
    first_attempt = {job.id for job in run.jobs}
    await rig.backfill()
    assert rig.stored_ids() == first_attempt

    [again] = [job for job in rig.sandbox.rerun(run.id, failed_only=True).jobs if job.key == "lint"]
    runner = rig.sandbox.add_standing_runner("acme/app", "r1")
    rig.sandbox.play_runner(runner.id)
    rig.sandbox.finish_job(again.id, "failure")
    assert (await rig.backfill()).runs_fetched == 1
    assert rig.stored_ids() == first_attempt | {again.id}
    with closing(Database.existing(rig.yard.state_dir)) as database:
        assert {each.job.id for each in History(database).recent_jobs(10)} == rig.stored_ids()


async def test_a_run_in_progress_gives_its_finished_jobs_now_and_the_rest_next_time(rig):
    run = rig.past_run(jobs=[HOSTED, JobSpec("slow")])
    assert (await rig.backfill()).runs_unfinished == 1
    assert rig.stored_ids() == {run.jobs[0].id}
    rig.sandbox.cancel(run.id)
    assert (await rig.backfill()).runs_unfinished == 0
    assert rig.stored_ids() == rig.all_ids()


async def test_owners_and_orgs_give_their_private_repos_and_the_public_ones_allowed(rig):
    rig.sandbox.add_repo("ann/tool", org=False)
    for public in ("acme/open", "acme/allowed"):
        rig.sandbox.add_repo(public, private=False)
    for repo in ("acme/app", "acme/open", "acme/allowed", "ann/tool"):
        rig.past_run(repo)
    rig.yard.configure(github={"repos": ["ann/*"], "orgs": ["acme"], "allow_public": ["acme/allowed"]})
    assert (await rig.backfill()).complete
    assert {job.repo for job in stored_jobs(rig.settings)} == {"acme/app", "acme/allowed", "ann/tool"}
    assert (await rig.backfill("acme/open")).runs_fetched == 1


async def test_nothing_is_fetched_that_would_not_be_kept(rig):
    rig.past_run(age_s=8 * DAY_S)
    kept = rig.past_run(age_s=6 * DAY_S)
    rig.yard.configure(store={"keep_days": 7})
    assert (await rig.backfill(days=30)).days == 7
    assert rig.stored_ids() == {kept.jobs[0].id}


async def test_the_reserve_is_left_alone_until_the_quota_is_renewed(rig):
    for _ in range(10):
        rig.past_run()
    rig.sandbox.exhaust_quota(resets_in_s=3600, remaining=int(5000 * SPARE_RESERVE) + 4)
    spent_by_the_wait = []

    async def until_renewed(seconds):
        spent_by_the_wait.append(len(rig.sandbox.calls()))
        rig.sandbox.exhaust_quota(remaining=5000)
        await rig.skip(seconds)

    assert (await rig.backfill(clock=Clock(rig.now, until_renewed))).complete
    assert spent_by_the_wait == [4]
    assert [wait.cause for wait in rig.waits] == [Restraint.RESERVE]
    assert rig.waits[0].until == pytest.approx(time.time() + 3600, abs=120)
    assert rig.stored_ids() == rig.all_ids()


async def test_limits_and_passing_errors_are_waited_out(rig):
    rig.past_run()
    rig.sandbox.inject("/jobs", status=429, times=TRIES + 1, retry_after_s=90)
    rig.sandbox.inject("/jobs", status=502, times=TRIES - 1)
    assert (await rig.backfill()).complete
    assert {wait.cause.reason for wait in rig.waits} == {Reason.RATE_LIMITED, Reason.GITHUB_ERROR}
    assert rig.stored_ids() == rig.all_ids()


async def test_a_repo_or_a_run_that_fails_does_not_stop_the_rest(rig):
    rig.sandbox.add_repo("acme/sick")
    for _ in range(FAILED_RUNS_IN_A_ROW + 2):
        rig.past_run("acme/sick")
    good, bad, deleted = (rig.past_run(age_s=age_s) for age_s in (900, 800, 700))
    rig.sandbox.inject("acme/sick/actions/runs/", status=403, times=None)
    rig.sandbox.inject(f"runs/{bad.id}/jobs", status=502, times=None)
    rig.sandbox.inject(f"runs/{deleted.id}/jobs", status=404)
    tally = await rig.backfill("acme/absent", "acme/app", "acme/sick")
    assert (tally.complete, tally.runs_deleted) == (False, 1)
    assert reasons(tally) == {
        "acme/absent": Reason.NOT_FOUND,
        "acme/app": Reason.GITHUB_ERROR,
        "acme/sick": Reason.MISSING_PERMISSION,
    }
    assert rig.stored_ids() == {good.jobs[0].id}
    assert len(rig.sandbox.calls("acme/sick/actions/runs/")) == FAILED_RUNS_IN_A_ROW

    rig.sandbox.clear_faults()
    assert (await rig.backfill("acme/*")).runs_already_stored == 1
    assert rig.stored_ids() == rig.all_ids()


async def test_a_rejected_credential_is_tried_on_one_repo_only(rig):
    rig.sandbox.revoke_token(rig.sandbox.token)
    tally = await rig.backfill("acme/app", "acme/web")
    assert (reasons(tally), tally.requests) == ({rig.sandbox.url: Reason.BAD_CREDENTIAL}, 1)


async def test_one_cut_short_has_the_newest_runs_of_all_repos(rig):
    rig.sandbox.add_repo("acme/web")
    old, *new = (
        rig.past_run(repo, age_s) for repo, age_s in (("acme/app", 99), ("acme/web", 88), ("acme/app", 77))
    )
    rig.sandbox.inject(f"runs/{old.id}/jobs", hang=True)
    running = asyncio.create_task(rig.backfill("acme/*"))
    await eventually(lambda: rig.sandbox.calls(f"runs/{old.id}/jobs"), "the oldest run's turn")
    running.cancel()
    await asyncio.wait([running])
    assert rig.stored_ids() == {run.jobs[0].id for run in new}
