import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import structlog
import uvloop

from runyard.app.daemon import Daemon, run_daemon
from runyard.app.errors import CannotStart
from runyard.app.memory import keep_collecting, prepare_heap
from runyard.app.naming import some
from runyard.app.reload import ConfigWatch
from runyard.app.settings_edit import apply_audited
from runyard.app.tasks import Interrupts, in_background
from runyard.cli.terminal import Failure, counted, say
from runyard.config.load import ConfigError, load_settings
from runyard.config.settings import Settings
from runyard.insight.log import start_log
from runyard.web.server import serve

log = structlog.get_logger()

_AS_GITHUB_SPELLS = {"linux": "Linux", "macos": "macOS", "x64": "X64", "arm64": "ARM64", "arm": "ARM"}


def run_up(config: Path | None, repos: Sequence[str], as_json: bool) -> None:
    load = partial(_load, config, repos)
    settings = load()
    start_log(as_json)
    prepare_heap()
    try:
        uvloop.run(_up(settings, ConfigWatch(config, load, settings), as_json))
    except CannotStart as error:
        raise Failure(str(error)) from None


def _load(config: Path | None, repos: Sequence[str]) -> Settings:
    settings = load_settings(config, repos)
    policy = settings.policy
    if not (policy.repos or policy.owners or policy.orgs):
        fix = "Name a repository: `runyard up --repo OWNER/NAME`, or github.repos in the config."
        raise ConfigError(settings.file, [("", fix)])
    return settings


async def _up(settings: Settings, watch: ConfigWatch, as_json: bool) -> None:
    async with AsyncExitStack() as stack:
        daemon = await stack.enter_async_context(run_daemon(settings))
        interrupts = Interrupts()
        await stack.enter_async_context(serve(daemon))
        await stack.enter_async_context(in_background(watch.run(partial(apply_audited, daemon))))
        await stack.enter_async_context(in_background(keep_collecting()))
        if not as_json:
            say(*_welcome(daemon))
        log.info("started", api=daemon.url, runs_on=_runs_on(settings), state_dir=str(settings.state_dir))
        await interrupts.next()
        log.info("stopping", says="Removing idle runners; Ctrl-C again to leave them")
        await interrupts.unless_interrupted(daemon.wind_down())
        runners = daemon.controller.fleet.runners.values()
        busy = sum(runner.holds_slot and runner.took_job_at is not None for runner in runners)
        log.info("stopped", jobs_still_running=busy, runners_left_for_next_start=len(runners) - busy)


def _runs_on(settings: Settings) -> str:
    spec = settings.host.spec
    spelt = (_AS_GITHUB_SPELLS.get(label, label) for label in (spec.os, spec.arch))
    return f"[self-hosted, {', '.join(spelt)}]"


def _welcome(daemon: Daemon) -> list[str]:
    settings = daemon.settings
    policy, spec = settings.policy, settings.host.spec
    served = sorted({*policy.repos, *(f"{owner}/*" for owner in policy.owners), *policy.orgs})
    where = f"with {counted(spec.slots, 'slot')} on {spec.name}" if daemon.machine else "through agents"
    if settings.aws.pools and not (daemon.machine and spec.slots):
        where = "on EC2"
    lines = [f"Serving {some(served)} {where}, using {daemon.credential_source}."]
    if daemon.machine and spec.slots:
        lines += [
            "To send a job here, put this in its workflow:",
            "",
            f"    runs-on: {_runs_on(settings)}",
            "",
        ]
        if extra := sorted(spec.labels - spec.base_labels):
            lines.append(f"Jobs may also ask for: {', '.join(extra)}.")
        if not settings.host.launcher and (os.geteuid() != 0 or settings.host.run_as == "root"):
            lines.append(
                "Jobs run with your rights, as with GitHub's own runner: they can read whatever you can."
            )
    for pool in policy.pools:
        own = sorted(pool.labels - pool.host_spec("").base_labels)
        lines.append(
            f"The pool {pool.name} has up to {counted(pool.max, 'instance')}, "
            f"for `runs-on: [{', '.join(('self-hosted', *own))}]`."
        )
    if daemon.controller.following.is_set():
        lines.append("Another controller leads. This one takes over if that stops.")
    if settings.agents.listen:
        lines.append("To add a machine: `runyard host invite NAME`.")
    if daemon.webhook_secret:
        lines.append(f"Webhooks: {daemon.url}/webhook")
    return [*lines, "`runyard status` shows the queue. Ctrl-C stops runyard, and running jobs go on.", ""]
