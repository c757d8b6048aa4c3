"""Which settings a running process can take up."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from runyard.config.settings import Settings

_OF_A_LAUNCHER = [
    f"host.spec.{name}" for name in ("os", "arch", "labels", "image_labels", "downloads_runner")
]
# Each key that is read only at the start, and the settings that follow from it.
FIXED_AT_START = {
    "state_dir": ("state_dir",),
    "listen": ("listen",),
    "github.url": ("github.url",),
    "github.token_file": ("github.token_file",),
    "github.app": ("github.app", "policy.quota_per_owner"),
    "github.content_limits": ("policy.content_limits",),
    "github.webhook_secret_file": ("github.webhook_secret_file",),
    "host.name": ("host.spec.name",),
    "host.run_as": ("host.run_as",),
    "host.runner_dir": ("host.runner_dir", "host.spec.downloads_runner"),
    "host.env": ("host.env",),
    "host.in_process": ("host.in_process",),
    "host.containers": ("host.containers", *_OF_A_LAUNCHER),
    "host.kubernetes": ("host.kubernetes", *_OF_A_LAUNCHER),
    "agents.listen": ("agents.listen",),
    "aws.stack": ("aws.stack",),
    "aws.controller": ("aws.serverless",),
    "pools.NAME.region": ("aws.region",),
    "store.url": ("store_url",),
    "store.keep_days": ("keep_history_days",),
}


def without_restart(running: Settings, written: Settings) -> tuple[Settings, list[str]]:
    """The written settings as far as they can apply now, and the changed keys that need a restart."""
    keys = [
        key
        for key, (path, *_) in FIXED_AT_START.items()
        if attrgetter(path)(running) != attrgetter(path)(written)
    ]
    for key in keys:
        for path in FIXED_AT_START[key]:
            written = _with(written, path, attrgetter(path)(running))
    return written, keys


def _with(settings: Any, path: str, value: object) -> Any:
    name, _, rest = path.partition(".")
    return replace(settings, **{name: _with(getattr(settings, name), rest, value) if rest else value})
