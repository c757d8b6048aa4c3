"""What a pod's status says of its runner."""

from runyard.core.reasons import Problem, Reason
from runyard.host.containers.platform import RUNNER_NOTE, Container, State, runner_in
from runyard.host.pods.manifest import CONTAINER, Document, object_name

_BAD_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_BAD_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_BAD_CONTAINER_PATIENCE_S = 20.0


def container_of(pod: Document, unschedulable_s: float) -> Container | None:
    metadata, status = pod["metadata"], pod.get("status", {})
    runner = runner_in(metadata.get("annotations", {}).get(RUNNER_NOTE, ""))
    if not runner or metadata["name"] != object_name(runner.name):  # somebody's copy is not ours
        return None
    # A sidecar keeps the pod running after the runner has ended.
    own: Document = next(
        (each["state"] for each in status.get("containerStatuses", ()) if each["name"] == CONTAINER), {}
    )
    problem, patience_s, ending = _eviction(pod), 0.0, ""
    if "terminated" in own or status.get("phase") in ("Succeeded", "Failed"):
        state, ended = State.ENDED, own.get("terminated") or status
        ending = _said(ended, f"exit code {ended['exitCode']}" if "exitCode" in ended else "the pod failed")
    elif "waiting" in own or (not own and status.get("phase", "Pending") == "Pending"):
        state = State.WAITING
        if not problem:
            problem, patience_s = _hindrance(status, unschedulable_s)
    else:
        state = State.RUNNING
    return Container(metadata["uid"], runner, state, problem, patience_s, ending, metadata["resourceVersion"])


def unpulled_images(pod: Document) -> dict[str, Problem]:
    if "deletionTimestamp" in pod["metadata"]:  # on a dead node, it would say the same for ever
        return {}
    waits = _waits(pod.get("status", {}))
    return {
        container["image"]: Problem(Reason.IMAGE_UNAVAILABLE, _said(wait, container["image"]))
        for container in pod["spec"]["containers"]
        if _has_bad_image(wait := waits.get(container["name"], {}))
    }


def _has_bad_image(wait: Document) -> bool:
    """In a burst, a kubelet fails pulls just to pace them, and soon tries again."""
    return wait.get("reason") in _BAD_IMAGE and "pull QPS exceeded" not in wait.get("message", "")


def _eviction(pod: Document) -> Problem | None:
    status = pod.get("status", {})
    if (condition := _condition(status, "DisruptionTarget")).get("status") == "True":
        return Problem(Reason.POD_EVICTED, _said(condition))
    if status.get("reason") in ("Evicted", "Preempting", "Terminated", "NodeShutdown", "NodeLost"):
        return Problem(Reason.POD_EVICTED, _said(status))
    if status.get("reason", "").startswith("OutOf"):  # the node turned it away
        return Problem(Reason.POD_UNSCHEDULABLE, _said(status))
    return (
        Problem(Reason.POD_EVICTED, "the pod was deleted") if "deletionTimestamp" in pod["metadata"] else None
    )


def _hindrance(status: Document, unschedulable_s: float) -> tuple[Problem | None, float]:
    if (condition := _condition(status, "PodScheduled")).get("reason") == "Unschedulable":
        return Problem(Reason.POD_UNSCHEDULABLE, condition.get("message", "")[:500]), unschedulable_s
    for wait in _waits(status).values():
        if _has_bad_image(wait):
            return Problem(Reason.IMAGE_UNAVAILABLE, _said(wait)), 0
        if wait.get("reason") in _BAD_CONTAINER:
            return Problem(Reason.LAUNCH_FAILED, _said(wait)), _BAD_CONTAINER_PATIENCE_S
    return None, 0


def _waits(status: Document) -> dict[str, Document]:
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return {each["name"]: each["state"].get("waiting", {}) for each in containers}


def _condition(status: Document, kind: str) -> Document:
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def _said(part: Document, first: str = "") -> str:
    return ": ".join(filter(None, (first, part.get("reason"), part.get("message"))))[:500]
