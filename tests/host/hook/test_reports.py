"""The completed hook, on reports in the shape of Playwright's."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime

import pytest

from runyard.host.hook.completion import FILENAME, ROTATE_AT_MB, ROTATED
from runyard.host.hook.playwright import MAX_REPORT_MB
from runyard.host.hook.stubs import STAGE_FILE, STAGES, single_use_hook
from tests.host.hook.rig import BASH

ATTEMPTS = {
    "expected": ["passed"],
    "flaky": ["failed", "passed"],
    "unexpected": ["failed"] * 2,
    "skipped": [],
}


def report(*tests, at=None, project="chromium"):
    """Each test is a title and Playwright's status for it, and perhaps the status that it expects."""
    stamp = datetime.fromtimestamp(at or time.time(), UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

    def spec(title, status, expected="passed"):
        results = [{"status": each, "duration": 10, "startTime": stamp} for each in ATTEMPTS[status]]
        test = {"projectName": project, "status": status, "expectedStatus": expected, "results": results}
        return {"id": title, "title": title, "file": "a.spec.ts", "tests": [test]}

    inner = {"title": "cart", "specs": [spec(*each) for each in tests]}
    suite = {"title": "a.spec.ts", "file": "a.spec.ts", "specs": [], "suites": [inner]}
    return json.dumps({"config": {}, "suites": [suite], "stats": {"startTime": stamp}}, indent=2)


class Workspace:
    def __init__(self, host):
        host.configure(mode="off")
        self.host, self.folder = host, host.root / "work"
        self.file = host.site.outcomes / FILENAME
        self.diag = host.runner("a") / "_diag"
        self.diag.mkdir()
        self.start_job(ago_s=60)

    def start_job(self, ago_s=0):
        self.host.job("a").started()
        os.utime(self.host.runner("a") / STAGE_FILE, (time.time() - ago_s,) * 2)

    def leave(self, folder, text, encoding="utf-8"):
        path = self.folder / folder / "results.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)
        return path

    def end_job(self):
        return self.host.job("a", "completed", GITHUB_WORKSPACE=str(self.folder)).started().log

    def lines(self, *names):
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        return [tuple(line[name] for name in names) for line in map(json.loads, lines)]


@pytest.fixture
def work(host):
    return Workspace(host)


def test_each_test_becomes_one_line_with_admission_off(work):
    tests = [(each, each) for each in ATTEMPTS] + [("known", "expected", "failed")]
    text = report(*tests, project="Mobile Safari")
    work.leave("apps/web/test-results", text)
    work.leave("playwright-report", text.replace("\n", "\r\n"), "utf-8-sig")
    work.leave("node_modules/x/test-results", report(("theirs", "flaky")))
    assert "not counting" not in work.end_job()
    assert work.lines("title", "status", "flaky", "attempts", "duration_ms") == [
        ("cart > expected", "passed", False, 1, 10),
        ("cart > flaky", "passed", True, 2, 20),
        ("cart > unexpected", "failed", False, 2, 20),
        ("cart > skipped", "skipped", False, 0, 0),
        ("cart > known", "expected-failure", False, 1, 10),
    ]
    assert set(work.lines("repo", "run_id", "job_id", "browser")) == {("Acme/App", 7, "build", "webkit")}


def test_a_report_of_an_earlier_job_never_counts_again(work):
    text = report(("once", "flaky"), at=time.time() - 30)
    path = work.leave("test-results", text)
    os.utime(path, (time.time() - 20,) * 2)
    work.end_job()
    work.start_job(ago_s=10)
    assert work.end_job() == "exit 0\n"
    work.start_job(ago_s=10)
    downloaded = work.leave("shard-1/test-results", text)
    assert str(downloaded) in work.end_job()
    assert work.lines("title") == [("cart > once",)]


def test_bad_reports_are_named_and_the_rest_go_on(work):
    good = report(("good", "expected"))
    texts = [good[:200], "", "[]", good.replace('"results"', '"other"'), "[" * 100_000, good]
    bad = [work.leave(f"{place}/test-results", text) for place, text in enumerate(texts)]
    os.truncate(bad[-1], (MAX_REPORT_MB << 20) + 1)
    work.leave("z/test-results", good)
    log = work.end_job()
    assert [path for path in bad if str(path) not in log] == []
    assert work.lines("title") == [("cart > good",)]


def test_the_install_time_is_that_of_the_steps_that_installed_browsers(work):
    steps = [
        (0, "Processing step: DisplayName='Run npm install'"),
        (5, "Processing step: DisplayName='Run npx playwright install webkit'"),
        (47, "Processing step: DisplayName='Install browser libraries'"),
        (48, "Skipping step due to condition evaluation."),
        (49, "Processing step: DisplayName='Run npx playwright install && npx playwright test'"),
        (59, "Processing step: DisplayName='Complete runner'"),
    ]
    log = "".join(f"[2020-01-01 10:00:{at:02}Z INFO StepsRunner] {words}\n" for at, words in steps)
    (work.diag / "Worker_20200101-100000-utc.log").write_text(log)
    work.leave("test-results", report(("one", "expected")))
    work.end_job()
    assert work.lines("install_ms") == [(42_000,)]


def test_half_a_line_spoils_no_other_and_a_file_that_nobody_reads_is_rotated(work):
    work.file.write_text('{"ts": 1')
    work.leave("test-results", report(("one", "expected")))
    work.end_job()
    assert json.loads(work.file.read_text().splitlines()[1])["title"] == "cart > one"
    os.truncate(work.file, (ROTATE_AT_MB << 20) + 1)
    work.start_job(ago_s=60)
    work.end_job()
    assert (work.lines("title"), work.file.with_name(ROTATED).exists()) == ([("cart > one",)], True)


def test_a_single_use_runner_keeps_its_users_hook_and_gets_none_that_would_fail_its_job(work):
    name, root, theirs = STAGES["completed"], work.host.root, work.host.root / "theirs.sh"
    theirs.write_text("exit 3")
    files, env = single_use_hook(root, work.host.hook_dir, {name: str(theirs)})
    [(stub, content)] = files.items()
    (root / stub).write_bytes(content)
    os.utime(root / stub, (time.time() - 60,) * 2)
    work.leave("test-results", report(("one", "expected")))
    env |= {"PATH": os.environ["PATH"], "GITHUB_WORKSPACE": str(work.folder)}
    assert subprocess.run([*BASH.split(), env[name]], env=env, capture_output=True).returncode == 3
    assert work.lines("title") == [("cart > one",)]
    assert single_use_hook(root / "two words", work.host.hook_dir, {}) == ({}, {})
