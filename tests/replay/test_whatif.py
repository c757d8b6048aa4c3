"""Cases worked by hand. A cold start is 9 s: webhook 1, registration 1, runner start 5, dispatch 2."""

import json
from dataclasses import replace
from random import Random
from xml.etree import ElementTree

import pytest

from runyard.app.whatif.report import advice_document
from runyard.config.errors import ConfigError
from runyard.config.scenario import load_scenario
from runyard.replay.api import Api
from runyard.replay.trace import TraceJob
from runyard.replay.whatif.advice import advise
from runyard.replay.whatif.lull import Lull, RunLull
from runyard.replay.whatif.play import play
from runyard.replay.whatif.plot import plot_svg
from runyard.replay.whatif.setup import Installed, Known, setup_of

T0 = 1_800_000_030  # on a 15 s tick, and away from the poll each minute that could beat a webhook
BASE = '[host]\nname = "one"\nslots = 1\nwarm = false\n[replay]\nwebhooks = true\n'
STANDING = ("replay.hosts.one.standing_per_repo=2", "admission.mode=enforce")
POOL = ("pools.ec2={slots=2, hourly_usd=3.6, warm=false}", "replay.delays.cloud_call_s=0")
POOL_ALONE = (*POOL, "host.in_process=false")


@pytest.fixture
def setup(tmp_path):
    file = tmp_path / "scenario.toml"
    file.write_text(BASE)
    return lambda *changes, known=None: setup_of(load_scenario(file, changes), known or Known())


def job(number, at, ran_s, *, run=None, waited_s=0, labels=(), repo="acme/app", workflow="ci"):
    began = T0 + at + waited_s
    return TraceJob(
        number,
        run or number,
        repo,
        workflow,
        f"job {number}",
        labels,
        T0 + at,
        began,
        began + ran_s,
        "success",
    )


def busy_hours(count=60, gaps_s=(0, 0, 3, 40, 200, 5000)):
    random, at, jobs = Random(1), 0, []
    for number in range(1, count + 1):
        at += random.choice(gaps_s)
        jobs.append(
            job(number, at, random.choice((5, 60, 400)), repo=random.choice(("acme/app", "acme/lib")))
        )
    return jobs


def test_a_lone_job_waits_for_each_delay_once(setup):
    result = play(setup(), [job(1, 0, 100, waited_s=500)])
    assert result.waits_s == [9]
    assert (result.figures.api_calls, result.figures.host_share) == (1, {"one": 1})
    assert result.figures.runner_hours == round(107 / 3600, 4)


def test_the_delays_are_the_scenarios(setup):
    delays = "replay.delays={webhook_s=0.5, registration_s=2, runner_start_s=20, dispatch_s=4}"
    assert play(setup(delays), [job(1, 0, 100)]).waits_s == [26.5]


def test_jobs_take_turns_on_one_slot(setup):
    """Each later one waits 100 s for the job before it, 0.5 s for its exit, and 8 s for a new runner."""
    result = play(setup(), [job(number, 0, 100) for number in (1, 2, 3)])
    figures = result.figures
    assert result.waits_s == [9, 117.5, 226]
    assert (figures.wait_mean_s, figures.wait_p50_s, figures.wait_p95_s) == (117.5, 117.5, 226)
    assert (figures.within_60s, figures.peak_queue) == (pytest.approx(1 / 3, abs=1e-6), 3)


def test_the_peak_queue_is_of_one_moment_and_a_held_job_is_in_it(setup):
    apart = play(setup(), [job(1, 0, 100), job(2, 50, 100), job(3, 300, 100)]).figures
    assert (apart.peak_queue, apart.runner_hours) == (1, pytest.approx(3 * 107 / 3600, rel=0.01))
    held = play(setup(*STANDING), [job(1, 0, 200), job(2, 10, 10), job(3, 20, 10)]).figures
    assert (held.peak_queue, held.within_60s) == (2, pytest.approx(1 / 3, abs=1e-6))


def test_the_second_tier_takes_what_the_first_cannot_and_is_paid_for_that_time(setup):
    rented = setup("replay.hosts.two={slots=1, cost_per_hour=36}", 'tiers.order=["one", "two"]')
    figures = play(rented, [job(1, 0, 279), job(2, 10, 93)]).figures
    assert figures.host_share == {"one": 0.75, "two": 0.25}
    assert (figures.instance_hours, figures.cost) == (round(100.5 / 3600, 4), 1.005)


