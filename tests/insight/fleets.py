"""Histories and states to report on."""

from dataclasses import replace

from runyard.config.load import load_settings
from runyard.core.history import JobRecord
from runyard.core.jobs import Job, JobStatus
from runyard.insight.state import fleet_state
from runyard.store.history import History

LABELS = frozenset({"self-hosted"})


def finished(number, queued_at, wait_s=10, run_s=60, host="one", failure=None, **more):
    times = (queued_at, queued_at + wait_s, queued_at + wait_s + run_s)
    job = Job(
        number, "acme/app", number, 1, "test", "CI", LABELS, JobStatus.COMPLETED, *times, "success", "r1"
    )
    return JobRecord(replace(job, **more), host, failure)


def state_of(scene):
    return fleet_state(scene.fleet, scene.now, None)


def set_up(scene, up):
    """The first host's agent."""
    (scene.host.start_agent if up else scene.host.stop_agent)()
    scene.connect()


class Access:
    """A `FleetAccess` on a scene and a real store."""

    def __init__(self, database, scene, config=""):
        self.database, self.history, self.scene = database, History(database), scene
        self.config_file = database.file.with_name("config.toml")
        self.configure(config)

    def configure(self, config):
        self.config_file.write_text(config)
        self.settings = load_settings(self.config_file)

    async def look(self, listed=500):
        return state_of(self.scene)

    async def catch_up(self):
        self.history.append(self.scene.history)
        self.scene.history.clear()
