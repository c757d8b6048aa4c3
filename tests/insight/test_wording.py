from runyard.core.reasons import Reason
from runyard.insight.wording import WORDING
from tests.insight.fleets import state_of
from tests.support.fleet import APP, Scene, host


def test_every_reason_has_wording():
    assert set(Reason) - WORDING.keys() == set()


def test_no_two_reasons_read_alike():
    assert len({wording.says for wording in WORDING.values()}) == len(WORDING)


def test_wording_leaves_the_full_stop_to_whoever_shows_it():
    texts = [text for wording in WORDING.values() for text in (wording.says, wording.fix)]
    assert [text for text in texts if text.endswith(".")] == []


def test_a_job_that_chooses_two_images_is_told_so():
    scene = Scene(host(labels=["node", "py"], image_labels=(frozenset({"node"}), frozenset({"py"}))))
    torn = scene.push(APP, ("node", "py"))
    scene.finish(scene.push(APP, ("node",)))
    assert state_of(scene).waiting[0].why.evidence == scene.why(torn).detail != ""
