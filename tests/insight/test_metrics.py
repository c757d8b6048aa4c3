import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from runyard.insight.metrics import exposition
from runyard.store.ended import EndedJobs
from runyard.web.metrics import metrics_router
from tests.insight.fleets import Access, state_of
from tests.store.conftest import sqlite_only
from tests.support.fleet import Scene, host, pool

EXAMPLES = Path(__file__).parents[2] / "examples/prometheus"


@pytest.fixture
def scraped(database):
    """One job has run, and another has lost its instance."""
    scene = Scene(host(), pools=[pool(monthly_budget_usd=100)])
    scene.finish(scene.push())
    scene.cloud.reclaim(scene.instance_of(scene.running(labels=("ec2",))))
    scene.run_for(30)
    app, access = FastAPI(), Access(database, scene)
    app.include_router(metrics_router(access))
    access.history.append(scene.history)
    access.history.append(scene.history)
    return TestClient(app).get("/metrics").raise_for_status().text


def test_what_the_rules_name_is_exported_and_no_label_grows_with_the_work(scraped):
    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]
    values = {sample.name: sample.value for sample in samples}
    named = set(re.findall(r"runyard_\w+", (EXAMPLES / "alerts.yml").read_text()))
    assert named
    assert named <= values.keys()
    assert {label for each in samples for label in each.labels} <= {
        "host",
        "pool",
        "state",
        "owner",
        "health",
        "reason",
        "le",
    }
    assert {sample.labels["host"] for sample in samples if "host" in sample.labels} == {"one"}
    assert (values["runyard_job_wait_seconds_count"], values["runyard_spot_interruptions_total"]) == (1, 1)


@sqlite_only
def test_promtool_accepts_the_metrics_and_the_rules(program, scraped):
    for arguments in ("check metrics", "check rules alerts.yml", "test rules alerts.test.yml"):
        command = [program("promtool"), *arguments.split()]
        done = subprocess.run(command, input=scraped, capture_output=True, text=True, cwd=EXAMPLES)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_host_of_a_large_fleet_is_exported():
    state = state_of(Scene())
    hosts = [replace(state.hosts[0], name=f"host-{number}") for number in range(1200)]
    assert exposition(replace(state, hosts=hosts), EndedJobs()).count(b"\nrunyard_host_up{") == len(hosts)
