"""A real `runyard up` on a store with a million jobs: how long each read takes, and whether reads slow it.

Building the store takes minutes. To keep it for the next run, name a folder in `RUNYARD_BENCHMARK_STORE`.
"""

import asyncio
import math
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from html.parser import HTMLParser
from multiprocessing.synchronize import Event
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import psutil

from benchmarks import Figures, _million
from benchmarks.live import REPO, _cpu_s, _serve
from runyard.sandbox.model import JobSpec
from runyard.store.blocks import DAY_S, HOUR_S
from runyard.store.database import FILE_NAME
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import Yard

TIMES = 20
JOBS = 40
DASHBOARDS = 20
REFRESH_EVERY_S = 30  # as the charts do
PERIODS_S = (HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S, 90 * DAY_S)
STREAM = {"accept": "text/event-stream"}


def run(_traces: Path | None) -> Figures:
    with _full_yard() as yard:
        return _reads(yard) | _reaction(yard)


def reads(_traces: Path | None) -> Figures:
    with _full_yard() as yard:
        return _reads(yard)


def reaction(_traces: Path | None) -> Figures:
    with _full_yard() as yard:
        return _reaction(yard)


PARTS = {part.__name__: part for part in (reads, reaction)}


def _reads(yard: Yard) -> Figures:
    """Each address is read once with each choice of its parameters, and its slowest choice many times."""
    process, figures = psutil.Process(yard.process.pid), {}
    with _browser(yard) as browser:
        api = _api_addresses(browser)
        pages = {
            path: [{"period_s": period_s, "by": by} for period_s in PERIODS_S for by in ("workflow", "host")]
            for path in _pages(browser)
        }
        for path, choices in (api | pages).items():
            first_ms = [_get_ms(browser, path, choice) for choice in choices]
            slowest = choices[max(range(len(choices)), key=lambda at: _get_ms(browser, path, choices[at]))]
            cpu_before_s = _cpu_s(process)
            times_ms = [_get_ms(browser, path, slowest) for _ in range(TIMES)]
            cpu_ms = 1000 * (_cpu_s(process) - cpu_before_s) / TIMES
            figures[path] = (_p95(times_ms), max(first_ms), cpu_ms)
    return {
        f"GET {path} (ms)": f"p95 {p95:4.0f}, slowest first read {first:4.0f}, CPU {cpu:4.0f}"
        for path, (p95, first, cpu) in figures.items()
    } | {
        "the worst p95 (ms)": max(p95 for p95, _, _ in figures.values()),
        "resident afterwards (MB)": process.memory_info().rss / 1e6,
    }


def _reaction(yard: Yard) -> Figures:
    alone = _delays("alone", yard)
    with _browser(yard) as browser:
        pages, cookies = _pages(browser), dict(browser.cookies)
    processes = multiprocessing.get_context("spawn")  # so that the viewers' work does not delay this one's
    watching, done = processes.Event(), processes.Event()
    viewers = processes.Process(target=_view, args=(yard.url, yard.token, cookies, pages, watching, done))
    viewers.start()
    try:
        until(lambda: watching.is_set() or not viewers.is_alive(), "the dashboards and the replay", 120)
        watched = _delays(f"with {DASHBOARDS} dashboards and a replay", yard)
    finally:
        done.set()
        viewers.join()
    if viewers.exitcode:
        raise RuntimeError("a dashboard or the replay failed")
    return alone | watched


def _delays(name: str, yard: Yard) -> Figures:
    sandbox, process, delays_ms = yard.sandbox, psutil.Process(yard.process.pid), []
    began, cpu_before_s = time.monotonic(), sum(process.cpu_times()[:2])
    for _ in range(JOBS):
        job = _serve(yard, JobSpec())
        sent_at = min(each.sent_at for each in sandbox.deliveries() if each.subject_id == job.id)
        delays_ms.append(1000 * (sandbox.calls("generate-jitconfig", job.queued_at)[0].at - sent_at))
    busy = (sum(process.cpu_times()[:2]) - cpu_before_s) / (time.monotonic() - began)
    return {
        f"webhook to registration call, {name}, median (ms)": statistics.median(delays_ms),
        f"webhook to registration call, {name}, p95 (ms)": _p95(delays_ms),
        f"the controller's CPU, {name} (% of a core)": 100 * busy,
    }


