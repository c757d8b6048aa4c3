from runyard.core.calls import ListJobs, ListRunners, ListRuns, Register
from runyard.core.reasons import Reason
from runyard.replay.api import Mishap
from runyard.sandbox.model import JobSpec, Limits
from tests.support.fleet import APP, Scene, host


def burst(scene, jobs):
    scene.controller.observers.clear()  # the checks of each step are too slow for so many
    return scene.github.queue_run(scene.github.repos[APP], [JobSpec(duration_s=1)] * jobs, scene.now).jobs


def test_the_last_of_the_quota_starts_runners_and_does_not_poll():
    scene = Scene()
    scene.api.quota.used = 4990
    scene.run_for(5)
    polls = len(scene.calls(ListRuns | ListJobs))
    scene.finish(scene.push(), scene.push())
    assert len(scene.calls(ListRuns | ListJobs)) == polls
    assert not scene.github.meter.violations


def test_a_burst_stays_within_the_limit_of_each_minute():
    scene = Scene(host(slots=250))
    scene.finish(*burst(scene, 250))
    assert not scene.github.meter.violations


def test_registrations_can_be_kept_within_the_limits_on_content():
    scene = Scene(host(slots=100), policy={"content_limits": True}, limits=Limits(jit_is_content=True))
    scene.finish(*burst(scene, 100))
    assert not scene.github.meter.violations


def test_work_beyond_the_hourly_quota_waits_for_the_next_hour():
    scene = Scene(host(slots=10), limits=Limits(primary_per_hour=60))
    jobs = burst(scene, 80)
    scene.run_for(600)
    assert scene.why(jobs[-1]).reason is Reason.RATE_LIMITED
    scene.finish(*jobs, within_s=3600)
    assert not scene.github.meter.violations


def test_polling_paces_itself_so_that_the_quota_lasts_the_hour():
    scene = Scene(repos=[APP], webhooks=False, limits=Limits(primary_per_hour=300))
    scene.push(labels=["ubuntu-latest"], hosted=True, duration_s=4000)
    for _ in range(100):
        scene.push(labels=["ubuntu-latest"], hosted=True, duration_s=10)
        scene.run_for(30)
    scene.finish(scene.push())
    assert not scene.github.meter.violations


def test_a_limit_that_github_reports_stops_every_call_for_a_minute():
    scene = Scene(webhooks=False)
    scene.api.mishap = lambda call: Mishap(Reason.RATE_LIMITED)
    scene.until(scene.notices)
    scene.api.mishap, calls = None, len(scene.sent)
    job = scene.push()
    scene.run_for(59)
    assert len(scene.sent) == calls
    scene.finish(job)
    assert scene.notices() == [(Reason.RATE_LIMITED, False), (Reason.RATE_LIMITED, True)]


def test_trouble_in_one_repo_does_not_hold_up_another():
    scene = Scene()
    scene.api.mishap = lambda call: Mishap(Reason.MISSING_PERMISSION) if call.scope == APP else None
    scene.push()
    scene.finish(scene.push("acme/lib"), within_s=45)
    assert sum(call.scope == APP for call in scene.calls(Register)) < 8


def test_first_looks_at_many_repos_leave_quota_for_those_that_have_work():
    names = [f"acme/r{number:03}" for number in range(300)]
    scene = Scene(repos=names, webhooks=False, limits=Limits(primary_per_hour=1000))
    job = scene.push(names[0])
    scene.finish(job, within_s=120)
    assert any(map(scene.fleet.is_blind_to, names))


def test_a_new_repo_is_read_although_polling_takes_all_the_quota_that_its_pace_allows():
    owner = {"repos": frozenset(), "owners": frozenset({"acme"})}
    scene = Scene(policy=owner, webhooks=False, limits=Limits(primary_per_hour=500))

    def run_hosted_jobs(count):
        for _ in range(count):
            job = scene.push(labels=["ubuntu-latest"])
            scene.run_for(10)
            scene.github.cancel(job.run, scene.now)

    run_hosted_jobs(100)
    scene.github.add_repo("acme/new", private=True)
    job = scene.push("acme/new")
    run_hosted_jobs(70)
    assert job.started_at is not None


def test_a_discovered_repo_that_may_not_be_managed_costs_few_calls():
    scene = Scene(policy={"repos": frozenset(), "owners": frozenset({"acme"})})
    scene.api.mishap = lambda call: Mishap(Reason.NOT_FOUND) if isinstance(call, ListRunners) else None
    scene.controller.crash()
    scene.start()
    scene.run_for(1800)
    assert 0 < sum(call.scope == APP for call in scene.calls(ListRunners)) < 15
