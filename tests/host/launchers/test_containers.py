import json
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from runyard.config.settings import ContainerSettings, Image, Images
from runyard.core.hosts import Phase
from runyard.core.reasons import Reason
from runyard.host.containers.engine import Engine
from runyard.host.containers.platform import Trouble
from runyard.sandbox import standin
from tests.host.launchers import contract
from tests.host.launchers.podman import IMAGE, Podman
from tests.host.rig import SPEC
from tests.support.waiting import until
from tests.support.yard import Yard


class EngineSite(contract.Site):
    def __init__(self, rig, podman):
        self.podman = podman
        self.containers = ContainerSettings(Images(IMAGE), podman.socket, pids=500, network="host")
        runner_dir = standin.install(rig.folder / "standin", python="/usr/bin/python3")
        super().__init__(rig, runner_dir, containers=self.containers)

    def remains(self):
        return self.podman.api.containers(all=True)


@pytest.fixture
def podman(program, open_folder):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        Podman(program("podman"), Path(folder), open_folder) as podman,
    ):
        yield podman


@pytest.fixture
def site(rig, podman):
    yield EngineSite(rig, podman)
    rig.stop()


@contextmanager
def outage_that_sends_nobody_to_another_engine(site, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{site.podman.socket}")
    engine = Engine(replace(site.containers, socket=None), "nobody")
    assert engine.containers() == []
    monkeypatch.setenv("DOCKER_HOST", f"unix://{site.rig.folder}/another.sock")
    with site.podman.stopped():
        with pytest.raises(Trouble):
            engine.containers()
        yield
    assert engine.containers() == []


def test_containers_keep_the_contract(site, monkeypatch):
    contract.check_contract(site)
    contract.lost_records_are_rebuilt_and_orphans_swept(site)
    outage = outage_that_sends_nobody_to_another_engine(site, monkeypatch)
    contract.an_outage_is_unknown_and_ends_no_job(site, outage, Reason.ENGINE_UNREACHABLE)


def test_labels_choose_the_image_and_a_missing_one_costs_only_its_own_jobs(site):
    rig, api = site.rig, site.podman.api
    missing = site.github.url.removeprefix("http://") + "/node"  # it answers, but is no registry
    misspelt = Image(f"{missing}/Capitals", frozenset({"never"}))
    images = Images(IMAGE, (Image(missing, frozenset({"node"})), misspelt))
    spec = replace(SPEC, labels=SPEC.labels | {"node"})
    site.start_agent(spec=spec, containers=replace(site.containers, images=images))
    until(lambda: rig.reports[-1].stale, "the image to be missed")
    until(lambda: rig.reports[-1].stale.reason is Reason.IMAGE_UNAVAILABLE, "the pull to fail")
    assert (rig.reports[-1].not_ready, rig.reports[-1].spec.labels) == (None, SPEC.labels)

    site.podman.add_image(missing, "ENV WHICH=node")
    until(lambda: rig.reports[-1].spec == spec, "the image's label to be offered")
    job = rig.queue_held_job(
        "node", 'test "$WHICH" = node -a ! -e /var/run/docker.sock -a ! -e /runyard/start'
    )
    order = rig.orders["node"] = replace(rig.register("node"), labels=spec.labels)
    rig.send()
    rig.has_begun("node")
    described = json.dumps(api.inspect_container("node"))
    assert order.jit_config[:60] not in described
    assert "GREETING" not in described

    api.kill("node", "SIGTERM")
    assert site.github.finished(job).conclusion == "failure"
    assert rig.reaches("node", Phase.EXITED).result == ""  # which the controller takes for a lost runner
    site.await_nothing_left()


def test_githubs_runner_finishes_a_job_in_a_rootless_container(rig, podman, real_runner_dir):
    containers = {"image": IMAGE, "socket": podman.socket, "network": "host"}
    host = {"runner_dir": real_runner_dir, "containers": containers}
    script = 'test -e /run/.containerenv -a -z "$ACTIONS_RUNNER_INPUT_JITCONFIG" -a ! -w /runyard/runner/bin'
    with Yard(rig.folder / "yard", rig.github, host=host) as yard:
        job = rig.github.queue_job("acme/app", script)
        yard.start()
        assert rig.github.finished(job).conclusion == "success", rig.github.job_log(job.id)
        until(lambda: not podman.api.containers(all=True) and not yard.runners(), "the container to go")
        (log,) = (yard.state_dir / "host/logs").iterdir()
        assert "MessageReceived_RunnerJobRequest" in log.read_text()
        assert "runyard: worker" in log.read_text()
