import json
from contextlib import closing
from dataclasses import asdict

from runyard.app.whatif.fleet import known_fleet
from runyard.config.scenario import load_scenario
from runyard.core.history import InstanceRecord
from runyard.insight.state import fleet_state
from runyard.replay.cloud import Weather
from runyard.replay.whatif.setup import setup_of
from runyard.store.database import Database
from runyard.store.history import History
from tests.support.fleet import APP, HOLDING, Installed, Scene, host, pool


def test_other_hosts_and_standing_runners_are_as_the_controller_reports_them(tmp_path):
    scene = Scene(host("one", slots=3, labels=["gpu"]), standing=[Installed("old")], hook=HOLDING)
    scene.run_for(30)
    state = json.loads(json.dumps(asdict(fleet_state(scene.fleet, scene.fleet.now, None))))
    file = tmp_path / "config.toml"
    file.write_text('state_dir = "state"\n[host]\nname = "own"\nslots = 1')

    def machines(*changes):
        scenario = load_scenario(file, changes)
        return setup_of(scenario, known_fleet(scenario.settings, state)).machines

    far, near = machines("replay.hosts.one.warm=false")
    assert (far.spec.slots, far.spec.labels) == (3, scene.host.spec.labels)
    assert (far.admission_mode, near.admission_mode) == ("enforce", "off")
    assert [(each.scope, each.name) for each in far.standing] == [(APP, "old")]
    assert machines("replay.hosts.one.standing_per_repo=0")[0].standing == ()
    assert machines("replay.live=false") == (near,)


def test_a_pools_boot_is_as_the_controller_or_the_store_shows_and_its_instances_are_no_hosts(tmp_path):
    scene = Scene(pools=[pool()], weather=Weather({"ec2": 70}))
    scene.running()
    state = json.loads(json.dumps(asdict(fleet_state(scene.fleet, scene.fleet.now, None))))
    (file := tmp_path / "config.toml").write_text('state_dir = "state"\n[pools.ec2]')
    settings = load_scenario(file).settings
    assert known_fleet(settings, None).boot_s == {}
    settings.state_dir.mkdir()
    with closing(Database.open(settings.state_dir)) as database:
        History(database).append([each for each in scene.history if isinstance(each, InstanceRecord)])

    running, stopped = known_fleet(settings, state), known_fleet(settings, None)
    assert (running.boot_s, running.others) == (stopped.boot_s, ()) == ({"ec2": 70}, ())
