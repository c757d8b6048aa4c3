"""What real servers cannot be made to do on cue: stall one call, or lose an answer."""

import base64
import json
import threading
from dataclasses import replace

import pytest

from runyard.config.settings import Images
from runyard.core.hosts import RunnerOrder
from runyard.core.reasons import Problem, Reason
from runyard.host.account import job_account
from runyard.host.containers.launcher import ContainerLauncher
from runyard.host.containers.platform import Container, State, Trouble
from runyard.host.containers.script import MOST_LINES
from runyard.host.launcher import Launch
from runyard.host.layout import Layout
from tests.host.rig import OURSELVES
from tests.support.waiting import until

JIT_CONFIG = base64.b64encode(json.dumps({".runner": "e30="}).encode()).decode()
LISTENING = "runyard: begun\n2026-01-31 12:00:00Z: Listening for Jobs\n"
JOB_MESSAGE = "MessageReceived_RunnerJobRequest:2026\n"
WORKING = LISTENING + JOB_MESSAGE + "2026-01-31 12:00:01Z: Running job: test\nrunyard: worker\n"


class Played:
    """A runner's name says what goes wrong with it."""

    unreachable, gone = Reason.ENGINE_UNREACHABLE, Problem(Reason.VANISHED)

    def __init__(self):
        self.made, self.outputs, self.reads, self.stopped = {}, {}, [], []
        self.go = threading.Event()

    def containers(self):
        return list(self.made.values())

    def image_problem(self, image):
        return None

    def make(self, runner, image, program):
        if runner.name == "slow":
            self.go.wait()
        self.made[runner.name] = Container(runner.name, runner)
        if runner.name == "made-unheard":
            raise Trouble(self.unreachable, "timed out")
        return self.made[runner.name]

    def start(self, container, script):
        self.made[container.id] = replace(container, state=State.RUNNING)
        if container.id == "started-unheard":
            raise Trouble(self.unreachable, "timed out")

    def output(self, container):
        self.reads.append(container.id)
        return self.outputs.get(container.id, LISTENING)

    def stop(self, container, kill):
        self.stopped.append(container.id)

    def remove(self, container):
        self.made.pop(container.id, None)


@pytest.fixture
def played(tmp_path):
    played = Played()
    layout = Layout(tmp_path, job_account(OURSELVES))
    played.launcher = ContainerLauncher(played, Images("ci"), {}, layout, None, lambda: None)
    played.launcher.open()
    yield played
    played.go.set()
    played.launcher.close()


def launch(played, name):
    instance = played.launcher.create(Launch(RunnerOrder(name, "acme/app", 1, frozenset(), JIT_CONFIG), None))
    instance.release()
    return instance


def test_a_slow_launch_delays_no_other_and_busy_runners_cost_a_look_nothing(played):
    launch(played, "slow")
    played.outputs = {f"r{number}": WORKING for number in range(150)}
    busy = [launch(played, name) for name in played.outputs]
    until(lambda: all(each.look(thorough=False).worker for each in busy), "every job to be seen")
    for _ in range(20):
        played.launcher.refresh()
        assert all(each.look(thorough=True).worker for each in busy)
    assert len(played.reads) <= 3 * len(busy)


def test_a_lost_answer_neither_ends_a_runner_nor_leaves_a_container(played):
    started, made = launch(played, "started-unheard"), launch(played, "made-unheard")
    until(lambda: started.look(thorough=False).listened, "the runner to be found running")
    assert until(lambda: made.look(thorough=False).problem, "a problem").reason is Reason.ENGINE_UNREACHABLE
    made.clean()
    until(lambda: list(played.made) == ["started-unheard"], "the container to be swept")


def test_a_job_that_arrives_just_before_a_signal_is_spared(played):
    instance = launch(played, "r")
    until(lambda: instance.look(thorough=False).listened, "it to listen")
    played.outputs["r"] = LISTENING + JOB_MESSAGE
    instance.signal(kill=False)
    until(lambda: instance.look(thorough=False).job_signs, "the job to be seen")
    assert not played.stopped


def test_a_job_that_floods_the_output_does_not_look_idle_to_the_next_agent(played):
    played.outputs["r"] = "noise\n" * MOST_LINES
    instance = launch(played, "r")
    until(lambda: instance.look(thorough=False).worker, "it to count as busy")


@pytest.mark.parametrize("lost", ["", "unable to retrieve container logs for containerd://1f"])
def test_a_runner_whose_output_is_lost_is_unknown_and_is_not_stopped(played, lost):
    instance = launch(played, "r")
    until(lambda: instance.look(thorough=False).listened, "it to listen")
    played.outputs["r"] = lost
    played.launcher.refresh()
    instance.signal(kill=False)
    read_again(played)
    with pytest.raises(OSError, match="output is lost"):
        instance.look(thorough=True)
    assert not played.stopped


def test_a_job_whose_name_says_that_it_has_completed_is_still_at_work(played):
    played.outputs["r"] = WORKING + "2026-01-31 12:00:02Z: Job test completed with result: Succeeded\n"
    instance = launch(played, "r")
    assert until(lambda: (seen := instance.look(thorough=False)).job_name and seen, "the job").worker


def read_again(played):
    reads = len(played.reads)
    until(lambda: len(played.reads) >= reads + 2, "a whole new reading")
