"""What the fleet is doing, and why a job waits. The pages show the same."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from runyard.app.access import FleetAccess
from runyard.app.daemon import Daemon
from runyard.core.history import JobRecord
from runyard.insight.glance import ADVISED_ON, LISTED, Glance, glance
from runyard.insight.jobs import Happening, JobView, happening, job_id_in, past_job, run_id_in
from runyard.insight.standing import TierTimer
from runyard.insight.state import MOST_WAITING_LISTED, State
from runyard.store.history import History
from runyard.web.refusals import refusals

Search = Annotated[str, Query(max_length=500)]
Listed = Annotated[int, Query(ge=0, le=MOST_WAITING_LISTED)]


@dataclass(frozen=True, slots=True)
class Why:
    now: float
    jobs: list[JobView]
    total: int
    story: list[Happening]  # only when one job was found


@dataclass(frozen=True, slots=True)
class Failures:
    """Of each kind, the most recently queued first."""

    not_your_code: list[JobView]
    own: list[JobView]


def reads_router(access: FleetAccess) -> APIRouter:
    """All async, so that they read the fleet between two steps."""
    router = APIRouter()

    @router.get("/state")
    async def state(waiting: Listed = MOST_WAITING_LISTED) -> State:
        """Every host, runner, pool and problem, and the oldest `waiting` jobs with their causes."""
        return await access.look(waiting)

    @router.get("/glance")
    async def at_a_glance() -> Glance:
        """The verdict, what to change, the head of the queue and recent failures, in a few kB."""
        failures = await asyncio.to_thread(access.history.recent_failures, LISTED)
        return glance(await access.look(ADVISED_ON), failures)

    @router.get("/why", responses=refusals(404))
    async def why(job: Search = "") -> Why:
        """`job` is a job's or a run's id or address, or part of a name. Without it: every waiting job."""
        found = await find_jobs(access, job.strip())
        if job.strip() and not found.jobs:
            raise HTTPException(
                404,
                "No job matches that. "
                "Give the id or address of a job or of a run, or part of a live job's name.",
            )
        return found

    @router.get("/jobs")
    async def jobs(limit: Annotated[int, Query(ge=1, le=MOST_WAITING_LISTED)] = 50) -> list[JobView]:
        """The most recently queued, as the history has them."""
        return await recent_jobs(access, limit)

    @router.get("/failures")
    async def failures() -> Failures:
        return await recent_failures(access)

    @router.get("/tiers/timers")
    async def timers() -> list[TierTimer]:
        """What the tiers will do next if nothing changes, and when."""
        await access.look(0)  # by which a follower learns them
        return timers_of(access)

    return router


async def find_jobs(access: FleetAccess, text: str) -> Why:
    jobs, total = await access.live_jobs(text)
    story = []
    if text:
        await access.catch_up()
        jobs = jobs or [*map(past_job, await asyncio.to_thread(_find_past, access.history, text))]
        if len(jobs) == 1:
            story = await asyncio.to_thread(access.history.story, jobs[0].id)
    return Why(time.time(), jobs, total or len(jobs), [*map(happening, story)])


async def recent_jobs(access: FleetAccess, limit: int) -> list[JobView]:
    return [*map(past_job, await asyncio.to_thread(access.history.recent_jobs, limit))]


async def recent_failures(access: FleetAccess) -> Failures:
    def read() -> Failures:
        own = [record for record in access.history.recent_jobs(LISTED * 3, failed=True) if not record.failure]
        return Failures(
            [*map(past_job, access.history.recent_failures(LISTED))], [*map(past_job, own[:LISTED])]
        )

    return await asyncio.to_thread(read)


def timers_of(access: FleetAccess) -> list[TierTimer]:
    """The Lambda has no standing runners."""
    return access.outlook.timers() if isinstance(access, Daemon) else []


def _find_past(history: History, text: str) -> list[JobRecord]:
    job_id, run_id = job_id_in(text), run_id_in(text)
    if job_id is not None and (record := history.job(job_id)):
        return [record]
    return [] if run_id is None else history.jobs_of_run(run_id, MOST_WAITING_LISTED)[::-1]
