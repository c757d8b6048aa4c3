"""The platform team's guide, with its own config text."""

import re
from pathlib import Path

from runyard.sandbox import standin
from tests.support.agents import free_port
from tests.support.controllers import Controllers
from tests.support.postgres import shared_postgres
from tests.support.waiting import until
from tests.system.service_rig import JOB_USER
from tests.system.test_service import box  # noqa: F401 - a fixture

GUIDE = Path(__file__).parents[2] / "docs/guides/platform.md"


def test_a_second_controller_installs_as_a_service_while_the_first_leads(box, github, request, tmp_path):  # noqa: F811
    server, folder = shared_postgres(request), box.root / "home/root/runyard"
    url = server.new_store()
    folder.mkdir(mode=0o700)
    secrets = {"pgpass": f"*:*:*:runyard:{server.password}", "alert-urls": "# none", "token": github.token}
    for name, text in secrets.items():
        (folder / name).touch(0o600)
        (folder / name).write_text(text)
    runner_dir = standin.install(box.root / "stand-in")
    config = re.search(r"```toml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    for theirs, ours in (
        (r"0\.0\.0\.0:\d+", lambda _: f"127.0.0.1:{free_port()}"),
        (r'postgresql://[^"]+', f"{url.replace(f':{server.password}', '')}?passfile={folder}/pgpass"),
        ('run_as = "ci"', f'run_as = "{JOB_USER}", name = "second", runner_dir = "{runner_dir}"'),
    ):
        config = re.sub(theirs, ours, config)
    config += f'[github]\nurl = "{github.url}"\norgs = ["acme"]\ntoken_file = "token"\n'
    (folder / "config.toml").write_text(config)
    box.env["SUDO_USER"] = "root"

    with Controllers(tmp_path, github, url) as fleet:
        first = fleet.start().yard
        box.report("service", "install", "--config", folder / "config.toml")
        until(lambda: fleet.host("second")["link"] == "connected", "its agent to reach the leader")
        assert sorted(each["role"] for each in first.state()["controllers"]) == ["follower", "leader"]
