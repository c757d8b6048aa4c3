"""A demo's other machines: real agents in this process, and a stand-in EC2 made of such agents."""

import asyncio
import secrets
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

import psutil

from runyard.app.daemon import Daemon
from runyard.app.machine import Machine
from runyard.app.tasks import in_background
from runyard.config.settings import Settings
from runyard.config.whole_files import write_whole
from runyard.core.cloud import (
    CloudCall,
    CloudFact,
    EndInstance,
    InstanceEnded,
    InstancesListed,
    InstancesStarted,
    ListInstances,
    Rented,
    StartInstances,
)
from runyard.core.hosts import HostSpec
from runyard.host.account import job_account
from runyard.host.hook.site import HookSite
from runyard.host.standing.census import Census
from runyard.host.standing.control import Control
from runyard.host.standing.roll import Enrolled, Roll
from runyard.sandbox import standin
from runyard.sandbox.control import Sandbox

INSTANCE_TYPE = "stand-in"
END_WITHIN_S = 10.0


def settings_of(own: Settings, spec: HostSpec) -> Settings:
    """Those of another machine, which is like the controller's but for `spec`."""
    folder = own.state_dir.with_name(spec.name)
    return replace(own, file=None, state_dir=folder, host=replace(own.host, spec=spec))


@asynccontextmanager
async def joined(daemon: Daemon, settings: Settings) -> AsyncIterator[None]:
    controller, name = daemon.controller, settings.host.spec.name
    settings.state_dir.mkdir(exist_ok=True)
    machine = Machine(settings, controller.report)
    controller.connect(name, machine.agent.want)
    machine.agent.hear(True)
    try:
        async with in_background(machine.run()):
            yield
    finally:
        # An instance must be known to have ended first, or it would count as a host that is down.
        asyncio.get_running_loop().call_later(1, controller.disconnect, name)


@asynccontextmanager
async def standing_runner(sandbox: Sandbox, settings: Settings, repo: str) -> AsyncIterator[None]:
    """A hooked runner that runs, and has been adopted."""
    name = f"{settings.host.spec.name}-{repo.partition('/')[2]}"
    folder = standin.install(settings.state_dir.with_name(name)).resolve()
    runner = sandbox.add_standing_runner(repo, name, sorted(settings.host.spec.base_labels))
    for filename, text in runner.files.items():
        write_whole(folder / filename, text.encode(), durable=False)
    settings.state_dir.mkdir(exist_ok=True)
    account = job_account(settings.host.run_as)
    site = HookSite(settings.state_dir, account)
    site.publish(settings.host, settings.file)
    site.install(folder)
    Roll(settings.state_dir).add(Enrolled(folder, repo, name, runner.id, account.uid, adopted=True))
    control = Control(folder, account.uid, settings.host.env)
    await asyncio.to_thread(control.start)
    try:
        yield
    finally:
        await asyncio.to_thread(control.stop_if_idle)


def end_stragglers(scratch: Path) -> None:
    """A demo's runner that took a job as the demo ended is spared by its agent, and would wait for ever."""
    give_up_at = time.monotonic() + END_WITHIN_S
    while (members := Census().take().within(str(scratch.resolve()))) and time.monotonic() < give_up_at:
        for member in members:
            with suppress(psutil.Error):
                process = psutil.Process(member.pid)
                for each in (process, *process.children(recursive=True)):
                    each.kill()
        time.sleep(0.05)


@dataclass(slots=True)
class _Instance:
    rented: Rented
    life: asyncio.Task[None]


class StandInCloud:
    def __init__(self, daemon: Daemon, boot_s: float) -> None:
        self.instances: dict[str, _Instance] = {}  # the ended too
        self._daemon = daemon
        self._boot_s = boot_s
        self._started: dict[str, tuple[Rented, ...]] = {}  # by token

    @property
    def running(self) -> list[str]:
        return [name for name, each in self.instances.items() if not each.rented.ended]

    async def perform(self, call: CloudCall) -> CloudFact:
        match call:
            case StartInstances():
                if call.token not in self._started:
                    self._started[call.token] = tuple(self._launch(call) for _ in range(call.count))
                return InstancesStarted(call, self._started[call.token])
            case EndInstance():
                await self._end(call.instance_id)
                return InstanceEnded(call)
            case ListInstances():
                return InstancesListed(call, tuple(each.rented for each in self.instances.values()))
            case _:
                assert_never(call)

    async def aclose(self) -> None:
        for name in self.running:
            await self._end(name)

    def _launch(self, call: StartInstances) -> Rented:
        rented = Rented(f"i-{secrets.token_hex(4)}", call.pool, time.time(), call.spot, INSTANCE_TYPE)
        self.instances[rented.id] = _Instance(rented, asyncio.create_task(self._live(rented)))
        return rented

    async def _live(self, rented: Rented) -> None:
        settings = self._daemon.settings
        spec = self._daemon.controller.fleet.pools[rented.pool].spec.host_spec(rented.id)
        await asyncio.sleep(self._boot_s)
        async with joined(self._daemon, settings_of(settings, spec)):
            await asyncio.Future()

    async def _end(self, name: str) -> None:
        instance = self.instances[name]
        instance.rented = replace(instance.rented, ended=True)
        instance.life.cancel()
        await asyncio.wait([instance.life])
        await asyncio.to_thread(shutil.rmtree, self._daemon.settings.state_dir.with_name(name), True)
