"""Real Playwright tests, in jobs on GitHub's real runner, through the hook to the page."""

import shutil
import signal

from runyard.sandbox.model import JobSpec
from tests.support.waiting import until
from tests.system.standing import Installed

CONFIG = "module.exports = { retries: 1, workers: 1, projects: [{ name: 'Mobile Safari' }] }"
SPEC = """const { test, expect } = require('@playwright/test')
test('<b>pays</b> on a retry', ({}, info) => expect(info.retry).toBe(1))
test.skip('is skipped', () => {})
"""


def test_a_retry_on_either_kind_of_runner_shows_once_as_flaky(
    new_yard, github, tmp_path, real_runner_dir, playwright_test_dir, require
):
    node = shutil.which("node")  # the runner's own may be too old
    require(node, "Node.js")
    (tmp_path / "playwright.config.js").write_text(CONFIG)
    (tmp_path / "cart.spec.js").write_text(SPEC)
    steps = (
        "true npx playwright install webkit",
        f"cp {tmp_path}/*.js . && ln -s {playwright_test_dir} node_modules\n"
        "PLAYWRIGHT_JSON_OUTPUT_FILE=test-results/results.json "
        f"{node} node_modules/@playwright/test/cli.js test --reporter json",
    )

    def run(repo, *steps):
        job = github.finished(github.queue_run(repo, [JobSpec("e2e", steps=steps)]).jobs[0], 180)
        assert job.conclusion == "success"
        return job.runner_name

    github.add_repo("acme/old")
    yard = new_yard(webhooks=True, host={"runner_dir": real_runner_dir, "slots": 2})
    with Installed(tmp_path / "mac-old", github, "acme/old", real_runner_dir) as standing:
        yard.report("adopt", standing.folder)
        yard.report("hooks", "install", "--apply")
        standing.start()
        assert run("acme/old", *steps) == "mac-old"
        yard.start()
        assert run("acme/app", *steps).startswith("ry-")
        until(lambda: yard.api("/api/analytics/e2e").json()["jobs"] == 2, "both jobs' outcomes", 60)
        yard.stop(signal.SIGKILL)
        (yard.state_dir / "host/outcomes-read.json").unlink()
        yard.start()
        until((yard.state_dir / "host/outcomes-read.json").exists, "the file to be read and stored again", 60)

    found = yard.report("e2e")
    assert found["tests"] == {"passed": 0, "flaky": 2, "failed": 0, "skipped": 2, "expected-failure": 0}
    assert sorted((each["repo"], each["runs"], each["rate"]) for each in found["flaky"]) == [
        ("acme/app", 1, 1),
        ("acme/old", 1, 1),
    ]
    assert [(each["browser"], each["succeeded"]) for each in found["browsers"]] == [("webkit", 1)] * 2
    assert found["install"]["count"] == 2
    assert found["wait"]["count"] >= 1
    yard.request("GET", yard.api("/api/logins/link", "POST").json()["path"])
    page = yard.request("GET", "/parts/e2e").raise_for_status().text
    assert page.count("&lt;b&gt;pays&lt;/b&gt; on a retry") == 2
