"""The stack's two handlers, each in a bare Python on the package that deploy makes, with moto on loopback.

The package has bytecode, as it has when deploy runs on a Python that Lambda offers.
A function of 512 MB has about 0.3 of a core, and AWS answers more slowly than loopback.
"""

import io
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import tomlkit

from benchmarks import Figures
from runyard.app.deploy.archive import lambda_zip
from runyard.app.deploy.libraries import Platform
from runyard.aws.stack.secrets import GITHUB, WEBHOOK, set_secret
from runyard.aws.stack.template import HANDLERS
from tests.support.aws import REGION, running_aws
from tests.support.controller_aws import delivery
from tests.support.sandbox import running_sandbox

SIZES = ((5, 10), (50, 100))  # repositories, and jobs in a burst
TICKS = 9
PATIENCE_S = 60
SECRET = "hush"
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "RUNYARD_STACK": "runyard",
}
# Lambda's runtime: an event on each line. The first call's figures include the imports.
_RUNTIME = """
import json, os, pkgutil, sys, time, types
sys.path.insert(0, sys.argv[1])
answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
for line in sys.stdin:
    wall, cpu = time.monotonic(), time.process_time()
    answer = pkgutil.resolve_name(sys.argv[2])(json.loads(line), context)
    print(json.dumps([answer, time.monotonic() - wall, time.process_time() - cpu]), file=answers)
"""


class _Call(NamedTuple):
    answer: dict[str, Any]
    wall_s: float
    cpu_s: float


class _Function:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def start(self, event: object) -> None:
        print(json.dumps(event), file=self._process.stdin, flush=True)

    def call(self, event: object, **expected: object) -> _Call:
        assert self._process.stdout
        self.start(event)
        call = _Call(*json.loads(self._process.stdout.readline()))
        assert expected.items() <= call.answer.items(), call
        return call


def run(traces: Path | None) -> Figures:
    package = lambda_zip(False, Platform("{}.{}".format(*sys.version_info), platform.machine()))
    figures: Figures = {"the functions' package (MB)": len(package) / 1e6}
    with tempfile.TemporaryDirectory(prefix="runyard-bench-") as task, pytest.MonkeyPatch.context() as patch:
        zipfile.ZipFile(io.BytesIO(package)).extractall(task)
        for name, value in _ENVIRONMENT.items():
            patch.setenv(name, value)
        for repos, jobs in SIZES:
            names = [f"acme/app{number}" for number in range(repos)]
            with running_aws(patch) as aws, running_sandbox(*names) as github:
                measured = _measure(aws, github, task, names, jobs)
            figures |= {f"{repos} repos, {jobs} jobs: {name}": value for name, value in measured.items()}
    return figures


def _measure(aws: Any, github: Any, task: str, repos: list[str], jobs: int) -> Figures:
    config = {"github": {"url": github.url, "repos": repos}, "pools": {"big": {"max": 20}}}
    account = aws.bare_stack("big", serverless=True, config=tomlkit.dumps(config))
    set_secret(account, GITHUB, github.token)
    set_secret(account, WEBHOOK, SECRET)
    with _function(task, "webhook") as webhook, _function(task, "controller") as controller:
        aws.functions[account.names.controller_function] = lambda event: None
        cold_webhook = webhook.call(delivery("workflow_job", {}, SECRET), body="Stored.")
        cold_sweep, sweep = (controller.call({"source": "wake"}, ended="rested") for _ in range(2))
        ticks = [controller.call({"source": "schedule"}, ended="not-due") for _ in range(TICKS)]

        aws.functions[account.names.controller_function] = controller.start
        first, began = _queued(github, repos[0]), time.monotonic()
        answers = [webhook.call(first, body="Stored.")]
        while not aws.instances():
            assert time.monotonic() < began + PATIENCE_S, "no instance was launched"
            time.sleep(0.01)
        launch_s = time.monotonic() - began
        burst = [_queued(github, repos[number % len(repos)]) for number in range(1, jobs)]
        answers += (webhook.call(each, body="Stored.") for each in burst)
    return {
        "webhook's cold start, CPU (s)": cold_webhook.cpu_s,
        "webhook acknowledged, median (ms)": 1000 * statistics.median(each.wall_s for each in answers),
        "webhook acknowledged, CPU (ms)": 1000 * statistics.median(each.cpu_s for each in answers),
        "webhook to launch, from rest (ms)": 1000 * launch_s,
        "controller's cold start and sweep, CPU (s)": cold_sweep.cpu_s,
        "warm sweep (s)": sweep.wall_s,
        "warm sweep, CPU (s)": sweep.cpu_s,
        "idle tick, median (ms)": 1000 * statistics.median(each.wall_s for each in ticks),
        "idle tick, CPU (ms)": 1000 * statistics.median(each.cpu_s for each in ticks),
    }


def _queued(github: Any, repo: str) -> object:
    job = github.queue_job(repo, labels=["self-hosted", "big"])
    subject = github.rest.get(f"/repos/{repo}/actions/jobs/{job.id}").raise_for_status().json()
    repository = github.rest.get(f"/repos/{repo}").raise_for_status().json()
    payload = {"action": "queued", "workflow_job": subject, "repository": repository}
    return delivery("workflow_job", payload, SECRET)


@contextmanager
def _function(task: str, handler: str) -> Iterator[_Function]:
    command = [sys.executable, "-I", "-S", "-B", "-c", _RUNTIME, task, f"{HANDLERS}:{handler}"]
    with (
        tempfile.TemporaryDirectory(prefix="runyard-bench-") as scratch,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TMPDIR": scratch},
            text=True,
        ) as process,
    ):
        try:
            yield _Function(process)
        finally:
            process.kill()