def _view(
    url: str, token: str, cookies: dict[str, str], pages: list[str], watching: Event, done: Event
) -> None:
    async def dashboard(client: httpx2.AsyncClient, number: int, opened: asyncio.Event) -> None:
        path = pages[number % len(pages)]
        async with client.stream("GET", path, headers=STREAM) as stream, asyncio.TaskGroup() as both:
            both.create_task(reload(client, path, number))
            opened.set()
            async for _ in stream.raise_for_status().aiter_raw():
                pass

    async def reload(client: httpx2.AsyncClient, path: str, number: int) -> None:
        await asyncio.sleep(REFRESH_EVERY_S * number / DASHBOARDS)
        while True:
            (await client.get(path)).raise_for_status()
            await asyncio.sleep(REFRESH_EVERY_S)

    async def view() -> None:
        owner = {"authorization": f"Bearer {token}"}
        async with (
            httpx2.AsyncClient(base_url=url, cookies=cookies, trust_env=False, timeout=60) as client,
            asyncio.TaskGroup() as group,
        ):
            tasks = []
            for number in range(DASHBOARDS):
                tasks.append(group.create_task(dashboard(client, number, opened := asyncio.Event())))
                await opened.wait()
            while not done.is_set():
                replay = (await client.get("/api/scenario", headers=owner)).json()
                if replay["error"]:
                    raise RuntimeError(replay["error"])
                if replay["status"] != "running":
                    proposal = {"days": 7, "changes": {"host.slots": 200}}
                    (await client.post("/api/scenario", json=proposal, headers=owner)).raise_for_status()
                watching.set()
                await asyncio.sleep(0.5)
            for task in tasks:
                task.cancel()

    asyncio.run(view())


def _api_addresses(browser: httpx2.Client) -> dict[str, list[dict[str, object]]]:
    """Every GET in the description: plain, over each period, and over the longest with each listed value."""
    description = browser.get("/api/openapi.json").raise_for_status().json()
    values = {name: schema.get("enum", []) for name, schema in description["components"]["schemas"].items()}
    found = {}
    for path, methods in description["paths"].items():
        if "get" not in methods:
            continue
        parameters = {each["name"]: each["schema"] for each in methods["get"].get("parameters", [])}
        periods = [{"period_s": each} for each in PERIODS_S] if "period_s" in parameters else [{}]
        listed = [
            {name: value}
            for name, schema in parameters.items()
            for kind in values
            if f"/{kind}'" in repr(schema)
            for value in values[kind]
        ]
        asked = [{"job": _million.LAST_ID}] if "job" in parameters else []
        found[path] = [period | choice for period in periods for choice in ({}, *listed, *asked)]
    return found


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.paths: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        address = urlsplit(dict(attrs).get("href" if tag == "a" else "hx-get") or "")
        if not address.netloc and address.path.startswith("/"):
            self.paths.append(address.path)


def _pages(browser: httpx2.Client) -> list[str]:
    """All that links lead to from the first. Of those that differ only by a number, one."""
    found = {"/": "/"}
    unread = ["/"]
    while unread:
        links = _Links()
        links.feed(browser.get(unread.pop()).raise_for_status().text)
        for path in links.paths:
            if not path.startswith("/api/") and (kind := path.rstrip("0123456789")) not in found:
                found[kind] = path
                unread.append(path)
    return list(found.values())


@contextmanager
def _browser(yard: Yard) -> Iterator[httpx2.Client]:
    owner = {"authorization": f"Bearer {yard.token}"}
    with httpx2.Client(base_url=yard.url, headers=owner, trust_env=False, timeout=60) as browser:
        browser.get(browser.post("/api/logins/link").raise_for_status().json()["path"])
        yield browser


@contextmanager
def _full_yard() -> Iterator[Yard]:
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(os.environ.get("RUNYARD_BENCHMARK_STORE") or Path(folder, "built"))
        if not (kept / FILE_NAME).exists():
            _million.fill(kept / "draft")
            (kept / "draft" / FILE_NAME).rename(kept / FILE_NAME)
        with (
            running_sandbox(REPO, own_process=True) as sandbox,
            Yard(Path(folder, "yard"), sandbox, webhooks=True, github={"repos": [REPO]}) as yard,
        ):
            yard.state_dir.mkdir(mode=0o700)
            shutil.copyfile(kept / FILE_NAME, yard.state_dir / FILE_NAME)
            os.sync()  # or the store's first commits would wait for the copy
            yield yard.start()


def _get_ms(browser: httpx2.Client, path: str, parameters: dict[str, object]) -> float:
    began = time.perf_counter()
    browser.get(path, params=parameters).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
