"""What goes into the live part of each page. It is the same for every viewer."""

import math

from runyard.app.access import FleetAccess
from runyard.insight.glance import advice
from runyard.insight.state import HostView, State
from runyard.web import reads
from runyard.web.alerts import Alerts
from runyard.web.rendering import render

HOSTS_ON_A_PAGE = 20
JOBS_LISTED = 50
CLOSED_ALERTS_LISTED = 10


async def overview(access: FleetAccess, alerts: Alerts, state: State) -> str:
    failures = await reads.recent_failures(access)
    return await render(
        "parts/overview.html",
        state=state,
        advice=advice(state),
        failures=failures,
        alerts=await alerts.alerts(CLOSED_ALERTS_LISTED),
    )


async def hosts(access: FleetAccess, text: str, page: int, state: State) -> str:
    placed = list(enumerate(state.hosts, 1))
    named = [(place, host) for place, host in placed if host.name == text.lower()]
    found = named or [(place, host) for place, host in placed if _matches(host, text.lower())]
    pages = max(1, math.ceil(len(found) / HOSTS_ON_A_PAGE))
    page = min(page, pages)
    shown = found[(page - 1) * HOSTS_ON_A_PAGE :][:HOSTS_ON_A_PAGE]
    their_pools = {host.pool for _, host in shown}
    return await render(
        "parts/hosts.html",
        state=state,
        hosts=shown,
        pools=[pool for pool in state.pools if text.lower() in pool.name or pool.name in their_pools],
        timers=reads.timers_of(access),
        q=text,
        page=page,
        pages=pages,
        matching=len(found),
    )


def _matches(host: HostView, text: str) -> bool:
    names = (host.name, host.pool, *host.labels, *(runner.key for runner in host.standing))
    return host.blocked is not None if text == "is:blocked" else any(text in name for name in names)


async def jobs(access: FleetAccess, text: str, state: State) -> str:
    if text:
        found = await reads.find_jobs(access, text)
        waiting = [job for job in found.jobs if job.why]
        others = [job for job in found.jobs if not job.why]
        waiting_total = found.total - len(others)
    else:
        waiting, waiting_total = state.waiting, state.waiting_total
        others = await reads.recent_jobs(access, JOBS_LISTED)
    return await render(
        "parts/jobs.html",
        q=text,
        waiting=waiting[:JOBS_LISTED],
        waiting_total=waiting_total,
        others=others[:JOBS_LISTED],
    )


async def job(access: FleetAccess, job_id: int, _: State) -> str:
    found = await reads.find_jobs(access, str(job_id))
    this = next((each for each in found.jobs if each.id == job_id), None)  # the id may also be a run's
    return await render("parts/job.html", job=this, story=found.story, github_url=access.settings.github.url)
