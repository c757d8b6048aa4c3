"""The scripts that turn Amazon Linux 2023 into an instance of a pool, or into an image for one.

Any process on an instance can read its user-data, so these hold no secret.
"""

import math
import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from runyard.core.hosts import RunnerPackage

JOB_USER = "runner"
STATE_DIR = Path("/var/lib/runyard")

BOOT_FAILED = "runyard: boot failed"
BAKE_SUCCEEDED = "runyard: bake succeeded"
BAKE_FAILED = "runyard: bake failed"
LINGER_MINUTES = 60  # of a builder, after its bake has succeeded

# Longer than a controller takes to notice a missed deadline, so that as a rule it ends the instance first.
_PAST_DEADLINE_S = 300


@dataclass(frozen=True, slots=True)
class Stored:
    """An object in the stack's bucket."""

    key: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Boot:
    stack: str
    region: str
    bucket: str
    pool: str
    bundle: Stored  # a tar.gz with `wheels/`: runyard and all that `runyard[aws]` needs, for Python 3.11
    setup_script: Stored | None = None
    runner: RunnerPackage | None = None  # for `bake_script`; its download token is never used
    deadline_s: float = 900  # the pool's `boot_deadline_s`, or how long a bake may take


def user_data(boot: Boot) -> str:
    return _script(boot, "boot.sh", FAILED=BOOT_FAILED)


def bake_script(boot: Boot) -> str:
    """Ends by printing a line that starts with `BAKE_SUCCEEDED` or `BAKE_FAILED`. Later it powers off."""
    return _script(
        boot,
        "bake.sh",
        FAILED=BAKE_FAILED,
        SUCCEEDED=BAKE_SUCCEEDED,
        LINGER_MINUTES=str(LINGER_MINUTES),
        RUNNER_URL=boot.runner.url if boot.runner else "",
        RUNNER_SHA256=boot.runner.sha256.lower() if boot.runner else "",
    )


def _script(boot: Boot, ending: str, **own: str) -> str:
    setup = boot.setup_script or Stored("", "")
    values = {
        "STACK": boot.stack,
        "REGION": boot.region,
        "BUCKET": boot.bucket,
        "POOL": boot.pool,
        "BUNDLE_KEY": boot.bundle.key,
        "BUNDLE_SHA256": boot.bundle.sha256,
        "SETUP_KEY": setup.key,
        "SETUP_SHA256": setup.sha256,
        "GIVE_UP_AFTER_S": str(math.ceil(boot.deadline_s) + _PAST_DEADLINE_S),
        "JOB_USER": JOB_USER,
        "STATE_DIR": str(STATE_DIR),
    }
    assignments = "".join(f"{name}={shlex.quote(text)}\n" for name, text in (values | own).items())
    parts = (files("runyard.aws").joinpath("scripts", name).read_text() for name in ("install.sh", ending))
    return "\n".join((f"#!/bin/bash\n{assignments}", *parts))
