"""The pages and exports on a modelled fleet, with no browser."""

import asyncio
import csv
import html
import io
import re
import socket

import httpx2
import pytest

from runyard.core.explain import is_waiting, why
from runyard.core.history import Decision
from runyard.core.reasons import Reason
from runyard.insight import waits
from runyard.web import export
from runyard.web.live import Live, View
from runyard.web.server import serve_on
from tests.support.waiting import eventually
from tests.web.worlds import REPOS

pytestmark = pytest.mark.anyio

PAGES = (
    "/",
    "/hosts",
    "/jobs",
    "/jobs/1",
    "/capacity",
    "/capacity/settings",
    "/capacity/replay",
    "/analytics",
    "/parts/changes",
    "/parts/e2e",
)


async def logged_in(fleet, owner):
    browser = fleet.client()
    await browser.get((await owner.post("/api/logins/link")).json()["path"])
    return browser


@pytest.mark.parametrize(("hosts", "jobs"), [(0, 0), (200, 1000)], ids=["empty", "large"])
async def test_every_page_stays_small_whatever_the_fleet(open_site, hosts, jobs):
    fleet, owner = await open_site(hosts=hosts, jobs=jobs)
    browser = await logged_in(fleet, owner)

    for path in (*PAGES, "/hosts?page=99", "/jobs?q=shard"):
        page = await browser.get(path)
        assert (page.status_code, len(page.content) < 150_000) == (200, True), path
        for export_link in re.findall(r'href="(/api/export/[^"]+)"', page.text):
            assert (await browser.get(html.unescape(export_link))).status_code == 200, export_link
    assert len((await owner.get("/api/state?waiting=3")).json()["waiting"]) == min(3, jobs)
    assert len((await owner.get("/api/glance")).content) < 8000


async def test_the_glance_says_what_to_change_once_for_each_cause(open_site):
    fleet, owner = await open_site(jobs=10)
    fleet.push(REPOS[0], ["train"], labels=("self-hosted", "gpu"))
    fleet.world.run_for(20)
    fleet.push(REPOS[1], ["hosted"], labels=("ubuntu-latest",))
    fleet.world.run_for(20)

    advice = (await owner.get("/api/glance")).json()["advice"]

    assert [each["reason"] for each in advice] == [Reason.HOST_SATURATION, Reason.LABEL_MISMATCH]


async def test_jobs_that_share_a_cause_get_the_one_that_each_would_alone(open_site, monkeypatch):
    site, _ = await open_site(hosts=3, jobs=30)
    site.push(REPOS[0], ["train", "tune"], labels=("self-hosted", "gpu"))
    site.push(REPOS[0], ["late", "later"])
    site.world.run_for(1)
    fleet = site.world.controller.fleet
    waiting = [demand for demand in fleet.jobs.values() if is_waiting(demand)]

    assert len(waiting) == 28
    assert waits.causes_of(fleet, waiting) == {demand.job.id: why(fleet, demand) for demand in waiting}

    for repo in REPOS[3:]:
        site.push(repo, ["one of many kinds"])
    site.world.run_for(1)
    in_full = await site.look()
    monkeypatch.setattr(waits, "LOOKS_TO_EXPLAIN", 30)
    cut = await site.look()
    assert cut.waiting_total == len(in_full.waiting) > len(cut.waiting) >= 28
    assert cut.waiting == in_full.waiting[: len(cut.waiting)]


async def test_a_rate_limited_job_is_not_expected_before_its_next_try(open_site):
    site, _ = await open_site(hosts=2, slots=200, jobs=400)

    state = await site.look()

    limited = [job for job in state.waiting if job.why.reason is Reason.RATE_LIMITED]
    next_try_at = why(site.world.controller.fleet, site.world.controller.fleet.jobs[limited[0].id]).until
    assert next_try_at > state.now + 10
    assert min(job.expected_start_at for job in limited) > next_try_at


async def test_older_changes_and_exported_decisions_come_page_by_page(open_site, monkeypatch):
    fleet, owner = await open_site()
    browser, made = await logged_in(fleet, owner), [f"host.slots: {n} to {n + 1}" for n in range(5)]
    at = fleet.world.now - 1000
    fleet.history.append(
        [Decision(at - 60 * n, "settings", Reason.OPERATOR, detail=made[n]) for n in range(5)]
    )
    monkeypatch.setattr(export, "MOST_DECISIONS", 3)

    first = (await browser.get("/parts/changes")).text
    second = (await browser.get(html.unescape(re.search(r'hx-get="([^"]+)"', first)[1]))).text
    newest = await owner.get("/api/export/decisions.csv")
    older = await owner.get(newest.links["next"]["url"])

    assert re.findall(r"host.slots: \d to \d", first + second) == made
    assert re.findall(r"host.slots: \d to \d", newest.text + older.text) == made
    assert ("hx-get" in second, older.links) == (False, {})


async def test_no_exported_cell_is_a_formula(open_site):
    fleet, owner = await open_site(slots=4)
    names = ("=1+1", "+1", "@SUM(A1)", "plain;=1+1")
    for name in names:
        fleet.push(REPOS[0], ["job"], workflow=name, duration_s=5)
    fleet.world.run_for(60)

    exported = (await owner.get("/api/export/times.csv", params={"by": "workflow"})).text

    rows = list(csv.DictReader(io.StringIO(exported)))
    assert {row["name"] for row in rows} == {"'=1+1", "'+1", "'@SUM(A1)", "plain;'=1+1"}
    assert {row["figures_jobs"] for row in rows} == {"1"}


async def test_a_live_page_is_drawn_once_for_all_and_only_while_watched(open_site):
    fleet, _ = await open_site()
    live, drawn = Live(fleet), []

    async def draw(state):
        drawn.append(state)
        return "one\ntwo"

    async def allowed():
        return True

    async def first_news(events):
        await anext(events)  # the beat
        return await anext(events)

    viewers = [live.watch("/", View(draw), allowed) for _ in range(20)]
    assert fleet.looks == 0

    assert set(await asyncio.gather(*map(first_news, viewers))) == {b"data: one\ndata: two\n\n"}
    assert (fleet.looks, len(drawn)) == (1, 1)
    for viewer in viewers:
        await viewer.aclose()
    assert live.drawn("/") == ""
    live.close()


async def test_nothing_is_drawn_for_a_viewer_who_has_gone(open_site):
    def is_drawing():
        return any("_draw_while_watched" in repr(task) for task in asyncio.all_tasks(loop))

    fleet, owner = await open_site()
    cookies, loop = (await logged_in(fleet, owner)).cookies, asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/hosts"
        async with serve_on(listener, fleet), httpx2.AsyncClient(cookies=cookies, trust_env=False) as viewer:
            async with viewer.stream("GET", url, headers={"accept": "text/event-stream"}) as events:
                await anext(line async for line in events.aiter_lines() if "build-001" in line)
                assert is_drawing()

            await eventually(lambda: not is_drawing(), "the drawing to stop")
