"""Settings that change while `up` and `agent` run."""

import json
from datetime import UTC, datetime, timedelta

from runyard.app.membership import MEMORY_FILE
from tests.support.agents import Hosts
from tests.support.waiting import until
from tests.system.jobs import HeldJob, succeeds

A_DAY_AHEAD = "import time; time.time = lambda real=time.time: real() + 86400"


def test_up_follows_its_config_file_and_outlasts_a_broken_one(new_yard, github):
    for repo in ("acme/argued", "acme/added"):
        github.add_repo(repo)
    yard = new_yard(webhooks=True, host={"slots": 1}).start("--repo", "acme/argued")
    held = HeldJob(yard).running()

    yard.configure(host={"slots": "many", "lables": []})
    until(lambda: "host.slots" in yard.log and "host.lables" in yard.log, "both errors to be logged")
    assert yard.state()["hosts"][0]["slots"] == 1

    yard.configure(
        host={"slots": 2, "lables": None, "name": "renamed"}, github={"repos": ["acme/app", "acme/added"]}
    )
    until(lambda: "restart needed" in yard.log and "host.name" in yard.log, "the key that needs a restart")
    assert succeeds(github, "acme/added")
    state = yard.state()
    assert [(host["name"], host["slots"]) for host in state["hosts"]] == [("yard", 2)]
    assert [repo["name"] for repo in state["repos"]] == ["acme/added", "acme/app", "acme/argued"]
    assert held.release() == "success"


def test_an_agent_takes_work_only_in_its_hours_by_its_own_clock_however_wrong(tmp_path, github):
    def around(offset_h):
        middle = datetime.now(UTC) + timedelta(hours=offset_h)
        return [f"{middle - timedelta(hours=1):%H:%M}-{middle + timedelta(hours=1):%H:%M}"]

    with Hosts(tmp_path, github) as hosts:
        agent = hosts.start().machine("desk", host={"hours": around(0)})
        (tmp_path / "sitecustomize.py").write_text(A_DAY_AHEAD)
        agent.env |= {"TZ": "<+09>-9", "PYTHONPATH": str(tmp_path)}
        agent.start("--join", hosts.invite("desk"))
        job = github.queue_job("acme/app")
        until(lambda: hosts.host("desk")["slots"] and hosts.yard.state()["waiting_total"], "host and job")
        assert agent.report("status")["off_hours"]
        assert hosts.host("desk")["used"] == 0

        agent.configure(host={"hours": around(9), "slots": 5}, github={"url": github.url})
        assert github.finished(job).conclusion == "success"
        assert hosts.host("desk")["slots"] == 5
        until(lambda: hosts.host("desk")["used"] == 0, "the slot to be free")
        assert (hosts.host("desk")["link"], hosts.host("desk")["blocked"]) == ("connected", None)
        [seen] = hosts.yard.api("/api/why", params={"job": job.id}).json()["jobs"]
        assert seen["host"] == "desk"
        assert seen["started_at"] <= hosts.yard.state()["now"]
        assert "restart needed" not in agent.log
        assert json.loads((agent.state_dir / MEMORY_FILE).read_text()).popitem()[1]["epoch"] > 0