def test_a_lane_caps_its_jobs_alone(setup):
    laned = setup("host.slots=3", 'host.lanes.sim={slots=1, labels=["ios"]}')
    jobs = [job(1, 0, 100, labels=("ios",)), job(2, 0, 100, labels=("ios",)), job(3, 0, 100, repo="acme/lib")]
    assert play(laned, jobs).waits_s == [9, 9, 117.5]


def test_a_warm_runner_leaves_only_the_dispatch(setup):
    jobs = [job(number, 100 * number, 10) for number in (1, 2, 3)]
    assert play(setup("host.warm=true", "host.slots=4"), jobs).waits_s == [2, 9, 9]


def test_a_hold_is_part_of_the_wait(setup):
    result = play(setup(*STANDING), [job(1, 0, 121), job(2, 1, 10)])
    assert (result.waits_s, result.figures.held_minutes) == ([2, 122], 2)


def test_a_hook_that_polls_lets_a_job_in_at_its_next_look(setup):
    assert play(setup(*STANDING, "replay.hook_poll_s=5"), [job(1, 0, 122), job(2, 1, 10)]).waits_s == [2, 127]


def test_a_hold_can_use_up_a_jobs_timeout(setup):
    jobs = [job(1, 0, 200), job(2, 1, 200)]
    figures = play(setup(*STANDING, "replay.job_timeout_minutes=5"), jobs).figures
    assert (figures.jobs, figures.hold_timeouts) == (2, 1)


def test_a_job_longer_than_the_usual_timeout_is_not_cut_short(setup):
    assert play(setup("replay.job_timeout_minutes=1"), [job(1, 0, 900)]).figures.hold_timeouts == 0


def test_a_controller_on_a_tick_acts_only_then(setup):
    """It hears of the job at 15 s, and of the registration at 30 s."""
    assert play(setup("replay.tick_s=15"), [job(1, 1, 10)]).waits_s == [36]


def test_a_sleeping_standby_is_woken_once_the_primary_has_been_full_for_a_minute(setup):
    tiered = setup(
        "replay.hosts={one={standing_per_repo=1}, two={slots=1, standing_per_repo=1}}",
        'tiers={order=["one", "two"], mode="enforce"}',
    )
    result = play(tiered, [job(1, 0, 100), job(2, 20, 10), job(3, 2000, 10)])
    # The webhook shows the primary full at 1 s. Then 60 s, a runner's start and a dispatch.
    assert result.waits_s == [2, 2, 1 + 60 + 5 + 2 - 20]
    assert result.figures.drains == 1


def test_a_faster_fleet_brings_dependents_forward(setup):
    """The parent now ends at 109 s, so its dependent has the slot to itself before job 3 comes."""
    jobs = [job(1, 0, 100, run=1, waited_s=900), job(2, 1001, 100, run=1), job(3, 1001, 100)]
    assert play(setup(), jobs).waits_s == [9, 9, 9]
    assert play(setup("replay.needs=false"), jobs).waits_s == [9, 9, 117.5]


def test_a_slower_fleet_holds_a_dependent_back_until_all_before_it_have_ended(setup):
    jobs = [job(1, 0, 100, run=1), job(2, 0, 50, run=1), job(3, 101, 10, run=1)]
    assert play(setup(), jobs).waits_s == [9, 9, 117.5]


def test_a_parent_that_runs_elsewhere_takes_its_recorded_time(setup):
    jobs = [job(1, 0, 100, run=1, labels=("hosted",)), job(3, 101, 100), job(2, 101, 100, run=1)]
    assert play(setup(), jobs).waits_s == [9, 117.5]


def test_every_job_is_replayed_or_counted(setup):
    jobs = [
        job(1, 0, 10),
        replace(job(2, 0, 10), started_at=None),
        replace(job(3, 0, 10), completed_at=None),
        job(4, 0, 10, labels=("gpu",)),
    ]
    figures = play(setup(), jobs).figures
    assert (figures.jobs, figures.left_out) == (1, {"never_started": 1, "unfinished": 1, "no_host_fits": 1})
    assert [(each.labels, each.jobs) for each in figures.unfit_labels] == [(("gpu",), 1)]
    assert play(setup("replay.ignore_labels=true"), jobs).figures.jobs == 2


def test_a_job_that_github_gives_up_on_waited_for_a_day(setup):
    result = play(setup(), [job(1, 0, 100_000), job(2, 20, 10)])
    assert (result.waits_s, result.figures.queue_timeouts) == ([9, 86_400], 1)


