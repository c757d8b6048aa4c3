"""A machine that works for a controller elsewhere."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from runyard.app import membership, state_dir
from runyard.app.errors import CannotStart
from runyard.app.machine import Machine
from runyard.app.tasks import in_background
from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.core.hosts import HostReport, Phase
from runyard.host.errors import HostError
from runyard.wire.invitation import Invitation, spell


class RemoteHost:
    def __init__(self, settings: Settings, invitation: Invitation) -> None:
        self.invitation = invitation
        self._folder = settings.state_dir
        self._uplink = membership.uplink_for(self._folder, invitation)
        self._machine = Machine(self._named(settings), self._report)
        self._newest: HostReport | None = None
        self._in_touch = False
        self._status = ""

    def apply(self, settings: Settings) -> None:
        self._machine.apply(self._named(settings).host)

    async def run(self) -> None:
        self._write_status()
        async with in_background(self._machine.run()):
            await self._uplink.run(self._machine.agent.want, self._hear)

    def _named(self, settings: Settings) -> Settings:
        spec = replace(settings.host.spec, name=self.invitation.host)
        return replace(settings, host=replace(settings.host, spec=spec))

    def _hear(self, in_touch: bool) -> None:
        if in_touch and membership.saved(self._folder) != self.invitation:
            membership.remember(self._folder, self.invitation)
        self._in_touch = in_touch
        if not in_touch:  # only fresh orders end a silence, or drains that have lapsed would be made again
            self._machine.agent.hear(False)
        self._write_status()

    def _report(self, report: HostReport) -> None:
        self._newest = report
        self._uplink.report(report)
        self._write_status()

    def _write_status(self) -> None:
        report = self._newest
        single_use = [
            {"name": each.name, "scope": each.scope, "doing": each.phase, "job_name": each.job_name}
            for each in (report.runners if report else ())
            if each.phase is not Phase.EXITED
        ]
        standing = [
            {"name": each.name, "scope": each.scope, "doing": each.activity, "job_name": each.job_name}
            for each in (report.standing if report else ())
        ]
        status = {
            "host": self.invitation.host,
            "controller": [*map(spell, self.invitation.addresses)],
            "connected": self._in_touch,
            "off_hours": bool(report and report.off_hours),
            "runners": single_use + standing,
        }
        if (text := json.dumps(status)) != self._status:
            with suppress(OSError):  # a full disk must not stop the agent
                state_dir.write_private(self._folder / state_files.AGENT_STATUS, text, durable=False)
                self._status = text


@asynccontextmanager
async def run_agent(settings: Settings, invitation: Invitation | None) -> AsyncIterator[RemoteHost]:
    """Raises `CannotStart`, or `Refused` at any time. Leaving it ends no runner."""
    folder = settings.state_dir
    with state_dir.claim(folder, settings.host.run_as):
        saved = membership.saved(folder)
        if not (invitation := invitation or saved):
            raise CannotStart(
                f"{folder} holds no join string. Run `runyard host invite NAME` on the controller, "
                "and `runyard agent --join` here with that."
            )
        try:
            host = RemoteHost(settings, invitation)
        except HostError as error:
            raise CannotStart(str(error)) from error
        if saved is None:  # any other is replaced only once the controller has accepted the new one
            membership.remember(folder, invitation)
        with state_dir.published(folder / state_files.AGENT, invitation.host):
            async with in_background(host.run()):
                yield host
