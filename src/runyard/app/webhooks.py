"""GitHub's deliveries. Each is stored before it is acknowledged, and a leader acts on it before either."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from runyard.controller.loop import Controller
from runyard.core.facts import Fact, JobEvent, RunEvent
from runyard.core.journal import Unwritable
from runyard.github import webhooks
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


class Webhooks:
    def __init__(self, secret: bytes | None, controller: Controller, deliveries: Deliveries) -> None:
        self._secret = secret
        self._controller = controller
        self._deliveries = deliveries
        self._unstored: list[tuple[bytes, int]] = []
        self._stored = asyncio.Future[bool]()  # of the batch that is gathering
        self._arrived = asyncio.Event()

    async def receive(self, headers: Mapping[str, str], body: bytes) -> None:
        """Returns once it is safe. Raises `Rejected`."""
        if (fact := self._fact_in(headers, body)) is None:
            return
        controller, epoch = self._controller, 0
        if controller.leading.is_set():
            controller.observe(fact)
            epoch = controller.fleet.epoch
        self._unstored.append((_FACT.dump_json(fact), epoch))
        self._arrived.set()
        if not await asyncio.shield(self._stored):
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
            batch, stored = self._unstored, self._stored
            self._unstored, self._stored = [], asyncio.Future()
            try:
                await asyncio.wait_for(asyncio.to_thread(self._deliveries.add, batch), STORED_WITHIN_S)
                stored.set_result(True)
            except (Unwritable, TimeoutError):
                stored.set_result(False)

    async def take_up(self, shared: bool) -> None:
        """For the leader: what earlier leaders had, and what followers store."""
        taken_in, prune_at = 0, 0.0
        while True:
            controller, epoch = self._controller, self._controller.fleet.epoch
            with suppress(Unwritable):
                if controller.is_working and (shared or epoch != taken_in):
                    await self._take_all(epoch)
                    taken_in = epoch
                if time.monotonic() > prune_at:
                    await asyncio.to_thread(self._deliveries.prune)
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
        if not webhooks.signed(self._secret, body, headers.get("x-hub-signature-256")):
            raise Rejected(401, "The signature is missing, or was not made with github.webhook_secret_file.")
        if self._controller.overloaded or len(self._unstored) >= MOST_UNSTORED:
            raise Rejected(503, "Too many events are waiting. Polling will find this job.")
        try:
            return webhooks.parse(headers.get("x-github-event", ""), body, headers.get("content-type", ""))
        except webhooks.BadWebhook as error:
            raise Rejected(400, str(error)) from None
