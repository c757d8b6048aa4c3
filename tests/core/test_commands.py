import pytest

from runyard.core.calls import Deregister, IssueToken
from runyard.core.commands import AddRunner, DrainHost, Migrate, RemoveHost, ResumeHost, TendRunner
from runyard.core.facts import Commanded
from runyard.core.reasons import Reason
from runyard.core.standing import Errand
from runyard.replay.api import Mishap
from runyard.replay.clock import Delays
from tests.support.fleet import APP, LIB, Installed, Scene, at_rest, host

A = Installed("a")
REMOVE, DRAIN, RESUME = (TendRunner("a", each) for each in (Errand.REMOVE, Errand.DRAIN, Errand.RESUME))


def failing(kind):
    return lambda call: Mishap(Reason.MISSING_PERMISSION) if type(call) is kind else None


def test_a_drained_host_finishes_its_jobs_and_takes_no_more_until_resumed():
    scene = Scene(host(slots=4), standing=[A])
    running = [scene.running(repo, duration_s=60) for repo in (APP, LIB)]
    assert scene.command(DrainHost("one")).ok
    scene.finish(*running)
    scene.restart(after_s=300)
    waiting = [scene.push(APP), scene.push(LIB)]
    scene.run_for(100)
    assert [scene.why(job).reason for job in waiting] == [Reason.HOST_DRAINED] * 2
    assert scene.command(ResumeHost("one")).ok
    scene.finish(*waiting)


def test_outside_its_hours_a_host_takes_no_work_of_either_kind():
    scene = Scene(host(slots=4), host("two"), standing=[A])
    scene.host.set_off_hours(True)
    scene.run_for(2)
    job = scene.push()
    assert (scene.host_of(scene.running(LIB)), scene.why(job).reason) == ("two", Reason.OFF_HOURS)
    scene.host.set_off_hours(False)
    scene.finish(job)


def test_a_host_with_a_job_is_removed_only_by_force_which_ends_nothing():
    scene = Scene(host(), host("two"), standing=[A])
    job = scene.running(duration_s=60)
    scene.host.stop_agent()
    assert not scene.command(RemoveHost("one")).ok
    assert scene.command(RemoveHost("one", force=True)).ok
    scene.finish(job)
    assert list(scene.fleet.hosts) == ["two"]


def test_an_added_runner_takes_jobs_with_its_labels():
    scene = Scene()
    assert scene.command(AddRunner(APP, name="big", labels=frozenset({"GPU"}))).ok
    assert scene.running(labels=["gpu"]).runner.name == "big"


@pytest.mark.parametrize(
    "command",
    [
        DrainHost("nowhere"),
        AddRunner("other/repo"),
        AddRunner("acme/open"),
        AddRunner(APP, host="nowhere"),
        AddRunner(APP, host="two"),
        AddRunner(APP, name="a"),
        TendRunner("nobody", Errand.DRAIN),
        TendRunner("twice", Errand.DRAIN),
        TendRunner("away", Errand.DRAIN),
    ],
)
def test_a_command_that_cannot_be_obeyed_is_refused_and_changes_nothing(command):
    standing = [A, Installed("twice"), Installed("twice", scope=LIB), Installed("away", "two")]
    scene = Scene(host(), host("two"), standing=standing, public=["acme/open"])
    scene.push("acme/open")
    scene.hosts["two"].stop_agent()
    scene.run_for(5)
    assert not scene.command(command).ok
    assert [each.online for each in scene.github.registry.by_id.values()] == [True] * 4


def test_an_add_that_github_gives_no_token_for_fails():
    scene = Scene()
    scene.api.mishap = failing(IssueToken)
    assert not scene.command(AddRunner(APP)).ok


def test_an_operator_drains_and_resumes_a_runner():
    scene = Scene(standing=[A])
    assert scene.command(DRAIN).ok
    job = scene.push()
    scene.run_for(300)
    assert scene.why(job).reason is Reason.RUNNER_DOWN
    assert scene.command(RESUME).ok
    scene.finish(job)


def test_a_runner_that_the_tiers_keep_drained_cannot_be_resumed():
    assert not at_rest(Installed("p"), Installed("a", "two")).command(RESUME).ok


def test_an_idle_runner_is_removed_from_github_and_its_host():
    scene = Scene(standing=[A])
    assert scene.command(REMOVE).ok
    assert scene.github.registry.by_id == scene.host.standing.runners == scene.fleet.standing == {}


def test_a_busy_runner_is_removed_after_its_job_even_across_a_restart():
    scene = Scene(standing=[A])
    job = scene.running(duration_s=60)
    assert scene.command(REMOVE).ok
    assert not any(scene.command(each).ok for each in (RESUME, REMOVE))
    scene.restart(after_s=5)
    scene.finish(job)
    scene.settle()
    assert scene.github.registry.by_id == scene.host.standing.runners == scene.fleet.standing == {}


def test_a_removal_that_github_refuses_is_reported_and_tried_again():
    scene = Scene(standing=[A])
    scene.api.mishap = failing(Deregister)
    assert not scene.command(REMOVE).ok
    scene.api.mishap = None
    scene.until(lambda: not scene.host.standing.runners)


def test_a_removal_that_ended_with_no_controller_spares_a_new_runner_of_that_name():
    scene = Scene(standing=[A])
    scene.running(duration_s=10)
    scene.command(REMOVE)
    scene.until(lambda: scene.fleet.hosts["one"].tasks)
    scene.run_for(0.05)
    scene.restart(after_s=5)
    scene.run_for(5)
    assert scene.command(AddRunner(APP, name="a")).ok
    scene.run_for(60)
    assert scene.online() == {"a"}


def test_a_removed_host_whose_agent_joins_again_obeys_its_orders():
    scene = Scene()
    for _ in range(5):
        scene.finish(scene.push())
    scene.settle()
    assert scene.command(RemoveHost("one")).ok
    scene.run_for(20)
    scene.finish(scene.push(), within_s=60)


def test_a_runner_that_is_resumed_and_at_once_removed_is_deleted_only_when_it_has_stopped_again():
    scene = Scene(standing=[A], delays=Delays(link_s=0.5))
    scene.drain("a")
    scene.controller.tell([Commanded(-1, RESUME)])
    scene.until(lambda: scene.runners["a"].listener.alive)
    assert scene.command(REMOVE, within_s=20).ok
    assert scene.github.registry.by_id == {}


def test_a_runner_is_not_deleted_on_an_old_report_of_its_host():
    scene = Scene(standing=[A])
    scene.drain("a")
    scene.host.link.cut()
    scene.runners["a"].mark(None)
    job = scene.running(duration_s=20)
    scene.controller.tell([Commanded(-1, REMOVE)])
    scene.finish(job)
    assert scene.calls(Deregister) == []


def test_removing_a_host_leaves_an_organisation_of_the_same_name_migrated():
    hosts = host(), host("acme")
    scene = Scene(*hosts, standing=[Installed("a", scope="acme")], policy={"orgs": frozenset({"acme"})})
    assert scene.command(Migrate("acme")).ok
    scene.hosts["acme"].stop_agent()
    assert scene.command(RemoveHost("acme")).ok
    scene.restart()
    assert scene.fleet.migrated == {"acme"}


def test_a_host_that_never_reported_leaves_no_problem_behind_when_it_leaves_the_order():
    scene = Scene(policy={"tier_order": ("one", "typo")})
    assert scene.command(DrainHost("typo")).ok
    assert list(scene.fleet.problems) == ["typo"]
    scene.change(tier_order=("one",))
    assert (list(scene.fleet.hosts), scene.fleet.problems) == (["one"], {})