def test_a_repo_with_adopted_runners_gets_no_others(setup):
    known = Known((Installed("acme/app", "old", frozenset({"xcode"})),))
    jobs = [job(1, 0, 10, labels=("xcode",)), job(2, 100, 10, labels=("gpu",)), job(3, 200, 10, repo="a/b")]
    result = play(setup('host.labels=["gpu"]', known=known), jobs)
    assert (result.waits_s, result.figures.left_out["no_host_fits"]) == ([2, 9], 1)


def test_somebody_elses_runners_take_jobs_too(setup):
    known = Known(unmanaged=(Installed("acme/app", "theirs", frozenset({"gpu"})),))
    figures = play(setup(known=known), [job(1, 0, 10, labels=("gpu",))]).figures
    assert figures.host_share == {"one": 0, "(unmanaged)": 1}


def test_a_host_takes_no_job_outside_its_hours(setup):
    assert 3600 < play(setup('host.hours=["00:07-00:08"]'), [job(1, 0, 10)]).waits_s[0] <= 86_400


@pytest.mark.parametrize("repo", ["", "app", "a/b/c", "ACME/App"])
def test_any_name_will_do_for_a_repo(setup, repo):
    jobs = [job(1, 0, 10, repo=repo, workflow="a/b"), job(2, 100, 10, workflow="")]
    assert play(setup("replay.repo_per_workflow=true"), jobs).waits_s == [9, 9]


@pytest.mark.parametrize(
    "changes", [(), ("replay.webhooks=false",), STANDING, POOL, (*POOL_ALONE, "replay.webhooks=false")]
)
def test_skipping_idle_polls_changes_no_wait(setup, monkeypatch, changes):
    chosen, jobs = setup("host.slots=2", "host.warm=true", *changes), busy_hours(30, (0, 3, 40, 200, 1500))
    skipping = play(chosen, jobs)
    monkeypatch.setattr(Lull, "stir", lambda *_: None)
    polling = play(chosen, jobs)
    assert skipping.waits_s == polling.waits_s
    assert skipping.figures.instance_hours == polling.figures.instance_hours
    assert skipping.figures.api_calls == pytest.approx(polling.figures.api_calls, rel=0.1)


