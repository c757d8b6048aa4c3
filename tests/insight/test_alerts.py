"""Alerts on a modelled fleet. They pass through JSON at each look, as they do through a restart."""

import subprocess
import sys
from dataclasses import replace

from runyard.config.settings import AlertKind, AlertSettings
from runyard.core.commands import WakePool
from runyard.core.history import Decision
from runyard.core.hosts import Cache
from runyard.core.reasons import Reason
from runyard.core.standing import Activity
from runyard.insight.alerts.life import Alert, Stage, advance
from runyard.insight.alerts.rules import findings
from runyard.insight.alerts.text import LISTED, message
from runyard.insight.state import QuotaView
from runyard.replay.cloud import Boot, Weather
from tests.insight.fleets import set_up, state_of
from tests.support.fleet import Installed, Scene, host, pool

DAY_S = 86_400


class Lookout:
    def __init__(self, scene, **limits):
        self.scene, self.limits = scene, AlertSettings(**limits)
        self.book, self.retirements, self.details = {}, {}, {}

    def watch(self, for_s, seen=lambda state: state):
        """What opened (+) and closed (-) in that time."""
        news = []
        for _ in range(for_s // 30):
            self.scene.run_for(30)
            state = seen(state_of(self.scene))
            found = findings(state, self.scene.history, self.retirements, self.limits)
            for alert in advance(map(Alert.from_json, self.book.values()), found, self.limits, state.now):
                if alert.is_news:
                    news.append(
                        f"{'+' if alert.stage is Stage.OPEN else '-'}{alert.kind} {alert.about}".strip()
                    )
                    self.details[alert.kind] = alert.detail
                self.book[alert.id] = (sent := replace(alert, is_news=False)).to_json()
                if not sent.is_current:
                    del self.book[alert.id]
        return news


def test_a_host_that_comes_and_goes_is_one_alert_across_restarts():
    scene = Scene(host(), host("two"))
    lookout = Lookout(scene)
    set_up(scene, False)
    assert lookout.watch(120) == []
    set_up(scene, True)
    assert (lookout.watch(60), lookout.book) == ([], {})
    set_up(scene, False)
    assert lookout.watch(420) == ["+host-down one"]
    scene.restart()
    for up in (True, False) * 2:
        set_up(scene, up)
        assert lookout.watch(120) == []
    set_up(scene, True)
    assert lookout.watch(420) == ["-host-down one"]


def test_a_laptop_that_sleeps_in_its_off_hours_raises_nothing_until_it_has_been_back():
    scene = Scene()
    lookout = Lookout(scene)
    scene.host.set_off_hours(True)
    scene.vitals("one", usable_disk_gb=12)
    assert lookout.watch(120) == []
    set_up(scene, False)
    assert lookout.watch(600) == []
    scene.host.set_off_hours(False)
    set_up(scene, True)
    assert lookout.watch(150) == ["+disk-low one"]
    set_up(scene, False)
    assert lookout.watch(600) == ["+host-down one"]


def test_a_low_disk_stays_open_while_it_hovers_or_cannot_be_read_and_thresholds_are_live():
    def with_cache(state):
        return replace(state, hosts=[replace(state.hosts[0], caches=[Cache("ms-playwright", 31)])])

    scene = Scene()
    lookout = Lookout(scene)
    for usable_gb, news in (
        (None, []),
        (14, ["+disk-low one"]),
        (15.5, []),
        (None, []),
        (20, ["-disk-low one"]),
    ):
        scene.vitals("one", usable_disk_gb=usable_gb)
        assert lookout.watch(420) == news
    lookout.limits = AlertSettings(disk_low_gb=25)
    assert lookout.watch(120, with_cache) == ["+disk-low one"]
    assert "ms-playwright 31.0 GB" in lookout.details[AlertKind.DISK_LOW]
    lookout.limits = AlertSettings(disk_low_gb=25, off=frozenset({AlertKind.DISK_LOW}))
    assert (lookout.watch(120), lookout.book) == ([], {})


def test_the_queue_is_stuck_only_on_a_job_that_is_the_fleets():
    scene = Scene()
    lookout = Lookout(scene, queue_stuck_s=120)
    scene.push(labels=("ubuntu-latest",))
    assert lookout.watch(300) == []
    job = scene.push(labels=("self-hosted", "absent"))
    assert lookout.watch(300) == ["+queue-stuck"]
    scene.end(job)
    assert lookout.watch(420) == ["-queue-stuck"]


def test_a_dead_service_stays_open_while_it_restarts_or_its_host_is_unheard():
    def doing(activity, up=True):
        def seen(state):
            standing = [replace(each, activity=activity) for each in state.hosts[0].standing if up]
            return replace(state, hosts=[replace(state.hosts[0], standing=standing, up=up)])

        return seen

    lookout = Lookout(Scene(standing=[Installed("r")]), host_down_s=DAY_S)
    assert lookout.watch(360, doing(Activity.DEAD)) == ["+dead-service acme/app:r on one"]
    assert (
        lookout.watch(360, doing(Activity.STARTING)) + lookout.watch(360, doing(Activity.IDLE, False)) == []
    )
    assert lookout.watch(360) == ["-dead-service acme/app:r on one"]


def test_a_quota_that_runs_out_each_hour_and_a_run_at_its_cap_are_one_alert_each():
    def spent(state):
        return replace(state, quotas=[QuotaView("", 5000, 20, state.now + 600)])

    scene = Scene()
    lookout = Lookout(scene)
    news = []
    for _ in range(2):
        scene.history.append(Decision(scene.now, "no-rerun", Reason.RERUN_CAP, scope="acme/app", job_id=1))
        scene.history.append(Decision(scene.now, "no-rerun", Reason.SUPERSEDED, scope="acme/lib"))
        news += lookout.watch(600, spent) + lookout.watch(3000)
    assert news == ["+api-budget", "+rerun-cap acme/app"]
    assert sorted(lookout.watch(1200)) == ["-api-budget", "-rerun-cap acme/app"]


def test_a_version_is_reported_before_it_is_retired_and_until_no_host_has_it():
    def on(version):
        return lambda state: replace(state, hosts=[replace(state.hosts[0], runner_version=version)])

    lookout = Lookout(Scene())
    lookout.retirements = {"2.1": lookout.scene.now + 7 * DAY_S + 200}
    assert lookout.watch(120, on("2.1")) == []
    assert lookout.watch(120, on("2.1")) == ["+runner-retiring 2.1"]
    lookout.retirements = {}
    assert lookout.watch(420, on("2.1")) == []
    assert lookout.watch(420, on("2.2")) == ["-runner-retiring 2.1"]


def test_a_pool_nears_and_reaches_its_budget_and_its_instances_come_and_go_quietly():
    scene = Scene(pools=[pool(hourly_usd=3.6, monthly_budget_usd=1)])
    lookout = Lookout(scene, host_down_s=0)
    scene.push(duration_s=1000)
    assert lookout.watch(3000) == ["+pool-budget-nearing ec2", "+pool-budget-reached ec2"]
    assert scene.instances() == []
    scene.change(pools=(pool(monthly_budget_usd=100),))
    assert lookout.watch(420) == ["-pool-budget-nearing ec2", "-pool-budget-reached ec2"]


def test_a_pool_is_paused_once_however_many_trials_fail():
    scene = Scene(pools=[pool()], weather=Weather(next_boot=lambda: Boot.FAILS))
    lookout = Lookout(scene, host_down_s=0, queue_stuck_s=DAY_S)
    scene.push()
    assert lookout.watch(2700) == ["+pool-paused ec2"]
    assert len(scene.cloud.instances) > 3
    scene.weather.next_boot = lambda: Boot.WORKS
    assert scene.command(WakePool("ec2", 1)).ok
    assert lookout.watch(1200) == ["-pool-paused ec2"]


def test_outside_text_cannot_mention_link_or_format_and_a_storm_is_one_short_message():
    hostile = "@channel <!here> <b>&amp; [a](https://x.test) *b* _i_ `c` :tada: /quit\n\x1b\u202e my_repo a/b"
    alert = Alert(AlertKind.QUEUE_STUCK, hostile, "", 0, Stage.OPEN, hostile, "Look")
    sent = message([alert])
    for text in (sent.title, sent.body):
        assert [sign for sign in (*"@<>&[]*`\n\x1b\u202e", "://", "_i", ":tada", " /") if sign in text] == []
        assert "my_repo a/b" in text
    assert len(message([alert] * 200).body.splitlines()) == LISTED + 1


def test_alerting_imports_neither_sql_nor_apprise():
    code = "import sys, runyard.app.alerts.raising; print({'sqlalchemy', 'apprise'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
