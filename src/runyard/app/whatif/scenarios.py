"""Replays asked for through the API: one at a time, in a process of its own that yields to everything."""

import asyncio
import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from pydantic_core import to_json

from runyard.app.access import FleetAccess
from runyard.app.settings_edit import Value, check_editable, in_force, toml_key
from runyard.config.errors import ConfigError

LONGEST_LINE_BYTES = 2**22


class Progress(StrEnum):
    NONE = "none"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class ScenarioRun:
    status: Progress = Progress.NONE
    started_at: float | None = None
    days: float = 0
    changes: dict[str, Value] = field(default_factory=dict)
    host_slots: dict[str, int] = field(default_factory=dict)
    done: float = 0  # a fraction
    result: dict[str, Any] | None = None  # as `runyard replay --json` prints it
    error: str = ""


class Busy(Exception):
    pass


class Scenarios:
    def __init__(self, access: FleetAccess) -> None:
        self.latest = ScenarioRun()
        self._access = access
        self._task: asyncio.Task[None] | None = None

    def start(self, changes: Mapping[str, Value], host_slots: Mapping[str, int], days: float) -> None:
        """`host_slots` resizes other hosts, or imagines new ones. Raises `Busy` and `ConfigError`."""
        if self._task and not self._task.done():
            raise Busy("A replay is running. Wait for it, or cancel it.")
        settings = in_force(self._access.settings)
        check_editable(self._access.settings, changes)
        if unset := [key for key, value in changes.items() if value is None]:
            raise ConfigError(None, [(key, "needs a value to be replayed") for key in unset])
        proposal = [
            *(f"{toml_key(settings[key])} = {json.dumps(value)}" for key, value in changes.items()),
            *(f"replay.hosts.{json.dumps(name)}.slots = {slots}" for name, slots in host_slots.items()),
        ]
        self.latest = ScenarioRun(Progress.RUNNING, time.time(), days, dict(changes), dict(host_slots))
        self._task = asyncio.create_task(self._run(proposal, time.time() - days * 86400))

    async def cancel(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
            self.latest = replace(self.latest, status=Progress.CANCELLED)

    async def _run(self, proposal: list[str], since: float) -> None:
        try:
            last = await self._play(proposal, since)
        except Exception as error:  # else it would seem to run for ever
            last = {"error": f"The replay could not be run: {error}"}
        if "result" in last:
            self.latest = replace(self.latest, status=Progress.DONE, done=1, result=last["result"])
        else:
            problem = last.get("error", "The replay ended with no result. See runyard's log.")
            self.latest = replace(self.latest, status=Progress.FAILED, error=problem)

    async def _play(self, proposal: list[str], since: float) -> dict[str, Any]:
        """Returns the child's last word."""
        access, word = self._access, {}
        request = {
            "config": access.settings.file,
            "store": access.database.file.parent,
            "state": await access.look(0),
            "proposal": proposal,
            "since": since,
        }
        child = await asyncio.create_subprocess_exec(
            *("nice", "-n", "19", sys.executable, "-P", "-m", "runyard.app.whatif.child"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=LONGEST_LINE_BYTES,
            start_new_session=True,  # Ctrl-C is for us, and we end the child
        )
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            child.stdin.write(await asyncio.to_thread(to_json, request))
            child.stdin.close()
            async for line in child.stdout:
                word = json.loads(line)
                self.latest = replace(self.latest, done=word.get("done", self.latest.done))
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        return word