@pytest.mark.parametrize("changes", [(), ("replay.webhooks=false",), STANDING])
def test_skipping_listings_of_unchanged_runs_changes_no_figure(setup, monkeypatch, changes):
    calls, send = [], Api.send
    monkeypatch.setattr(Api, "send", lambda api, call, reply: (calls.append(call), send(api, call, reply)))
    jobs = [job(number, 70 * number, 4000 + 900 * number, run=1 + number // 2) for number in range(1, 7)]
    skipping, calls_made = play(setup(*changes), jobs), len(calls)
    calls.clear()
    monkeypatch.setattr(RunLull, "_is_quiet", lambda *_: False)
    assert play(setup(*changes), jobs) == skipping
    assert calls_made < len(calls)


def advice_for(chosen, jobs, target_p95_s=60):
    return advise(chosen, play(chosen, jobs), jobs, target_p95_s, lambda each: play(each, jobs))


@pytest.mark.parametrize("slots", [1, 5, 64])
def test_advice_finds_the_fewest_slots_from_either_side(setup, slots):
    advice = advice_for(setup(f"host.slots={slots}"), [job(number, 0, 300) for number in range(1, 6)])
    assert (advice.met, advice.result.figures.host_slots) == (True, {"one": 5})
    assert advice.replays <= 8


def test_advice_says_when_no_setup_can_meet_the_target(setup):
    advice = advice_for(setup(), busy_hours(10), target_p95_s=5)
    assert (advice.met, advice.result.figures.wait_p95_s) == (False, 9)


def test_advice_puts_the_cheaper_host_first(setup):
    paid_first = setup("replay.hosts.two={slots=2, cost_per_hour=4}", 'tiers.order=["two", "one"]')
    advice = advice_for(paid_first, [job(1, 0, 3000), job(2, 100, 100)])
    assert advice.setup.policy.tier_order == ("one", "two")
    assert [(each.spec.slots, each.cost_per_hour) for each in advice.setup.machines] == [(1, 0), (1, 2)]


def test_advice_keeps_the_only_host_of_some_jobs(setup):
    two_kinds = setup('replay.hosts.two={slots=4, labels=["gpu"]}')
    jobs = [job(1, 0, 10, labels=("gpu",)), *(job(number, 100 * number, 10) for number in range(2, 40))]
    assert advice_for(two_kinds, jobs).result.figures.host_slots == {"one": 0, "two": 1}


def test_advice_takes_no_slots_from_a_host_that_would_overrun_them(setup):
    unbound = setup("host.slots=3", "replay.hosts.one.standing_per_repo=3")
    assert advice_for(unbound, [job(n, 0, 300) for n in (1, 2, 3)]).result.figures.host_slots == {"one": 3}


def test_an_instance_is_paid_for_from_its_launch_until_it_has_idled_out(setup):
    """It boots for 100 s, starts a runner in 8, runs the job for 200.5 and idles for 300."""
    pooled = setup(*POOL_ALONE, "pools.ec2.idle_s=300", "replay.pools.ec2.boot_s=100")
    result = play(pooled, [job(1, 0, 200, labels=("ec2",))])
    figures = result.figures
    assert (result.waits_s, figures.host_share, figures.host_slots) == ([109], {"ec2": 1}, {"ec2": 4})
    assert (figures.launches, figures.peak_instances, figures.cost) == (1, 1, 0.6085)


def test_a_pool_takes_only_what_the_own_host_cannot(setup):
    figures = play(setup(*POOL), [job(1, 0, 3000), job(2, 10, 1000), job(3, 9000, 1000)]).figures
    assert (figures.host_share, figures.launches) == ({"one": 0.8, "ec2": 0.2}, 1)


def test_a_pools_minimum_is_up_for_the_first_job_and_paid_until_the_last_has_ended(setup):
    result = play(setup(*POOL_ALONE, "pools.ec2.min=1"), [job(1, 0, 100), job(2, 890, 100)])
    assert (result.waits_s, result.figures.cost) == ([9, 9], 1)


def test_a_boot_is_the_scenarios_then_the_historys_then_the_usual(setup):
    known = Known(boot_s={"ec2": 50})
    given = setup(*POOL, "replay.pools.ec2.boot_s=20", known=known)
    assert [each.boot_s["ec2"] for each in (given, setup(*POOL, known=known), setup(*POOL))] == [20, 50, 240]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ("replay.pools.ecs.boot_s=1", "replay.pools.ecs"),
        ("replay.pools.ec2.boot_s=900", "pools.ec2.boot_deadline_s"),
    ],
)
def test_a_pool_that_cannot_be_modelled_is_refused(setup, change, key):
    with pytest.raises(ConfigError) as caught:
        setup(*POOL, change)
    assert [each for each, _ in caught.value.errors] == [key]


@pytest.mark.parametrize(
    ("changes", "target_p95_s", "offered"),
    [
        (
            POOL_ALONE,
            300,
            {"pools.ec2.max", "pools.ec2.growth", "pools.ec2.slots", "replay.pools.ec2.boot_s"},
        ),
        (POOL_ALONE, 60, {"pools.ec2.idle_s", "pools.ec2.min", "replay.hosts.new-machine.slots"}),
        ((), 60, {"pools.ec2.max"}),
    ],
)
def test_each_option_of_the_advice_is_changes_that_give_its_figures(setup, changes, target_p95_s, offered):
    chosen, jobs = setup(*changes), [job(number, number // 8 * 3000, 400) for number in range(1, 16)]
    advice = advice_for(chosen, jobs, target_p95_s)
    document = advice_document(advice, chosen, "one", target_p95_s)
    best = document | {"wait_p95_s": advice.result.figures.wait_p95_s, "cost": advice.result.figures.cost}
    assert advice.met
    assert offered <= {change["key"] for each in (best, *best["options"]) for change in each["changes"]}
    for option in (best, *best["options"]):
        proposed = setup(*changes, *(f"{each['key']}={json.dumps(each['to'])}" for each in option["changes"]))
        figures = play(proposed, jobs).figures
        assert (figures.wait_p95_s, figures.cost) == (option["wait_p95_s"], option["cost"])


def test_names_in_a_plot_stay_text(setup):
    result = play(setup(), busy_hours(5))
    named = replace(result, figures=replace(result.figures, host_share={"<a>&\x1b": 1}))
    svg = ElementTree.fromstring(plot_svg("<script>x</script>", {"current": result, "proposed": named}))
    assert {"<script>x</script>", "<a>&?"} <= set(svg.itertext())
    tags = [each.tag.partition("}")[2] for each in svg.iter()]
    assert (tags.count("polyline"), set(tags)) == (2, {"svg", "title", "rect", "text", "line", "polyline"})
