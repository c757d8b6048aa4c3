"""Calls that only the leader can answer. A follower passes them on through the store, which both reach."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, get_type_hints

import structlog
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from runyard.controller.loop import REPLY_WITHIN_S, Controller
from runyard.core.journal import Unwritable
from runyard.store.database import StoreError
from runyard.store.questions import Questions

A = TypeVar("A")
T = TypeVar("T")
log = structlog.get_logger()

LOOK_EVERY_S = 0.1
READ_TAKEN_WITHIN_S = 2.0
CHANGE_TAKEN_WITHIN_S = 12.0  # longer than a takeover
READ_ANSWERED_WITHIN_S = 5.0

_FAILED = b""


class NoLeader(StoreError):
    pass


class Relay:
    """A method that is offered takes one argument, and both that and its answer are annotated."""

    def __init__(self, controller: Controller, questions: Questions) -> None:
        self._controller = controller
        self._questions = questions
        self._offered: dict[str, Callable[[Any], Awaitable[Any]]] = {}
        self._shapes: dict[str, list[TypeAdapter[Any]]] = {}

    def offer(self, *methods: Callable[[Any], Awaitable[Any]]) -> None:
        self._offered |= {method.__qualname__: method for method in methods}

    async def ask(self, method: Callable[[A], Awaitable[T]], argument: A, changes: bool = False) -> T:
        """Raises `StoreError` or `Unwritable`, on a follower alone."""
        if self._controller.leading.is_set():
            return await method(argument)
        asked, answered = self._shapes_of(method.__qualname__)
        body = to_json([method.__qualname__, asked.dump_json(argument).decode()])
        limits_s = (
            (CHANGE_TAKEN_WITHIN_S, REPLY_WITHIN_S)
            if changes
            else (READ_TAKEN_WITHIN_S, READ_ANSWERED_WITHIN_S)
        )
        try:
            answer: T = answered.validate_json(await self._answer_to(body, *limits_s))
        except ValidationError:
            raise NoLeader("The leader could not answer. See its log, and run one version on all.") from None
        return answer

    async def serve(self) -> None:
        """For the leader."""
        async with asyncio.TaskGroup() as answering:
            while True:
                if self._controller.is_working:
                    with suppress(Unwritable):
                        for name, body in (await asyncio.to_thread(self._questions.take)).items():
                            answering.create_task(self._answer(name, body))
                await asyncio.sleep(LOOK_EVERY_S)

    async def _answer_to(self, body: bytes, taken_within_s: float, answered_within_s: float) -> bytes:
        name, questions, began = secrets.token_hex(), self._questions, time.monotonic()
        await asyncio.to_thread(questions.ask, name, body, time.time() + taken_within_s)
        answer = None
        while answer is None and (waited_s := time.monotonic() - began) < answered_within_s:
            if waited_s > taken_within_s and await asyncio.to_thread(questions.withdraw, name, False):
                raise NoLeader("No controller leads at the moment, so nothing was done. Try again.")
            await asyncio.sleep(LOOK_EVERY_S / 2)
            answer = await asyncio.to_thread(questions.answer_to, name)
        with suppress(Unwritable):
            await asyncio.to_thread(questions.withdraw, name, True)
        if answer is None:
            raise NoLeader("The leader has not answered, and may have done it. See `runyard status`.")
        return answer

    async def _answer(self, name: str, body: bytes) -> None:
        try:
            what, argument = from_json(body)
            asked, answered = self._shapes_of(what)
            answer = answered.dump_json(await self._offered[what](asked.validate_json(argument)))
        except Exception:  # no question may stop the leader
            log.exception("a follower's question failed")
            answer = _FAILED
        with suppress(Unwritable):
            await asyncio.to_thread(self._questions.answer, name, answer)

    def _shapes_of(self, what: str) -> list[TypeAdapter[Any]]:
        """Made at first use, so that a lone controller pays nothing for them."""
        if what not in self._shapes:
            self._shapes[what] = [*map(TypeAdapter, get_type_hints(self._offered[what]).values())]
        return self._shapes[what]
