"""All that passes between a controller and its stack's queues and table, in the daemon and in the Lambda."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import assert_never

import structlog
from pydantic import ValidationError

from runyard.app.tasks import in_background
from runyard.aws.account import AWS_ERRORS, Account
from runyard.aws.letters import EVENT, Reclaim, Request, Webhook
from runyard.aws.mailbox import Mailbox
from runyard.aws.queues import HIDDEN_FOR_S, Message, Queue
from runyard.controller.loop import Controller
from runyard.core.cloud import ReclaimWarned
from runyard.github import webhooks
from runyard.threads import aside

log = structlog.get_logger()

RETRY_S = 2.0
# A job queued so long ago may be over, and must not start an instance. Polling finds one that is not.
WEBHOOK_STALE_AFTER_S = 300.0


class Post:
    """`wait_s` is the length of a long poll. `obey` is for an operator's commands."""

    def __init__(
        self,
        account: Account,
        role_id: str,
        controller: Controller,
        wait_s: int,
        obey: Callable[[Request], None] | None = None,
    ) -> None:
        self.mailbox = Mailbox(account, role_id, controller)
        self.has_drained_events = False  # the last poll found none
        self._reports = Queue(account, account.names.reports_queue)
        self._events = Queue(account, account.names.events_queue)
        self._controller = controller
        self._wait_s = wait_s
        self._obey = obey
        self._closing = False

    async def run(self) -> None:
        async with in_background(self.keep_orders()), self.reading():
            await asyncio.Future()

    async def keep_orders(self) -> None:
        await self._controller.leading.wait()
        await self.mailbox.run()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        """Leaving it, other than by a failure, waits for the polls that are out."""
        await self._controller.leading.wait()
        self._closing = False
        async with asyncio.TaskGroup() as group:
            group.create_task(self._read(self._reports, self.mailbox.take))
            group.create_task(self._read(self._events, self._take_event))
            yield
            self._closing = True

    async def _read(self, queue: Queue, take: Callable[[Message], None]) -> None:
        failing = False
        while not self._closing:
            if not self._controller.is_working or self._controller.overloaded:
                await asyncio.sleep(RETRY_S)
                continue
            try:
                await self._read_once(queue, take)
                failing = False
            except AWS_ERRORS as error:
                if not failing:
                    log.warning("queue not read", queue=queue.name, evidence=str(error))
                failing = True
                await asyncio.sleep(RETRY_S)

    async def _read_once(self, queue: Queue, take: Callable[[Message], None]) -> None:
        messages = await aside(queue.take, self._wait_s)
        if queue is self._events:
            self.has_drained_events = not messages
        for message in messages:
            try:
                take(message)
            except Exception:  # else it would come again, and again
                log.exception("message dropped", queue=queue.name)
        if messages:
            with suppress(TimeoutError):  # by then they are back in the queue, for whoever leads
                await asyncio.wait_for(self._controller.recorded(), HIDDEN_FOR_S)
                await aside(queue.delete, messages)

    def _take_event(self, message: Message) -> None:
        try:
            event = EVENT.validate_json(message.body)
        except ValidationError:
            log.warning("event dropped", evidence="it is no event of this version")
            return
        match event:
            case Webhook():
                if message.waited_s < WEBHOOK_STALE_AFTER_S:
                    self._take_webhook(event)
            case Reclaim():
                self._controller.observe(ReclaimWarned(event.instance_id))
            case Request():
                if self._obey:
                    self._obey(event)
            case _:
                assert_never(event)

    def _take_webhook(self, delivery: Webhook) -> None:
        try:
            if fact := webhooks.parse(delivery.event, delivery.body.encode(), delivery.content_type):
                self._controller.observe(fact)
        except webhooks.BadWebhook as error:
            log.warning("event dropped", evidence=str(error))
