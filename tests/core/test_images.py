"""A host whose labels choose images."""

from dataclasses import replace

from runyard.core.facts import HostReported
from runyard.core.reasons import Problem, Reason
from tests.support.fleet import APP, Scene, host


def scene_with_images():
    return Scene(host(slots=2, labels=["node", "py"], image_labels=(frozenset({"node"}), frozenset({"py"}))))


def test_the_runner_of_an_image_is_ordered_with_its_jobs_labels_alone():
    scene, orders = scene_with_images(), []
    scene.controller.observers.append(lambda fleet, *_: orders.extend(fleet.hosts["one"].orders.values()))
    scene.finish(scene.push(APP, ("node",)))
    assert {order.labels for order in orders if order.jit_config} == {frozenset({"node"})}


def test_a_job_that_chooses_two_images_gets_no_runner_and_holds_nobody_up():
    scene = scene_with_images()
    torn = scene.push(APP, ("node", "py"))
    scene.finish(scene.push(APP, ("self-hosted",)))
    assert (torn.started_at, scene.why(torn).reason) == (None, Reason.LABEL_MISMATCH)


def test_a_job_for_an_image_that_is_still_being_pulled_is_not_told_to_change_its_labels():
    scene = Scene(host(image_labels=(frozenset({"node"}),)))
    jobs = [scene.push(APP, (label,)) for label in ("node", "rust")]
    scene.run_for(2)
    pulling = replace(scene.fleet.hosts["one"].report, stale=Problem(Reason.IMAGE_PULLING))
    scene.controller.tell([HostReported(pulling)])
    assert [scene.why(job).reason for job in jobs] == [Reason.IMAGE_PULLING, Reason.LABEL_MISMATCH]
