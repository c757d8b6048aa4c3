"""An EC2 instance's agent. User-data starts `python -m runyard.app.instance.agent STACK REGION`."""

import argparse
import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog
import uvloop

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.app.instance.watchdog import NOTES_DIR, note_renewal
from runyard.app.tasks import Interrupts, in_background
from runyard.aws.account import AWS_ERRORS, STACK_ERRORS, Account
from runyard.aws.letters import READ_ORDERS_EVERY_S, Orders, Report
from runyard.aws.metadata import Metadata, NoMetadata
from runyard.aws.post import Post
from runyard.aws.user_data import JOB_USER, STATE_DIR
from runyard.config.settings import HostSettings
from runyard.core.hosts import Desired, HostReport
from runyard.host.agent import Agent
from runyard.host.errors import HostError
from runyard.insight.log import start_log
from runyard.wire.messages import Unreadable

log = structlog.get_logger()

T = TypeVar("T")

READ_NOTICE_EVERY_S = 5.0
RETRY_AFTER_S = 1.0
_MAY_PASS: tuple[type[Exception], ...] = (*AWS_ERRORS, NoMetadata, Unreadable)
_FATAL: tuple[type[Exception], ...] = (*STACK_ERRORS, CannotStart, HostError, NoMetadata)


class RentedHost:
    """Leaving `run` ends no runner."""

    def __init__(self, post: Post, metadata: Metadata, folder: Path, notes_dir: Path, job_user: str) -> None:
        self._post = post
        self._metadata = metadata
        self._folder = folder
        self._notes_dir = notes_dir
        self._job_user = job_user
        self._name = metadata.instance_id()
        self._reclaimed = metadata.is_reclaimed()  # after a restart, before any order is obeyed
        self._started_at = time.time()
        self._serial = 0
        self._newest: HostReport | None = None
        self._unsent = asyncio.Event()
        self._understood = True
        self._failing: set[str] = set()

    async def run(self) -> None:
        log.info("started", host=self._name, says="Waiting for orders")
        orders = await self._next_orders(None)
        agent = Agent(self._settings(orders), self._folder, self._report)
        async with in_background(agent.run(), self._send_reports(), self._await_notice()):
            while True:
                agent.apply(self._settings(orders))
                agent.want(_with_no_start(orders.desired) if self._reclaimed else orders.desired)
                orders = await self._next_orders(orders)

    def _settings(self, orders: Orders) -> HostSettings:
        spec = replace(orders.spec, name=self._name, downloads_runner=True)
        return HostSettings(spec, run_as=self._job_user)

    async def _next_orders(self, last: Orders | None) -> Orders:
        while (orders := await self._persist("read the orders", self._read_orders)) in (None, last):
            await asyncio.sleep(READ_ORDERS_EVERY_S)
        assert orders
        note_renewal(self._notes_dir, orders.written_at)
        return orders

    def _read_orders(self) -> Orders | None:
        try:
            orders = self._post.orders()
        except Unreadable:
            self._understood = False
            raise
        self._understood = True
        return orders

    async def _await_notice(self) -> None:
        while not self._reclaimed:
            await asyncio.sleep(READ_NOTICE_EVERY_S)
            self._reclaimed = await self._persist("read the spot notice", self._metadata.is_reclaimed)
        log.warning("reclaimed", says="AWS ends this instance in two minutes, so it starts no more runners")
        self._unsent.set()

    def _report(self, report: HostReport) -> None:
        self._newest = report
        self._unsent.set()

    async def _send_reports(self) -> None:
        while await self._unsent.wait():
            self._unsent.clear()
            await self._persist("send a report", self._send_newest)

    def _send_newest(self) -> None:
        # A controller that it cannot obey must find it silent, or would go on giving it jobs.
        if self._newest and self._understood:
            self._serial += 1
            self._post.send(Report(self._newest, self._started_at, self._serial, self._reclaimed))

    async def _persist(self, task: str, attempt: Callable[[], T]) -> T:
        """Tries until it works, and logs a spell of failures once."""
        while True:
            try:
                result = await asyncio.to_thread(attempt)
            except _MAY_PASS as error:
                if task not in self._failing:
                    log.warning(f"cannot {task}", says="Jobs go on, and it is retried", evidence=str(error))
                self._failing.add(task)
                await asyncio.sleep(RETRY_AFTER_S)
            else:
                self._failing.discard(task)
                return result


def _with_no_start(desired: Desired) -> Desired:
    return replace(desired, runners=tuple(map(partial(replace, jit_config=""), desired.runners)))


async def _serve(stack: str, region: str) -> None:
    interrupts = Interrupts()
    metadata = Metadata()
    with state_dir.claim(STATE_DIR):
        host = RentedHost(Post(Account(stack, region)), metadata, STATE_DIR, NOTES_DIR, JOB_USER)
        async with in_background(host.run()):
            await interrupts.next()
    log.info("stopped", says="Running jobs go on, and the next start takes them back")


def main() -> None:
    parser = argparse.ArgumentParser(description="The agent of an instance in a pool.")
    parser.add_argument("stack")
    parser.add_argument("region")
    arguments = parser.parse_args()
    start_log(as_json=False)
    try:
        uvloop.run(_serve(arguments.stack, arguments.region))
    except _FATAL as error:  # systemd starts it again
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
