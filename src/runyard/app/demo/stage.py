"""Setting a demo up in a scratch folder: the sandbox, a config, the controller and its machines."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

import tomlkit

from runyard.app.daemon import run_daemon
from runyard.app.demo import past
from runyard.app.demo.hosts import StandInCloud, end_stragglers, joined, settings_of, standing_runner
from runyard.app.demo.playing import Demo
from runyard.app.demo.work import LANE_LABEL, POOL, STANDBY, STANDING_REPO, STUDIO, WORKFLOW_FILE, Work
from runyard.app.reload import ConfigWatch
from runyard.app.settings_edit import apply_audited
from runyard.app.state_dir import write_private
from runyard.app.tasks import in_background
from runyard.config.load import load_settings
from runyard.config.settings import AwsSettings
from runyard.sandbox import standin
from runyard.sandbox.control import Sandbox
from runyard.sandbox.server import serve


class Cast(Enum):
    ONE_HOST = auto()
    WITH_POOL = auto()
    FLEET = auto()  # also a standby, standing runners and a past


@asynccontextmanager
async def stage_demo(work: Work, cast: Cast, slots: int, runner_dir: Path | None) -> AsyncIterator[Demo]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runyard-demo-")))
        stack.callback(end_stragglers, folder)
        sandbox = await stack.enter_async_context(serve())
        for repo in work.repos:
            sandbox.add_repo(repo)
        sandbox.put_files(work.repos[0], {".github/workflows/ci.yml": WORKFLOW_FILE})
        program = runner_dir or standin.install(folder / "stand-in")
        config = _write_config(folder, sandbox, _document(sandbox, work, slots, program, folder, cast))
        settings = load_settings(config)
        spec = settings.host.spec
        standby = settings_of(
            settings, replace(spec, name=STANDBY, slots=2, lanes=(), labels=spec.base_labels)
        )
        if cast is Cast.FLEET:
            await asyncio.to_thread(past.write_past, settings.state_dir)
            for machine in (settings, standby):
                await stack.enter_async_context(standing_runner(sandbox, machine, STANDING_REPO))

        # With no pool at the start nothing turns to AWS. The pool comes once the stand-in is in place.
        poolless = replace(settings, aws=AwsSettings(), policy=replace(settings.policy, pools=()))
        daemon = await stack.enter_async_context(run_daemon(poolless))
        cloud = StandInCloud(daemon, boot_s=4 if cast is Cast.FLEET else 0.5)
        daemon.controller.cloud = await stack.enter_async_context(aclosing(cloud))
        daemon.apply(settings)
        if cast is Cast.FLEET:
            await stack.enter_async_context(joined(daemon, standby))
        watch = ConfigWatch(config, partial(load_settings, config), settings)
        await stack.enter_async_context(in_background(watch.run(partial(apply_audited, daemon))))
        yield Demo(sandbox, daemon, cloud, work, real_runner=runner_dir is not None)


def _document(
    sandbox: Sandbox, work: Work, slots: int, runner_dir: Path, home: Path, cast: Cast
) -> dict[str, object]:
    # The stand-in runs on this Python, which may not find its own library without that path.
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    host = {
        "name": STUDIO,
        "slots": slots,
        "runner_dir": os.path.abspath(runner_dir),
        "min_free_disk_gb": 0,
        "lanes": {LANE_LABEL: {"slots": 1, "labels": [LANE_LABEL]}},
        "env": env | {"no_proxy": "127.0.0.1", "HOME": str(home)},  # so that upkeep looks at nothing real
    }
    document: dict[str, object] = {
        "state_dir": "state",
        "listen": "127.0.0.1:0",
        "github": {
            "url": sandbox.url,
            "repos": list(work.repos),
            "token_file": "github-token",
            "webhook_secret_file": "webhook-secret",
        },
        "host": host | ({"run_as": "root"} if os.geteuid() == 0 else {}),  # its jobs only sleep
    }
    # Classic, because jobs of a few seconds are never worth a boot to the default growth.
    pool = {"slots": past.POOL_SLOTS, "hourly_usd": past.POOL_HOURLY_USD, "growth": "classic"}
    if cast is Cast.WITH_POOL:
        document["pools"] = {POOL: pool | {"max": 1, "idle_s": 1}}
    if cast is Cast.FLEET:
        document |= {
            "pools": {POOL: pool | {"max": 2, "idle_s": 12, "burst_idle_s": 6, "monthly_budget_usd": 50}},
            "admission": {"mode": "enforce"},
            "autoscale": {"mode": "observe", "load_per_core": 100, "min_free_disk_gb": 0},
            "tiers": {
                "mode": "observe",
                "order": [STUDIO, STANDBY],
                "resume_after_s": 8,
                "drain_after_s": 10,
            },
            "costs": {"host_hourly_usd": {STUDIO: 0.09, STANDBY: 0.04}},
        }
    return document


def _write_config(folder: Path, sandbox: Sandbox, document: dict[str, object]) -> Path:
    write_private(folder / "github-token", sandbox.token)
    write_private(folder / "webhook-secret", secrets.token_hex())
    file = folder / "config.toml"
    heading = "# A demo's config. Edit it here or in the dashboard; it goes when the demo ends.\n"
    file.write_text(heading + tomlkit.dumps(document), encoding="utf-8")
    return file
