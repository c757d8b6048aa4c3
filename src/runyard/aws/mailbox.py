"""The controller's end of the link to instances: their orders down, their reports up."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

import structlog
from pydantic import ValidationError

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.letters import ORDERS, ORDERS_ITEM, RENEW_ORDERS_EVERY_S, REPORT, Orders
from runyard.aws.names import EXPIRES
from runyard.aws.queues import Message
from runyard.aws.table import Table, key
from runyard.core.cloud import ReclaimWarned
from runyard.core.facts import Fact, HostReported
from runyard.core.fleet import Fleet
from runyard.core.hosts import Desired, HostReport, HostSpec
from runyard.core.pools import is_instance_id
from runyard.threads import aside
from runyard.wire.hub import FleetPort
from runyard.wire.messages import PROTOCOL, Unreadable
from runyard.wire.soundness import check_report

log = structlog.get_logger()

SILENCE_S = 50.0  # an agent reports every 15 s, so this is three lost reports
STALE_AFTER_S = 30.0
ORDERS_EXPIRE_AFTER_S = 86_400.0  # for those that no controller is left to delete
LOOK_EVERY_S = 1.0


class Leader(FleetPort, Protocol):
    fleet: Fleet

    @property
    def is_working(self) -> bool: ...

    def observe(self, *facts: Fact) -> None: ...

    async def until(self, holds: Callable[[Fleet], bool]) -> None: ...


@dataclass(slots=True, eq=False)
class _Box:
    spec: HostSpec
    desired: Desired | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    ended: bool = False
    newest: tuple[float, int] | None = None  # of its reports; None while it is silent
    heard_at: float = 0

    def post(self, desired: Desired) -> None:
        self.desired = desired
        self.changed.set()


class Mailbox:
    def __init__(self, account: Account, role_id: str, leader: Leader) -> None:
        self._table = Table(account)
        self._role_id = role_id
        self._leader = leader
        self._boxes: dict[str, _Box] = {}
        self._tending = 0

    @property
    def is_empty(self) -> bool:
        """Whether the orders of each instance that has ended are deleted, and no other is left."""
        return not self._tending

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    self._follow(group)
                    await self._leader.until(self._has_changed_from(self._leader.fleet))
        finally:
            for name in self._boxes:
                self._leader.disconnect(name)
            self._boxes.clear()

    def _has_changed_from(self, before: Fleet) -> Callable[[Fleet], bool]:
        policy = before.policy
        return lambda fleet: fleet.instances.keys() != self._boxes.keys() or fleet.policy is not policy

    def _follow(self, group: asyncio.TaskGroup) -> None:
        fleet = self._leader.fleet
        for name in self._boxes.keys() - fleet.instances.keys():
            box = self._boxes.pop(name)
            box.ended = True
            box.changed.set()
            self._leader.disconnect(name)
        for pool in fleet.pools.values():
            for name in pool.instances:
                spec = pool.spec.host_spec(name)
                if name not in self._boxes:
                    box = self._boxes[name] = _Box(spec)
                    self._leader.connect(name, box.post)
                    self._tending += 1
                    group.create_task(self._tend(box))
                elif (box := self._boxes[name]).spec != spec:
                    box.spec = spec
                    box.changed.set()

    async def _tend(self, box: _Box) -> None:
        """The only writer of an instance's orders, so they go out in order and none follows the delete."""
        name, written, renew_at, failing = box.spec.name, None, 0.0, False
        while not box.ended:
            box.changed.clear()
            self._notice_silence(box)
            now = time.monotonic()
            due = written != (box.spec, box.desired) or now >= renew_at
            if due and box.desired is not None and self._leader.is_working:
                orders = Orders(box.spec, box.desired, time.time(), PROTOCOL)
                try:
                    await aside(self._write, orders)
                except AWS_ERRORS as error:
                    if not failing:
                        log.warning("orders not written", host=name, evidence=str(error))
                    failing = True
                else:
                    written, renew_at, failing = (
                        (orders.spec, orders.desired),
                        now + RENEW_ORDERS_EVERY_S,
                        False,
                    )
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY_S):
                    await box.changed.wait()
        with suppress(*AWS_ERRORS):  # they expire
            await aside(self._table.delete, f"{self._role_id}:{name}", ORDERS_ITEM)
        self._tending -= 1

    def _write(self, orders: Orders) -> None:
        # As text that sorts as the pair does. A write that timed out may still arrive after a later one.
        version = {"S": "{:020d} {:020d}".format(*orders.desired.version)}
        item = key(f"{self._role_id}:{orders.spec.name}", ORDERS_ITEM) | {
            "body": {"S": ORDERS.dump_json(orders).decode()},
            "version": version,
            EXPIRES: {"N": str(int(orders.written_at + ORDERS_EXPIRE_AFTER_S))},
        }
        try:
            self._table.client.put_item(
                TableName=self._table.name,
                Item=item,
                ConditionExpression="attribute_not_exists(#version) OR #version <= :version",
                ExpressionAttributeNames={"#version": "version"},
                ExpressionAttributeValues={":version": version},
            )
        except AWS_ERRORS as error:
            if code_of(error) != "ConditionalCheckFailedException":
                raise

    def _notice_silence(self, box: _Box) -> None:
        if box.newest is not None and time.monotonic() > box.heard_at + SILENCE_S:
            box.newest = None
            self._leader.disconnect(box.spec.name)
            self._leader.connect(box.spec.name, box.post)  # it may still be reading its orders

    def take(self, message: Message) -> None:
        """Any job can write to the queue, so only AWS's word on the sender is believed."""
        role_id, _, name = message.sender.partition(":")
        try:
            letter = REPORT.validate_json(message.body)
            if role_id != self._role_id or name != letter.report.spec.name or not is_instance_id(name):
                raise Unreadable("it is not about its sender")
            check_report(letter.report)
        except (ValidationError, Unreadable) as error:
            flaw = str(error) if isinstance(error, Unreadable) else "it is no report of this version"
            log.warning("report dropped", sender=message.sender, evidence=flaw)
            return
        if letter.reclaim_warned:
            self._leader.observe(ReclaimWarned(name))
        if message.taken_before or message.waited_s > STALE_AFTER_S:
            return
        box, place = self._boxes.get(name), (letter.started_at, letter.serial)
        if box is None:
            if name not in self._leader.fleet.instances:
                self._leader.observe(HostReported(letter.report))  # which has the core look for the instance
        elif box.newest is None or place > box.newest:
            box.newest, box.heard_at = place, time.monotonic()
            self._leader.report(_within(letter.report, box.spec))


def _within(report: HostReport, spec: HostSpec) -> HostReport:
    """An instance offers what its pool does, and has no standing runner. Its caches and outcomes pass."""
    own = report.spec
    spec = replace(spec, min_free_disk_gb=own.min_free_disk_gb, downloads_runner=own.downloads_runner)
    return replace(report, spec=spec, standing=(), admissions=(), results=())
