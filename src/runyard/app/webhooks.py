"""GitHub's deliveries. Each is stored before it is acknowledged, and a leader acts on it before either."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from runyard.controller.loop import Controller
from runyard.core.facts import Fact, JobEvent, RunEvent
from runyard.core.journal import Unwritable
from runyard.github import webhooks
from runyard.github.signature import signed
from runyard.store.deliveries import TAKEN_AT_ONCE, Deliveries

STORED_WITHIN_S = 8.0  # GitHub waits for 10
STEP_GOES_FIRST_S = 0.02  # on SQLite, an intent would else wait for this write
LOOK_SHARED_EVERY_S = 0.1
LOOK_ALONE_EVERY_S = 1.0
PRUNE_EVERY_S = 5.0
MOST_UNSTORED = 20_000

_FACT: TypeAdapter[Fact] = TypeAdapter(JobEvent | RunEvent)


class Rejected(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(slots=True)
class _Batch:
    rows: list[tuple[bytes, int]] = field(default_factory=list)
    is_stored: bool = False
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Webhooks:
    def __init__(self, secret: bytes | None, controller: Controller, deliveries: Deliveries) -> None:
        self._secret = secret
        self._controller = controller
        self._deliveries = deliveries
        self._gathering = _Batch()
        self._batches = 0
        self._arrived = asyncio.Event()

    async def receive(self, headers: Mapping[str, str], body: bytes) -> None:
        """Returns once it is safe. Raises `Rejected`."""
        if (fact := self._fact_in(headers, body)) is None:
            return
        controller, epoch = self._controller, 0
        if controller.leading.is_set():
            controller.observe(fact)
            epoch = controller.fleet.epoch
        batch = self._gathering
        batch.rows.append((_FACT.dump_json(fact), epoch))
        self._arrived.set()
        await batch.tried.wait()
        if not batch.is_stored:
            raise Rejected(503, "The store cannot be written. Polling will find this job.")

    async def store(self) -> None:
        """All that arrive during one write go into the next."""
        while True:
            await self._arrived.wait()
            if self._controller.is_working:
                with suppress(TimeoutError):
                    async with asyncio.timeout(STEP_GOES_FIRST_S):
                        await self._controller.recorded()
            self._arrived.clear()
            batch, self._gathering = self._gathering, _Batch()
            with suppress(Unwritable, TimeoutError):
                async with asyncio.timeout(STORED_WITHIN_S):
                    await asyncio.to_thread(self._deliveries.add, batch.rows)
                batch.is_stored = True
            batch.tried.set()
            self._batches += 1

    async def take_up(self, shared: bool) -> None:
        """For the leader: what earlier leaders had, and what followers store."""
        taken_in, prune_at, empty_after = 0, 0.0, -1
        while True:
            controller, epoch = self._controller, self._controller.fleet.epoch
            with suppress(Unwritable):
                if controller.is_working and epoch != taken_in:
                    await asyncio.to_thread(self._deliveries.drop_if_interrupted, epoch)
                    await self._take_all(epoch)
                    taken_in = epoch
                elif controller.is_working and shared:
                    await self._take_all(epoch)
                # Alone and with none kept, it leaves the disk in peace.
                if time.monotonic() > prune_at and (shared or self._batches != empty_after):
                    batches = self._batches
                    empty_after = -1 if await asyncio.to_thread(self._deliveries.prune) else batches
                    prune_at = time.monotonic() + PRUNE_EVERY_S
            await asyncio.sleep(LOOK_SHARED_EVERY_S if shared else LOOK_ALONE_EVERY_S)

    async def _take_all(self, epoch: int) -> None:
        while True:
            bodies = await asyncio.to_thread(self._deliveries.take, epoch)
            for body in bodies:
                with suppress(ValidationError):  # another version stored it, and polling will find its job
                    self._controller.observe(_FACT.validate_json(body))
            if len(bodies) < TAKEN_AT_ONCE:
                return

    def _fact_in(self, headers: Mapping[str, str], body: bytes) -> Fact | None:
        if self._secret is None:
            raise Rejected(401, "No github.webhook_secret_file is set, so no delivery can be trusted.")
        if not signed(self._secret, body, headers.get("x-hub-signature-256")):
            raise Rejected(401, "The signature is missing, or was not made with github.webhook_secret_file.")
        if self._controller.overloaded or len(self._gathering.rows) >= MOST_UNSTORED:
            raise Rejected(503, "Too many events are waiting. Polling will find this job.")
        try:
            return webhooks.parse(headers.get("x-github-event", ""), body, headers.get("content-type", ""))
        except webhooks.BadWebhook as error:
            raise Rejected(400, str(error)) from None
