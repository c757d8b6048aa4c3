"""A large live fleet: a flood of webhooks on each database, and failover on PostgreSQL.

Its hosts only speak the protocol, over the real link, and each has a job in every slot.
"""

import asyncio
import json
import logging
import random
import resource
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import uvloop
from sqlalchemy import text
from structlog.testing import capture_logs

from benchmarks import Figures
from benchmarks.burst import HOSTS, LABELS, REPOS, SLOTS_PER_HOST
from runyard.app.tasks import in_background
from runyard.core.hosts import Desired, HostReport, HostSpec, Phase, RunnerReport
from runyard.host.agent import REPORT_EVERY_S
from runyard.sandbox.model import JobSpec
from runyard.store.database import Database
from runyard.wire.invitation import Invitation
from runyard.wire.uplink import Uplink
from tests.support.controllers import Controllers, signed_headers
from tests.support.postgres import Postgres
from tests.support.sandbox import running_sandbox
from tests.support.waiting import eventually

NAMES = [f"acme/r{index:03}" for index in range(REPOS)]
JOBS = 6000  # three deliveries each, which is just under what the store keeps
STAGES = ("queued", "in_progress", "completed")
JOBS_PER_STAGE = 500  # queued before the first of them starts
JOBS_PER_RUN = 5
CONNECTIONS = 100
FIRST_ID = 10**9


def run(traces: Path | None) -> Figures:
    return {name: value for part in PARTS.values() for name, value in part(traces).items()}


def sqlite(_traces: Path | None) -> Figures:
    with _fleet(None) as fleet:
        return {f"SQLite: {name}": value for name, value in uvloop.run(_measure(fleet)).items()}


def postgresql(_traces: Path | None) -> Figures:
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        return {"PostgreSQL": "not measured: it is absent; see .ci/install-tools"}
    with Postgres(initdb, durable=True) as server, _fleet(server.new_database()) as fleet:
        return {f"PostgreSQL: {name}": value for name, value in uvloop.run(_measure(fleet)).items()}


PARTS = {"sqlite": sqlite, "postgresql": postgresql}


class _BusyHost:
    def __init__(self, number: int, invitation: Invitation) -> None:
        self.spec = HostSpec(invitation.host, SLOTS_PER_HOST, "linux", "x64", LABELS, warm=False)
        self.runners = tuple(
            RunnerReport(f"busy-{slot}", NAMES[slot % REPOS], FIRST_ID + slot, frozenset(), Phase.WORKING)
            for slot in range(number * SLOTS_PER_HOST, (number + 1) * SLOTS_PER_HOST)
        )
        self.uplink = Uplink(invitation, invitation.host)
        self.heard: list[bool] = []
        self.version, self.links_ordered_on = (0, 0), 0

    def want(self, desired: Desired) -> None:
        self.version, self.links_ordered_on = desired.version, self.heard.count(True)
        self.report()

    def report(self) -> None:
        self.uplink.report(HostReport(self.spec, self.version, self.runners))

    async def run(self) -> None:
        await asyncio.sleep(random.uniform(0, REPORT_EVERY_S))
        async with in_background(self.uplink.run(self.want, self.heard.append)):
            while True:
                self.report()
                await asyncio.sleep(REPORT_EVERY_S)


async def _measure(fleet: Controllers) -> Figures:
    # uvloop complains of each handshake that an agent gives up, and here they all share one loop.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    sample = await _sample_delivery(fleet)
    hosts = [_BusyHost(number, Invitation.parse(fleet.invite(f"h{number}"))) for number in range(HOSTS)]
    process, peaks_mb = psutil.Process(fleet.yard.process.pid), []
    async with in_background(_watch_memory(process, peaks_mb), *(host.run() for host in hosts)):
        await eventually(lambda: all(host.links_ordered_on for host in hosts), "every host", 300)
        state = await asyncio.to_thread(fleet.yard.state)
        figures: Figures = {
            "hosts up": sum(host["up"] for host in state["hosts"]),
            "slots taken": sum(host["used"] for host in state["hosts"]),
            "repos": len(state["repos"]),
        }
        figures |= await _flood(fleet, process, sample)
        await asyncio.to_thread(fleet.yard.state)
        figures["links dropped"] = sum(host.heard.count(False) for host in hosts)
        figures["controller's peak memory (MB)"] = max(peaks_mb)
        if fleet.store_url:
            for how, number in (
                ("killed", signal.SIGKILL),
                ("frozen", signal.SIGSTOP),
                ("stopped", signal.SIGINT),
            ):
                figures |= await _fail_over(fleet, hosts, how, number)
    return figures


