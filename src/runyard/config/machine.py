"""The defaults that come from this machine."""

import platform
import re
import socket

from runyard.config.values import MAX_NAME_LENGTH

CORES_PER_SLOT = 2
MEMORY_GB_PER_SLOT = 4


def host_name() -> str:
    short = socket.gethostname().partition(".")[0].lower()
    return "-".join(re.findall(r"[a-z0-9]+", short))[:MAX_NAME_LENGTH].rstrip("-") or "local"


def slots() -> int:
    import psutil  # the Lambda reads a config too, and has no use for it

    # Rounded, because the kernel keeps some: a 16 GB machine reports about 15.6.
    memory_gb = round(psutil.virtual_memory().total / 2**30)
    return max(1, min((psutil.cpu_count() or 1) // CORES_PER_SLOT, memory_gb // MEMORY_GB_PER_SLOT))


def os_label() -> str:
    return "macos" if platform.system() == "Darwin" else "linux"


def arch_label() -> str:
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return "arm64"
    return "arm" if machine.startswith("arm") else "x64"
