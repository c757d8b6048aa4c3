"""Which launcher a host's settings ask for. The libraries of the other kinds are not imported."""

import secrets
from collections.abc import Callable
from typing import assert_never

from runyard.config.extras import how_to_get
from runyard.config.settings import ContainerSettings, HostSettings, PodSettings
from runyard.config.whole_files import write_whole
from runyard.host.account import Account
from runyard.host.containers.platform import Platform
from runyard.host.errors import HostError, as_host_error
from runyard.host.launcher import Launcher
from runyard.host.layout import Layout
from runyard.host.processes import ProcessLauncher


def launcher_for(
    settings: HostSettings, layout: Layout, account: Account, wake: Callable[[], None]
) -> Launcher:
    processes = ProcessLauncher(layout, account, account.environment(settings.env))
    if settings.launcher is None:
        return processes
    from runyard.host.containers.launcher import ContainerLauncher

    try:
        platform = _platform(settings.launcher, settings.spec.name, layout)
    except ImportError as error:
        extra = "kubernetes" if settings.kubernetes else "containers"
        raise HostError(f"[host.{extra}] needs {error.name}. {how_to_get(extra)}.") from error
    return ContainerLauncher(platform, settings.launcher.images, settings.env, layout, processes, wake)


def _platform(settings: ContainerSettings | PodSettings, host_name: str, layout: Layout) -> Platform:
    match settings:
        case ContainerSettings():
            from runyard.host.containers.engine import Engine

            # Agents that share an engine share a machine, and so by default a name.
            return Engine(settings, _owner(layout, f"{host_name}-{secrets.token_hex(4)}"))
        case PodSettings():
            from runyard.host.pods.cluster import Cluster

            # By name alone, so that an agent which has lost its state folder still finds its pods.
            return Cluster(settings, _owner(layout, host_name.rstrip("._-")))
        case _:
            assert_never(settings)


def _owner(layout: Layout, first: str) -> str:
    """The label on what this agent makes. It is kept, so that a host that is renamed loses no runner."""
    file = layout.base / "owner"
    with as_host_error():
        if not file.exists() or not file.read_text().strip():
            write_whole(file, first.encode(), 0o644)
        return file.read_text().strip()
