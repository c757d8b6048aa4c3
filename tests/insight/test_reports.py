import time
from dataclasses import replace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from runyard.config.settings import Costs
from runyard.core.history import AdmissionRecord, Decision, InstanceRecord, RunnerEvent
from runyard.core.hosts import Pressure, Vitals
from runyard.core.reasons import Reason
from runyard.core.standing import Admission, Verdict
from runyard.insight.analytics.bill import bill
from runyard.insight.analytics.changes import CHANGES_PER_PAGE, changes
from runyard.insight.analytics.decisions import Only, Topic, decision_log, observed
from runyard.insight.analytics.periods import period_of
from runyard.insight.analytics.series import host_series, queue_series, samples_of
from runyard.store.blocks import CHARTED, DAY_S, HOUR_S
from runyard.store.history import History
from runyard.store.samples import Sample, add_samples
from runyard.web.analytics import analytics_router
from tests.insight.fleets import Access, finished, state_of
from tests.support.fleet import Scene, host, pool, tiered

NOW = 20_000 * DAY_S
LAST_HOUR = period_of(HOUR_S, NOW)


@pytest.fixture
def history(database):
    return History(database, clock=lambda: NOW)


def test_one_bill_has_own_hosts_and_pools_with_their_waste_beside_githubs_price(database, history):
    mac = replace(host("mac", slots=2), labels=frozenset({"self-hosted", "macos"}))
    state = state_of(Scene(mac, host("free"), pools=[pool("big")]))
    history.append(
        [
            finished(1, NOW - 4000, 0, 1300, "mac"),  # 900 s of it are within the hour
            finished(2, NOW - 3000, 0, 901, "mac"),
            InstanceRecord(
                "i-1", "big", "c", True, 3.6, 2, NOW - 2000, NOW - 1900, NOW - 900, Reason.RECLAIMED
            ),
            finished(3, NOW - 2000, 100, 300, "i-1"),
            finished(4, NOW - 1100, 0, 200, "i-1", Reason.RUNNER_LOST),
            InstanceRecord(
                "i-2", "big", "c", True, 3.6, 2, NOW - 500, None, NOW - 400, Reason.NEVER_REPORTED
            ),
            InstanceRecord("i-3", "big", "c", True, 3.6, 2, NOW - 500),  # and its end was never stored
        ]
    )
    found = bill(database, LAST_HOUR, replace(state, started_at=NOW - 5), Costs({"mac": 2.0}, 0.01, 0.1))
    lines = {line.name: line for line in found.lines}
    assert (lines["mac"].usd, lines["mac"].utilisation) == (2, pytest.approx(1801 / 7200))
    assert lines["mac"].hosted_usd == pytest.approx(16 * 0.1)
    big = lines["big"]
    assert (big.usd, big.boot_usd, big.idle_usd, big.lost_usd) == pytest.approx((1.2, 0.2, 0.75, 0.1))
    assert (big.reclaims, big.lost_jobs, big.hosted_minutes, big.utilisation) == (1, 1, 9, 0.25)
    assert (found.usd, found.hosted_usd) == pytest.approx((3.2, 1.69))
    assert (found.unpriced, lines["free"].usd, lines["free"].utilisation) == (["free"], None, 0)


def test_a_living_instance_and_its_running_job_are_on_the_bill(database):
    scene = Scene(pools=[pool(hourly_usd=3.6)])
    scene.running()
    scene.run_for(600)
    History(database, clock=lambda: scene.now).append(scene.history)
    state = state_of(scene)
    [line] = bill(database, period_of(HOUR_S, scene.now), state, Costs()).lines
    assert line.usd == pytest.approx(state.pools[0].spent_usd)
    assert line.busy_minutes == pytest.approx(10, abs=0.1)
    assert [(sample.place, sample.used) for sample in samples_of(state)] == [("pool/ec2", 1)]


def test_each_settings_change_parts_the_jobs_at_its_moment(database, history):
    ats = [NOW - 10 * DAY_S + 5000.5 * number for number in range(CHANGES_PER_PAGE + 2)]
    hold = Admission("a", ats[-1] + 40, Verdict.ADMITTED, "r1", "acme/app", 99, "test", 30)
    history.append(
        [
            *(
                Decision(at + late, "settings", Reason.OPERATOR, detail=key)
                for at in ats
                for late, key in ((0, "a"), (0.01, "b"))
            ),
            *(finished(number, at - 1, host="one") for number, at in enumerate(ats)),
            *(finished(number + 50, at + 2000, run_s=180, host="two") for number, at in enumerate(ats)),
            finished(99, ats[-1] + 1),
            AdmissionRecord("one", hold),
        ]
    )
    first = changes(database, period_of(30 * DAY_S, NOW))
    second = changes(database, period_of(30 * DAY_S, NOW), first.older)
    found = first.changes + second.changes
    assert ([(each.at, each.detail) for each in found], second.older) == (
        [(at, "a; b") for at in ats[::-1]],
        None,
    )
    assert [each.after.figures.jobs for each in found] == [2] * len(ats)
    assert (found[0].before.figures.held_minutes, found[0].after.figures.held_minutes) == (0, 0.5)
    assert [(each.name, each.share) for each in found[0].before.hosts] == [("two", 0.75), ("one", 0.25)]
    assert [(each.name, each.share) for each in found[-1].before.hosts] == [("one", 1)]


