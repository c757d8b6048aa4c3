"""Schemathesis, with all its checks, on every operation that a real controller describes."""

import re
import subprocess
import sys

from runyard.app.demo.past import write_past
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import Yard

# Which settings and repositories are right depends on the fleet, so no description can list them.
CONFIG = """
[[operations]]
include-name-regex = "^POST /api/(settings|scenario|runners/add|runners/migrate)$"
checks.positive_data_acceptance.expected-statuses = [200, 400, 401, 409]
"""


def test_every_answer_is_as_described_and_every_wrong_request_is_refused(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    tables = {"agents": {"listen": "127.0.0.1:0"}, "host": {"env": {"HOME": str(tmp_path)}}}
    with (
        running_sandbox("acme/app") as sandbox,
        Yard(tmp_path / "yard", sandbox, webhooks=True, **tables) as yard,
    ):
        write_past(yard.state_dir)
        yard.start()
        # With no repo to serve, no request can add a standing runner, and its service, to this machine.
        yard.configure(github={"repos": ["acme/gone"]})
        until(lambda: "acme/app" not in [repo["name"] for repo in yard.state()["repos"]], "the reload")

        done = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{yard.url}/api/openapi.json"),
                *("--header", f"Authorization: Bearer {yard.token}", "--checks", "all"),
                *("--seed", "1", "--max-examples", "25", "--no-shrink"),
                *("--continue-on-failure", "--no-color"),
            ],
            cwd=tmp_path,
            env=yard.env,
            capture_output=True,
            text=True,
        )

        assert done.returncode == 0, done.stdout + done.stderr
        assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) >= 49  # all but the description itself
        assert "Traceback" not in yard.log
