"""What only a real kubelet would say."""

import pytest

from runyard.core.hosts import Phase, RunnerReport
from runyard.host.containers.platform import RUNNER_NOTE, note_of
from runyard.host.pods.status import container_of, unpulled_images

RUNNER = RunnerReport("r1", "acme/app", 1, frozenset(), Phase.STARTING)


def unpulled_pod(message="not found", **metadata):
    own = {"name": "r1", "uid": "1", "resourceVersion": "1", "annotations": {RUNNER_NOTE: note_of(RUNNER)}}
    waiting = {"name": "runner", "state": {"waiting": {"reason": "ErrImagePull", "message": message}}}
    return {
        "metadata": own | metadata,
        "spec": {"containers": [{"name": "runner", "image": "ci:1"}]},
        "status": {"phase": "Pending", "containerStatuses": [waiting]},
    }


@pytest.mark.parametrize(("message", "is_bad"), [("not found", True), ("pull QPS exceeded", False)])
def test_a_pull_that_the_kubelet_only_paces_is_no_failure(message, is_bad):
    pod = unpulled_pod(message)
    assert (bool(container_of(pod, 20).problem), "ci:1" in unpulled_images(pod)) == (is_bad, is_bad)


def test_a_pod_that_cannot_finish_being_deleted_does_not_keep_its_image_out_of_use():
    assert not unpulled_images(unpulled_pod(deletionTimestamp="2026-01-31T12:00:00Z"))


def test_a_copy_of_a_runners_pod_is_not_taken_for_it():
    assert container_of(unpulled_pod(name="r1-debug"), 20) is None
