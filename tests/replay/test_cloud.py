import pytest

from runyard.core.cloud import CloudFailed, EndInstance, InstanceEnded, ListInstances, StartInstances
from runyard.core.policy import Policy
from runyard.core.reasons import Reason
from runyard.replay.api import Mishap
from runyard.replay.instance import ABANDONED_AFTER_S, Boot, Ender
from runyard.replay.world import World
from runyard.sandbox.model import Conclusion, Killer
from tests.support.fleet import Scene, pool


@pytest.fixture
def world():
    """With no controller."""
    return World(Policy(pools=(pool(),)), (), webhooks=False)


def ask(world, call):
    answers = []
    world.cloud.send(call, answers.extend)
    assert world.run_until(lambda: answers, 60)
    return answers[0]


def start(token="a", count=2, spot=True):
    return StartInstances("ours", "ec2", token, count, spot)


def test_a_token_starts_instances_once_even_if_its_answer_was_lost(world):
    world.cloud.weather.mishap = lambda _: Mishap(Reason.CLOUD_ERROR, takes_effect=True, hangs=True)
    assert isinstance(ask(world, start()), CloudFailed)
    world.cloud.weather.mishap = None
    assert [each.id for each in ask(world, start()).instances] == list(world.cloud.running)
    assert ask(world, start(spot=False)).problem.reason is Reason.CLOUD_REFUSED
    assert len(world.cloud.instances) == 2


def test_a_shortage_or_a_quota_gives_a_partial_answer(world):
    world.cloud.weather.spot_capacity, world.cloud.weather.quota = 1, 2
    answers = ask(world, start("a")), ask(world, start("b", spot=False))
    assert [(len(each.instances), each.problem.reason) for each in answers] == [
        (1, Reason.NO_CAPACITY),
        (1, Reason.CLOUD_QUOTA),
    ]


def test_a_young_instance_is_neither_listed_nor_found_and_a_stranger_is_never_listed(world):
    world.cloud.weather.list_lag_s = world.cloud.weather.unknown_for_s = 30
    world.cloud.add_stranger("ec2")
    [rented] = ask(world, start(count=1)).instances
    end = EndInstance("ec2", rented.id, Reason.OPERATOR)
    assert ask(world, ListInstances("ours")).instances == ()
    assert isinstance(ask(world, end), CloudFailed)
    world.run_for(30)
    assert isinstance(ask(world, end), InstanceEnded)
    assert ask(world, ListInstances("ours")).instances == (rented,)
    world.run_for(30)
    assert [each.ended for each in ask(world, ListInstances("ours")).instances] == [True]
    assert world.cloud.instances[rented.id].billed_s(0, world.now) == 60


def test_with_no_controller_only_an_instance_whose_boot_hangs_runs_on(world):
    boots = iter(Boot)
    world.cloud.weather.next_boot = lambda: next(boots)
    ask(world, start(count=3))
    world.run_for(300)
    assert list(world.hosts) == list(world.cloud.instances)[:1]
    world.run_for(ABANDONED_AFTER_S)
    assert [each.ended_by for each in world.cloud.instances.values()] == [
        Ender.ITSELF,
        None,
        Ender.FAILED_BOOT,
    ]
    assert not world.hosts


@pytest.mark.parametrize(("signalled", "killer"), [(False, Killer.LOST), (True, Killer.SIGNAL)])
@pytest.mark.parametrize("warned", [False, True])
def test_a_job_that_a_reclaim_kills_is_run_again_and_the_pool_returns_to_zero(warned, signalled, killer):
    scene = Scene(pools=[pool()])
    job = scene.running(duration_s=400)
    scene.cloud.reclaim(scene.instance_of(job), warned=warned, signalled=signalled)
    scene.until(lambda: job.run.conclusion is Conclusion.SUCCESS, 3600)
    assert (job.killed_by, job.run.attempt) == (killer, 2)
    scene.until(lambda: not scene.instances(), 7200)
    scene.settle()
