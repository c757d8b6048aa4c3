import json
import os
import pty
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.waiting import until
from tests.support.yard import RUNYARD

SCENARIOS = Path(__file__).parents[2] / "benchmarks" / "scenarios"
HEADER = "job_id,run_id,repo,workflow,job,labels,queued_at,started_at,completed_at,conclusion\n"
CONFIG = 'state_dir = "state"\n[host]\nname = "one"\nslots = 1\nwarm = false\n[replay]\nwebhooks = true\n'


def row(number, labels="", minute=0, workflow="ci"):
    queued, ended = (f"2026-03-14T15:{minute + later:02}:30Z" for later in (0, 2))
    return f"{number},{number},acme/app,{workflow},job,{labels},{queued},{queued},{ended},success\n"


@pytest.fixture
def replay(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)

    def replay(rows, *arguments, exit_code=0, stderr=subprocess.PIPE, **env):
        (tmp_path / "trace.csv").write_text(HEADER + "".join(rows))
        done = subprocess.run(
            [*RUNYARD, "replay", *["trace.csv"] * bool(rows), *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"RUNYARD_CONFIG": "config.toml"} | env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=120,
        )
        assert done.returncode == exit_code, done.stderr
        assert "Traceback" not in (done.stderr or "")
        return done.stderr if exit_code else done.stdout

    return replay


def test_a_proposal_stands_beside_the_current_settings(replay, tmp_path):
    rows = [row(1), row(2), row(3, "gpu"), "4,4,too short\n"]
    report = json.loads(replay(rows, "--set", "host.slots=2", "--plot", "waits.svg", "--json"))

    assert (report["jobs"], report["wait_p50_s"], report["wait_p95_s"]) == (2, 9, 137.5)
    assert (report["proposed"]["wait_p95_s"], report["delta"]["wait_p95_s"]) == (9, -128.5)
    sides = (report, report["proposed"], report["delta"])
    assert [side["within_60s"] for side in sides] == [0.5, 1, 0.5]
    assert [side["peak_queue"] for side in sides] == [2, 2, 0]
    # Two runners, each up for its start (5 s), dispatch (2 s) and job (120 s), whenever that is.
    assert [side["runner_hours"] * 3600 for side in sides] == pytest.approx([254, 254, 0], abs=1)
    assert report["left_out"]["no_host_fits"] == 1
    assert report["unusable_rows"] == {"too_few_cells": {"count": 1, "first_row": 5}}
    assert ElementTree.parse(tmp_path / "waits.svg").getroot().tag.endswith("svg")
    assert not (tmp_path / "state").exists()


def test_days_count_back_from_a_files_last_job(replay):
    rows = [row(1).replace("03-14", "03-12"), row(2).replace("03-14T15", "03-13T16"), row(3)]
    assert json.loads(replay(rows, "--days", "1", "--json"))["jobs"] == 2


def test_advice_is_a_change_that_set_takes(replay):
    rows = [row(1), row(2), row(3)]
    assert "host.slots = 3" in replay(rows, "--advise", "--target-p95", "10")
    assert json.loads(replay(rows, "--advise", "--target-p95", "1", "--json"))["advice"]["met"] is False


def test_labels_that_fit_nothing_are_named_as_text_with_a_way_out(replay):
    rows = [row(1, "gpu\x1b[2J")]
    error = replay(rows, exit_code=2)
    assert "gpu?[2j" in error
    assert "--ignore-labels" in error
    assert json.loads(replay(rows, "--ignore-labels", "--json"))["jobs"] == 1


def test_a_proposal_with_no_slots_is_not_blamed_on_labels(replay):
    shown = replay([row(1)], "--set", "host.slots=0")
    assert "host.slots" in shown
    assert "--ignore-labels" not in shown


def test_long_waits_come_with_a_next_step(replay):
    assert "--advise" in replay([row(1), row(2)])
    assert "--advise" not in replay([row(1)])


def test_a_spreadsheets_copy_gives_the_same_report(replay, tmp_path):
    rows = [row(1), row(2)]
    saved = (HEADER + "".join(rows)).replace(",", ";").replace("2026-03-14T", "14.03.2026 ").replace("Z", "")
    (tmp_path / "saved.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert replay([], "saved.csv", "--json") == replay(rows, "--json")


def test_the_same_input_gives_the_same_output_whatever_the_hash_seed(replay):
    rows = [row(number, minute=number // 7 * 3, workflow=f"w{number % 3}") for number in range(1, 100)]
    both = ("--config", SCENARIOS / "hosts-classic.toml", "--proposed", SCENARIOS / "hosts-default.toml")
    first, second = (replay(rows, *both, "--json", PYTHONHASHSEED=seed) for seed in "12")
    assert first == second
    assert json.loads(first)["held_minutes"] > json.loads(first)["proposed"]["held_minutes"] == 0


def test_progress_goes_to_a_terminal_and_leaves_the_json_alone(replay):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        try:
            assert json.loads(replay([row(1)], "--json", stderr=terminal, TERM="xterm"))["jobs"] == 1
            assert b"Replay 1" in shown.read(65536)
        finally:
            os.close(terminal)


@pytest.mark.parametrize(
    "arguments", [("--target-p95", "5"), ("--advise", "--set", "host.slots=2"), ("--plot", "trace.csv")]
)
def test_options_that_cannot_be_meant_are_refused(replay, arguments):
    assert arguments[0] in replay([row(1)], *arguments, exit_code=2)


def test_an_empty_store_says_how_to_fill_it(replay):
    assert "backfill" in replay([], exit_code=1)


def test_the_stores_history_is_replayed_with_the_controller_running_or_not(new_yard, github):
    yard = new_yard().start()
    github.finished(github.queue_job("acme/app"))
    until(lambda: yard.run("history", "export").returncode == 0, "the job to be stored", 60)

    running = yard.report("replay")
    yard.stop()

    assert (running["jobs"], running["host_slots"]) == (1, {"yard": 2})
    assert yard.report("replay")["wait_p50_s"] == running["wait_p50_s"]
