import signal
import time
from contextlib import closing
from functools import partial

from runyard.store.database import FILE_NAME, Database
from runyard.store.tables import deliveries
from tests.support.controllers import Controllers, job_event, role, signed_headers
from tests.support.postgres import Postgres, shared_postgres, sql
from tests.support.sandbox import most_at_once
from tests.support.waiting import until
from tests.system.jobs import HeldJob, succeeds

SLOTS = {"one": 2, "two": 1}


def hook_up(github, yard):
    github.set_webhook(f"{yard.url}/webhook", yard.webhook_secret)


def lease_left_s(url):
    return sql(url, "SELECT held_until - extract(epoch FROM clock_timestamp())::float FROM fleet")[0][0]


def test_a_burst_outlives_a_killed_leader_a_frozen_one_and_the_database(tmp_path, github, program):
    with Postgres(program("initdb")) as server, Controllers(tmp_path, github, server.new_database()) as fleet:
        first, url = fleet.start().yard, fleet.store_url
        for name, slots in SLOTS.items():
            fleet.machine(name, host={"slots": slots, "labels": [name]})
        fleet.join(*SLOTS)
        # After the invites, so the agents must learn of it.
        second = fleet.add(host={"in_process": True, "slots": 1, "labels": ["own"]}).start()
        assert (role(first), role(second), second.token) == ("leader", "follower", first.token)
        until(lambda: len(first.state()["controllers"]) == 2, "the two to see each other")
        assert f"{first.url.rpartition(':')[2]} (leader)" in second.run("status").stdout
        fleet.yard = second
        assert fleet.host("one")["link"] == "connected"
        login = first.request("GET", first.api("/api/logins/link", "POST").json()["path"])
        cookie = {"cookie": login.headers["set-cookie"].partition(";")[0]}
        assert "two" in second.request("GET", "/hosts", headers=cookie).raise_for_status().text
        assert second.api("/api/hosts/drain", "POST", json={"name": "two"}).json()["ok"]
        assert fleet.host("two")["blocked"]
        second.api("/api/hosts/resume", "POST", json={"name": "two"}).raise_for_status()
        assert github.finished(github.queue_job("acme/app", labels=("own",))).conclusion == "success"
        assert fleet.host("yard")["link"] == "local"
        held, jobs = HeldJob(second).running(), []
        assert second.api(f"/api/why?job={held.job.id}").json()["jobs"][0]["status"] == "running"

        def burst(unseat):
            some = [github.queue_job("acme/app", "sleep 0.3", ("self-hosted", name)) for name in [*SLOTS] * 2]
            jobs.extend(some)
            until(lambda: any(github.job(job.id).started_at for job in some), "the burst to begin")
            unseat()
            return some

        def take_over(old, new, number):
            epoch = fleet.epoch()
            some = burst(partial(old.send_signal, number))
            assert lease_left_s(url) < 9  # which leaves the next try a second, on a machine that has one
            until(lambda: role(new) == "leader" and fleet.epoch() > epoch, "a takeover", 60)
            assert [github.finished(job, 90).conclusion for job in some] == ["success"] * len(some)

        take_over(first, second, signal.SIGKILL)
        first.process.wait()
        hook_up(github, first.start())
        take_over(second, first, signal.SIGSTOP)
        until(lambda: len(github.runners()) == 1, "all but the held job's runner to be gone", 60)
        thawed_at = time.time()
        second.send_signal(signal.SIGCONT)
        until(lambda: "has taken the lease" in second.log, "the thawed leader to find out")
        assert [call for call in github.calls("/actions/runners", thawed_at) if call.method != "GET"] == []

        burst(server.crash)
        until(lambda: role(first) is role(second) is None, "both to be unhealthy")
        until(lambda: "no controller" in fleet.agents["two"].log.rpartition("connected")[2], "a hang-up")
        assert second.state()["verdict"]["health"] == "unknown"
        server.start()
        ended = [github.finished(job, 90) for job in jobs]
        assert held.release() == "success"

        assert {(job.conclusion, job.requeued, job.killed_by) for job in ended} == {("success", 0, None)}
        assert most_at_once([*ended, github.job(held.job.id)]) <= sum(SLOTS.values()) + 1
        for name, slots in SLOTS.items():
            assert most_at_once([job for job in ended if name in job.labels]) <= slots

        leader = until(lambda: next((each for each in fleet.all if role(each) == "leader"), None), "a leader")
        epoch, holder = sql(url, "SELECT epoch, holder FROM fleet")[0]
        assert leader.stop() == 0
        assert sql(url, "SELECT holder, held_until > 1e6 FROM fleet") != [(holder, True)]
        until(lambda: fleet.epoch() > epoch, "the other to lead")
        logs = first.log + second.log
        assert server.password not in logs
        assert "Traceback" not in logs


def test_a_fleet_moves_to_postgresql_and_is_restored_with_its_host_and_its_webhooks(
    tmp_path, github, request
):
    server = shared_postgres(request)
    with Controllers(tmp_path, github, server.new_database()) as fleet:
        yard = fleet.yard
        yard.configure(store=None)
        fleet.start().join("one")
        assert succeeds(github)
        body = job_event(
            10**6, ["self-hosted", "absent"]
        )  # GitHub does not list it, so only the store has it
        github.inject("/actions/runs/1000000", status=502, times=None)
        yard.request("POST", "/webhook", content=body, headers=signed_headers(yard.webhook_secret, body))
        backup = tmp_path / "backup.db"
        assert yard.run("store", "backup", backup).returncode == 0
        yard.configure(store={"url": fleet.store_url})
        assert "already running" in yard.run("store", "copy").stderr
        yard.stop(signal.SIGKILL)
        assert yard.report("store", "copy")["rows"]["host_credentials"] == 1

        def carries_on(url):
            with closing(Database.open(yard.state_dir, url)) as database, database.writing() as connection:
                connection.execute(deliveries.update().values(at=time.time()))  # however slow this test is
            yard.start()
            until(lambda: [job["id"] for job in yard.state()["waiting"]] == [10**6], "the stored webhook")
            fleet.await_ready("one")
            assert succeeds(github)
            yard.stop(signal.SIGKILL)

        carries_on(fleet.store_url)
        yard.configure(store=None)
        for file in (*yard.state_dir.glob(f"{FILE_NAME}*"), yard.state_dir / "link.pem"):
            file.unlink()
        backup.rename(yard.state_dir / FILE_NAME)
        carries_on(None)
        assert len({job.runner_name.split("-")[1] for job in github.jobs()}) == 1  # the fleet's id
