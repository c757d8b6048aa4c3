import signal

from tests.support.waiting import until
from tests.system.jobs import HeldJob, assert_nothing_left, key_files, succeeds


def test_ctrl_c_removes_a_warm_runner_and_the_next_start_takes_back_a_running_job(new_yard, github):
    yard = new_yard(webhooks=True, host={"warm": True}).start()
    assert succeeds(github)
    held = HeldJob(yard).running()
    until(lambda: sorted(str(each["phase"]) for each in yard.runners()) == ["listening", "working"], "warmth")

    assert yard.stop(signal.SIGINT) == 0

    (busy,) = github.runners()
    assert busy.job_id == held.job.id
    assert all(busy.name in str(file) for file in key_files(yard))
    assert sum(process.info["name"] == "Runner.Listener" for process in yard.processes()) == 1

    yard.configure(host={"name": "renamed", "slots": 1, "warm": False})
    yard.start()
    second = github.queue_job("acme/app")
    until(lambda: [job["why"]["reason"] for job in yard.state()["waiting"]] == ["host-saturation"], "a wait")
    assert [runner["name"] for runner in yard.runners()] == [busy.name]
    assert [host["name"] for host in yard.state()["hosts"]] == ["renamed"]
    assert held.release() == "success"
    assert github.finished(second).conclusion == "success"
    assert yard.stop(signal.SIGTERM) == 0
    assert_nothing_left(yard)


def test_a_job_ends_well_with_no_controller_and_the_next_start_clears_up(new_yard):
    yard = new_yard(webhooks=True).start()
    held = HeldJob(yard).running()

    yard.stop(signal.SIGKILL)

    assert held.release() == "success"
    gone = yard.run("status")
    assert (gone.returncode, gone.stdout) == (1, "")
    assert "runyard up" in gone.stderr
    yard.start()
    until(lambda: not (yard.processes() or key_files(yard)), "the ended runner to be cleared up")
    assert yard.stop(signal.SIGHUP) == 0
    assert_nothing_left(yard)


def test_a_second_up_is_refused_and_the_first_goes_on(yard):
    second = yard.run("up")

    assert second.returncode == 1
    assert str(yard.process.pid) in second.stderr
    assert yard.report("status")["hosts"]
    assert succeeds(yard.sandbox)