def test_the_queues_depth_counts_jobs_that_ran_were_cancelled_or_still_wait(database, history):
    scene = Scene()
    scene.why(scene.push(labels=("self-hosted", "absent")))
    state = state_of(scene)
    state = replace(state, waiting=[replace(state.waiting[0], queued_at=NOW - 90)])
    history.append([finished(1, NOW - 180, 90), finished(2, NOW - 180, 0, 30, started_at=None)])
    series = queue_series(database, LAST_HOUR, state)
    assert series.at[-4] == NOW - 180
    assert series.depth[-5:-1] == [0, 1.5, 1, 1]
    assert series.wait_p95_s[-5:-1] == [None, pytest.approx(90, rel=0.04), None, None]


def test_vitals_are_the_worst_of_each_step_and_old_samples_go(database, history):
    def sample(at, used, *vitals):
        add_samples(database, at, [Sample("one", 4, used, [Vitals(*vitals)]), Sample("pool/one", 2, 1, [])])

    sample(NOW - 110, 1, Pressure.WARNING, 50, 50, 0.5)
    sample(NOW - 100, 2, Pressure.NORMAL, 40, 40, None)
    one, fleet = host_series(database, LAST_HOUR, host="one"), host_series(database, LAST_HOUR)
    assert (one.used[-3:], fleet.used[-3], fleet.slots[-3]) == ([1.5, None, None], 2.5, 6)
    assert (one.pressure[-3], one.usable_disk_gb[-3], one.load_per_core[-3]) == (Pressure.WARNING, 40, 0.5)
    assert host_series(database, LAST_HOUR, pool="one").pressure[-3] is Pressure.UNKNOWN
    for later_s, left in ((0, len(CHARTED)), (9 * DAY_S, 1), (99 * DAY_S, 0)):
        history.prune(NOW + later_s, keep_days=90)
        with database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM samples").scalar() == 2 * left


def test_the_log_pages_through_every_decision_once_and_counts_what_was_only_observed(database, history):
    def admission(number, verdict, held_s):
        made = (verdict, f"r{number}", "acme/app", 1, "test", held_s, Reason.LANE_FULL)
        return AdmissionRecord("one", Admission(str(number), NOW - 9, *made))

    history.append(
        [
            *(admission(*each) for each in [(0, Verdict.ADMITTED, 7), (1, Verdict.WOULD_HOLD, 0)] * 2),
            RunnerEvent(NOW - 9, "tiers", Reason.OVERFLOW, "r2", detail="would drain"),
            RunnerEvent(NOW - 9, "tiers", Reason.OVERFLOW, "r3", detail="drain"),
            Decision(NOW - 9, "autoscale-would-add", Reason.REPO_CAPACITY, "r4"),
            Decision(NOW - 8, "autoscale-add", Reason.REPO_CAPACITY, "r5"),
            Decision(NOW - 7, "register", Reason.JOB_QUEUED, "routine"),
            Decision(NOW - DAY_S, "autoscale-would-add", Reason.REPO_CAPACITY, "old"),
        ]
    )

    def listed(topics=(), only=None):
        found, before = [], None
        while not found or before:
            page = decision_log(database, LAST_HOUR, topics, only, before, 1)
            found, before = found + page.decisions, page.older
        return found

    assert [each.runner for each in listed()] == ["r5", "r1", "r0", "r4", "r3", "r2"]
    assert listed(only=Only.OBSERVED) == [each for each in listed() if each.observed]
    assert [(each.runner, each.held_s) for each in listed(only=Only.HELD)] == [("r0", 7)]
    assert [each.what for each in listed([Topic.TIERS])] == ["drain", "would drain"]
    counted = {(each.topic, each.what, each.times) for each in observed(database, LAST_HOUR).would_have}
    assert counted == {
        ("admission", "would-hold", 1),
        ("autoscale", "would-add", 1),
        ("tiers", "would-drain", 1),
    }


def test_every_report_is_served_for_a_fleet_with_no_samples_and_a_bad_period_is_refused(database):
    app, access = FastAPI(), Access(database, tiered())
    access.history.append([finished(1, time.time() - 99)])
    app.include_router(analytics_router(access))
    with TestClient(app) as client:
        for path in app.openapi()["paths"]:
            codes = [
                client.get(path, params={"period_s": s}).status_code for s in (60, 3600, 90 * DAY_S, 1e9)
            ]
            assert codes == [422, 200, 200, 422]
        assert client.get("/analytics/times").json()["total"]["jobs"] == 1
        assert client.get("/analytics/decisions?before=nonsense").status_code == 422
