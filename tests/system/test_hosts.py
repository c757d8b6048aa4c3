"""Joining, refusals and the host commands, with real processes on loopback."""

import shutil
import signal
import sqlite3
import stat
from contextlib import ExitStack, closing
from dataclasses import replace

import psutil
import pytest

from runyard.config import state_files
from runyard.store.database import FILE_NAME, Database
from runyard.wire.invitation import Invitation
from tests.support.agents import Hosts, free_port
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.system.jobs import HeldJob, succeeds
from tests.system.standing import Installed, standing_state

REFUSED = 3


@pytest.fixture
def hosts(tmp_path, github):
    with Hosts(tmp_path, github) as hosts:
        yield hosts.start()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that run no job. Each uses names of its own."""
    with (
        running_sandbox("acme/app") as sandbox,
        Hosts(tmp_path_factory.mktemp("hosts"), sandbox, host={"in_process": True, "slots": 0}) as hosts,
    ):
        yield hosts.start()


def alter_store(yard, statement):
    with closing(sqlite3.connect(yard.state_dir / FILE_NAME)) as store, store:
        store.execute(statement)


def assert_refused(agent, ground):
    assert agent.process.wait(60) == REFUSED
    assert agent.log.rstrip().endswith(f"[{ground}]")
    assert "Traceback" not in agent.log


def test_a_machine_joins_runs_a_job_and_keeps_it_through_a_restart_of_either_side(hosts, github):
    yard, agent = hosts.yard, hosts.machine("studio", host={"name": "its-own-idea", "slots": 1})
    invited = yard.run("host", "invite", "Studio")
    (string,) = invited.stdout.splitlines()
    assert "agents.listen" in invited.stderr  # which is on loopback
    agent.start("--join", f" {string[:70]}\n{string[70:100]}", string[100:])
    hosts.await_ready("studio")
    held = HeldJob(yard).running()
    waiting = github.queue_job("acme/app")
    until(lambda: [each["doing"] for each in agent.report("status")["runners"]] == ["working"], "the status")

    for number, arguments in [(signal.SIGHUP, ()), (signal.SIGKILL, ("--join", string))]:
        assert agent.stop(number) == (0 if number is signal.SIGHUP else -number)
        hosts.await_link("studio", "silent")
        agent.start(*arguments)
        hosts.await_link("studio", "connected")
    yard.restart(signal.SIGKILL)
    hosts.await_link("studio", "connected")

    assert github.job(waiting.id).started_at is None
    assert held.release() == github.finished(waiting).conclusion == "success"
    assert [host["name"] for host in yard.report("host", "list")] == ["studio"]
    secret_files = [yard.state_dir / state_files.IDENTITY, agent.state_dir / state_files.AGENT_KEY]
    assert [stat.S_IMODE(file.stat().st_mode) for file in secret_files] == [0o600, 0o600]
    assert string not in yard.log + agent.log


def test_a_joined_host_that_stays_silent_after_a_restart_shows_as_down(hosts):
    yard, agent = hosts.yard, hosts.machine("studio")
    agent.start("--join", yard.run("host", "invite", "studio").stdout)
    hosts.await_ready("studio")
    agent.stop(signal.SIGKILL)

    yard.restart()

    (host,) = until(lambda: yard.state()["hosts"], "the host to be listed")
    assert (host["name"], host["up"], host["blocked"]["reason"]) == ("studio", False, "host-down")


def test_a_host_is_drained_resumed_and_removed_and_no_job_ends(hosts, github):
    yard, (agent,) = hosts.yard, hosts.join("studio")
    held = HeldJob(yard).running()
    assert yard.report("host", "drain", "studio")["ok"]
    waiting = github.queue_job("acme/app")
    until(lambda: yard.state()["waiting_total"], "the job to be seen")
    assert (hosts.host("studio")["used"], bool(hosts.host("studio")["blocked"])) == (1, True)
    assert yard.report("host", "resume", "studio")["ok"]
    assert github.finished(waiting).conclusion == "success"

    assert yard.run("host", "remove", "studio").returncode == 1
    assert hosts.host("studio")["link"] == "connected"
    assert yard.report("host", "remove", "studio", "--force")["ok"]
    assert_refused(agent, "revoked")
    assert hosts.host("studio") == {}
    assert_refused(agent.start(), "revoked")
    assert held.release() == "success"


def test_an_agent_obeys_a_controller_whose_store_went_back_in_time(tmp_path, github):
    with Hosts(tmp_path, github) as hosts:
        yard = hosts.yard
        Database.open(yard.state_dir).close()
        alter_store(yard, "UPDATE fleet SET epoch = 50")
        hosts.start().join("studio")
        assert succeeds(github)
        until(lambda: not yard.runners(), "the runner to be gone")
        yard.stop()
        alter_store(yard, "UPDATE fleet SET epoch = 1")
        yard.start()
        assert succeeds(github)


def test_the_drains_of_a_controller_that_lives_on_without_its_lease_lapse(tmp_path, github):
    tiers = {"order": ["first", "far", "yard"], "mode": "enforce", "drain_after_s": 1}
    host = {"in_process": True, "slots": 1, "autonomy_s": 1}
    with ExitStack() as stack:
        hosts = stack.enter_context(Hosts(tmp_path, github, tiers=tiers, host=host))
        yard, runners = hosts.yard, {}
        for name in tiers["order"]:
            machine = yard if name == "yard" else hosts.machine(name, host=host)
            runners[name] = stack.enter_context(Installed(tmp_path / "old" / name, github)).start()
            machine.report("adopt", runners[name].folder)
        hosts.start().join("first", "far")
        asleep = {"first": "idle", "far": "drained", "yard": "drained"}
        until(lambda: standing_state(yard) == asleep, "the overflow tiers to be drained", 60)

        alter_store(yard, "UPDATE fleet SET holder = 'other', epoch = epoch + 1, held_until = 1e12")
        held = HeldJob(yard).running()
        until(lambda: all(runner.is_online for runner in runners.values()), "the drains to lapse", 60)
        assert held.release() == "success"

        alter_store(yard, "UPDATE fleet SET held_until = 0")
        until(lambda: not any(runners[name].is_online for name in ("far", "yard")), "it to lead again", 60)


def test_a_wrong_string_or_certificate_is_refused_and_costs_the_agent_nothing(shared):
    (agent,) = shared.join("careful")
    agent.stop()
    good = Invitation.parse(shared.invite("other"))
    assert_refused(agent.start("--join", replace(good, secret=bytes(20)).text), "unknown-invite")
    assert_refused(agent.start("--join", replace(good, pin=bytes(32)).text), "wrong-certificate")
    assert agent.run("agent", "--join", good.text[:-9]).returncode == 2
    agent.start()
    shared.await_link("careful", "connected")
    assert shared.host("other")["link"] == "invited"


def test_a_string_works_once_but_a_join_whose_answer_was_lost_can_be_repeated(shared):
    string = shared.invite("once")
    first = shared.machine("once").start("--join", string)
    shared.await_link("once", "connected")
    assert_refused(shared.machine("once-more").start("--join", string), "used-invite")
    first.stop(signal.SIGKILL)
    shared.await_link("once", "silent")
    (first.state_dir / state_files.INVITATION).unlink()
    first.start("--join", string)
    shared.await_link("once", "connected")


def test_an_expired_or_withdrawn_string_is_refused(shared):
    agent, string = shared.machine("late"), shared.invite("late")
    alter_store(shared.yard, "UPDATE host_invites SET expires_at = 0 WHERE host = 'late'")
    assert shared.host("late")["link"] == "invite-expired"
    assert_refused(agent.start("--join", string), "expired-invite")
    assert shared.yard.report("host", "remove", "late")["ok"]
    assert_refused(agent.start("--join", string), "revoked")
    assert shared.host("late") == {}


def test_of_two_agents_with_one_credential_the_first_stops_and_says_why(shared):
    (first,) = shared.join("cloned")
    copy = shared.machine("copy")
    copy.state_dir.mkdir()
    for name in (state_files.AGENT_KEY, state_files.INVITATION):
        shutil.copy(first.state_dir / name, copy.state_dir)
    copy.start()
    assert_refused(first, "replaced")
    copy.stop()
    shared.await_link("cloned", "silent")
    assert shared.yard.report("host", "remove", "cloned")["ok"]
    assert shared.host("cloned") == {}


@pytest.mark.parametrize(
    ("action", "name", "status"),
    [
        ("invite", "yard", 409),
        ("remove", "yard", 409),
        ("remove", "nobody", 409),
        ("drain", "nobody", 409),
        ("invite", "no good", 400),
    ],
)
def test_a_command_for_an_impossible_host_is_declined(shared, action, name, status):
    assert shared.yard.api(f"/api/hosts/{action}", "POST", json={"name": name}).status_code == status


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux to read another process's limits")
def test_a_controller_makes_room_for_its_hosts_connections(new_yard):
    yard = new_yard()
    yard.start(under=("prlimit", "--nofile=256:1000"))
    assert psutil.Process(yard.process.pid).rlimit(psutil.RLIMIT_NOFILE) == (1000, 1000)


def test_an_invite_needs_the_token(shared):
    assert shared.yard.request("POST", "/api/hosts/invite", json={"name": "x"}).status_code == 401


def test_an_invite_with_no_listener_says_what_to_add(yard):
    done = yard.run("host", "invite", "studio")
    assert (done.returncode, done.stdout) == (1, "")
    assert "[agents]\nlisten = " in done.stderr


def test_an_agent_needs_a_string_and_a_state_folder_of_its_own_and_stays_light(shared):
    agent = shared.machine("alone")
    assert agent.run("agent").returncode == 1
    nowhere = Invitation("alone", (("127.0.0.1", free_port()),), bytes(32), bytes(20))
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    agent.start("--join", nowhere.text)
    until(lambda: "no controller" in agent.log, "the agent to say that it keeps trying")
    assert agent.report("status")["connected"] is False
    assert agent.run("agent").returncode == 1
    assert agent.stop() == 0
    imported = {line.rpartition("|")[2].strip() for line in agent.log.splitlines()}
    assert "runyard.wire.uplink" in imported
    assert not imported & {"fastapi", "sqlalchemy", "runyard.github", "cryptography", "pygments", "httpx2"}
