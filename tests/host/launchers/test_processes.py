from runyard.config.settings import ContainerSettings, Images
from runyard.core.hosts import Phase
from runyard.core.reasons import Reason
from tests.host.launchers import contract
from tests.host.rig import processes_in


class ThisMachine(contract.Site):
    def remains(self):
        return [*processes_in(self.rig.folder), *self.rig.folder.rglob(".credentials*")]


def test_processes_keep_the_contract(rig, standin_dir):
    contract.check_contract(ThisMachine(rig, standin_dir))


def test_a_job_is_taken_back_by_an_agent_that_has_changed_to_containers(rig, standin_dir):
    rig.start(standin_dir)
    job = rig.hold_job("r1")
    rig.stop()
    first = rig.start(standin_dir, containers=ContainerSettings(Images("ci"), rig.folder / "no.sock"))
    assert (first.runners[0].phase, first.not_ready.reason) == (Phase.WORKING, Reason.ENGINE_UNREACHABLE)
    rig.let_go("r1")
    assert rig.github.finished(job).conclusion == "success"
    assert rig.reaches("r1", Phase.EXITED).result == "succeeded"