async def _flood(fleet: Controllers, process: psutil.Process, sample: dict) -> Figures:
    yard = fleet.yard
    requests = _requests(sample, yard.webhook_secret)
    cpu_before_s, began = sum(process.cpu_times()[:2]), time.monotonic()
    port = int(yard.url.rpartition(":")[2])
    accepted = sum(await asyncio.gather(*(_send(port, requests) for _ in range(CONNECTIONS))))
    took_s = time.monotonic() - began
    with closing(Database.existing(yard.state_dir, fleet.store_url)) as database:

        def count(rows: str) -> int:
            with database.reading() as connection:
                return connection.scalar(text(f"SELECT count(*) FROM {rows}"))

        stored, ended = count("deliveries"), f"jobs WHERE id >= {FIRST_ID} AND status = 'completed'"
        while count(ended) < JOBS and time.monotonic() < began + took_s + 120:
            await asyncio.sleep(0.25)
        in_history = count(ended)
    return {
        f"webhooks of {len(json.dumps(sample)) / 1000:.1f} kB, sent": JOBS * len(STAGES),
        "  acknowledged": accepted,
        "  stored (rows)": stored,
        "  stored (rows/s)": stored / took_s,
        "  their jobs in the history": in_history,
        "  which is up to date after (s)": time.monotonic() - began - took_s,
        "  controller's CPU for each, history included (ms)": 1000
        * (sum(process.cpu_times()[:2]) - cpu_before_s)
        / stored,
    }


def _requests(sample: dict, secret: str) -> Iterator[bytes]:
    """Made as they are sent, from text, to leave the cores to what is measured."""
    at = sample["workflow_job"]["created_at"]
    forms = []
    for stage in STAGES:
        job = sample["workflow_job"] | {"id": "%(job)d", "run_id": "%(run)d", "status": stage}
        job |= {"runner_name": "elsewhere", "started_at": at} if stage != "queued" else {}
        job |= {"conclusion": "success", "completed_at": at} if stage == "completed" else {}
        repo = sample["repository"] | {"full_name": "%(repo)s"}
        form = json.dumps(sample | {"action": stage, "workflow_job": job, "repository": repo})
        forms.append(form.replace('"%(job)d"', "%(job)d").replace('"%(run)d"', "%(run)d"))
    for first in range(FIRST_ID, FIRST_ID + JOBS, JOBS_PER_STAGE):
        for form in forms:
            for job_id in range(first, first + JOBS_PER_STAGE):
                run_id = job_id - job_id % JOBS_PER_RUN
                body = (
                    form % {"job": job_id, "run": run_id, "repo": NAMES[job_id // JOBS_PER_RUN % REPOS]}
                ).encode()
                headers = signed_headers(secret, body) | {"host": "127.0.0.1", "content-length": len(body)}
                lines = ("POST /webhook HTTP/1.1", *map("{}: {}".format, headers, headers.values()), "", "")
                yield "\r\n".join(lines).encode() + body


async def _send(port: int, requests: Iterator[bytes]) -> int:
    """Until one is not accepted. Returns how many were."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    accepted = 0
    with closing(writer):
        for request in requests:
            writer.write(request)
            if not (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 202"):
                break
            accepted += 1
    return accepted


async def _fail_over(fleet: Controllers, hosts: list[_BusyHost], how: str, number: int) -> Figures:
    old, new = fleet.yard, await asyncio.to_thread(fleet.add().start)
    await asyncio.sleep(3)  # for the agents to hear of it
    links, began = [host.heard.count(True) for host in hosts], time.monotonic()
    takeover_s = await asyncio.to_thread(fleet.takeover_s, partial(old.send_signal, number))
    pairs = list(zip(hosts, links, strict=True))
    await eventually(lambda: all(host.links_ordered_on > before for host, before in pairs), "every host", 300)
    back_s, fleet.yard = time.monotonic() - began, new
    old.process.kill()
    return {
        f"leader {how}: another leads after (s)": takeover_s,
        f"leader {how}: every host has its orders after (s)": back_s,
    }


async def _watch_memory(process: psutil.Process, peaks_mb: list[float]) -> None:
    with suppress(psutil.Error):
        while True:
            peaks_mb.append(process.memory_info().rss / 1e6)
            await asyncio.sleep(0.05)


async def _sample_delivery(fleet: Controllers) -> dict:
    """One of the sandbox's, for a job of twelve steps."""
    sandbox, caught = fleet.yard.sandbox, asyncio.Queue()

    async def catch(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            size = int(head.partition(b"content-length:")[2].split()[0])
            caught.put_nowait(json.loads(await reader.readexactly(size)))
            writer.write(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")

    async with await asyncio.start_server(catch, "127.0.0.1", 0) as server:
        sandbox.set_webhook(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", events=["workflow_job"])
        sandbox.queue_run(NAMES[0], [JobSpec(labels=("ubuntu-latest",), steps=("true",) * 12, hosted=True)])
        while (sample := await asyncio.wait_for(caught.get(), 60)).get("action") != "completed":
            pass
        sandbox.set_webhook(None)
    sample["workflow_job"] |= {"labels": ["self-hosted"], "conclusion": None, "runner_name": None}
    return sample


@contextmanager
def _fleet(url: str | None) -> Iterator[Controllers]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with (
        tempfile.TemporaryDirectory(prefix="runyard-bench-") as folder,
        running_sandbox(*NAMES, own_process=True) as sandbox,
        Controllers(Path(folder), sandbox, url, github={"repos": ["acme/*"]}) as fleet,
        capture_logs(),
    ):
        sandbox.set_limits(primary_per_hour=12_500)
        yield fleet.start()
