import json
import signal
import subprocess

import httpx2
import tomlkit

from tests.support.yard import RUNYARD


def test_the_pages_of_a_fleet_with_only_the_lambda_are_served_from_here(aws, tmp_path):
    document = {
        "github": {"url": "http://127.0.0.1:9"},
        "aws": {"controller": "lambda"},
        "pools": {"big": {}},
    }
    aws.bare_stack("big", serverless=True, config=tomlkit.dumps(document))
    config = tmp_path / "config.toml"
    config.write_text(tomlkit.dumps(document | {"state_dir": "state", "listen": "127.0.0.1:0"}))
    command = [*RUNYARD, "dashboard", "--json", "--config", config]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = json.loads("".join(process.stdout.readline() for _ in range(4)))["url"]
            with httpx2.Client(base_url=link.partition("/login")[0], trust_env=False, timeout=60) as browser:
                browser.get(link).raise_for_status()
                for path in ("/", "/jobs", "/capacity", "/capacity/replay", "/analytics"):
                    browser.get(path).raise_for_status()
                assert 'id="pool-big"' in browser.get("/hosts").text
                assert 'id="locked"' in browser.get("/capacity/settings").text
        finally:
            process.send_signal(signal.SIGINT)

    assert process.returncode == 0
