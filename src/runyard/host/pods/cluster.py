"""One namespace of a Kubernetes cluster.

lightkube finds and refreshes the credentials. The requests are plain JSON, since its models would silently
drop what they do not know of a template, and its calls take no preconditions.
"""

import contextlib
import ssl
import time
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from runyard.config.settings import PodSettings
from runyard.core.hosts import RunnerReport
from runyard.core.reasons import Problem, Reason
from runyard.host.containers import script
from runyard.host.containers.platform import CALL_TIMEOUT_S, OWNER_LABEL, Container, Trouble
from runyard.host.errors import HostError
from runyard.host.pods import manifest
from runyard.host.pods.status import container_of, unpulled_images

IMAGE_RESTS_S = 120.0  # only a pod can show whether an image can be pulled again
_CONFLICTS_BORNE = 3
_STRICT = {"fieldValidation": "Strict"}


class Cluster:
    unreachable = Reason.CLUSTER_UNREACHABLE
    gone = Problem(Reason.POD_EVICTED, "the pod was deleted")

    def __init__(self, settings: PodSettings, owner: str) -> None:
        self._settings = settings
        self._owner = owner
        self._template = manifest.read_template(settings.template)
        self._http = _connect(settings)
        self._unpulled: dict[str, tuple[Problem, float]] = {}

    def containers(self) -> list[Container]:
        ours = {"labelSelector": f"{OWNER_LABEL}={self._owner}"}
        pods = self._call("GET", "pods", params=ours).json()["items"]
        for pod in pods:
            for image, problem in unpulled_images(pod).items():
                self._unpulled[image] = problem, time.monotonic() + IMAGE_RESTS_S
        return [found for pod in pods if (found := container_of(pod, self._settings.unschedulable_s))]

    def image_problem(self, image: str) -> Problem | None:
        problem, until = self._unpulled.get(image, (None, 0))
        return problem if time.monotonic() < until else None

    def make(self, runner: RunnerReport, image: str, program: Path | None) -> Container:
        pod = manifest.pod(self._template, self._settings, self._owner, runner, image)
        return Container(self._create("pods", pod).json()["metadata"]["uid"], runner)

    def start(self, container: Container, script: bytes) -> None:
        """The kubelet starts no pod before it can mount its Secret."""
        name = manifest.object_name(container.runner.name)
        self._create("secrets", manifest.secret(name, container.id, self._owner, script))

    def _create(self, path: str, document: manifest.Document) -> httpx2.Response:
        """Things made at once contend for a quota's counters, and the loser is told to try again."""
        post = partial(self._call, "POST", path, params=_STRICT, json=document)
        for _ in range(_CONFLICTS_BORNE):
            with contextlib.suppress(_Conflict):
                return post()
        return post()

    def output(self, container: Container) -> str:
        wanted = {"container": manifest.CONTAINER, "tailLines": script.MOST_LINES, "limitBytes": 2**20}
        return self._call("GET", f"{_path(container)}/log", params=wanted).text

    def stop(self, container: Container, kill: bool) -> None:
        # A grace of 0 would drop the pod from the list while it still runs.
        self._delete(container, gracePeriodSeconds=1 if kill else None)

    def withdraw(self, container: Container) -> None:
        self._delete(container, container.revision, gracePeriodSeconds=1)

    def remove(self, container: Container) -> None:
        self._delete(container, gracePeriodSeconds=1)

    def _delete(self, container: Container, revision: str | None = None, **options: object) -> None:
        options["preconditions"] = {"uid": container.id, "resourceVersion": revision}
        with contextlib.suppress(_Missing):
            self._call("DELETE", _path(container), json=options)

    def _call(self, method: str, path: str, **options: Any) -> httpx2.Response:
        url = f"api/v1/namespaces/{self._settings.namespace}/{path}"
        try:
            answer = self._http.request(method, url, **options)
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            detail = f"{self._http.base_url.host}: {error or type(error).__name__}"
            raise Trouble(Reason.CLUSTER_UNREACHABLE, detail) from error
        if not answer.is_success:
            raise _trouble(answer)
        return answer


class _Missing(Trouble):
    pass


class _Conflict(Trouble):
    pass


def _path(container: Container) -> str:
    return f"pods/{manifest.object_name(container.runner.name)}"


def _trouble(answer: httpx2.Response) -> Trouble:
    try:
        said = str(answer.json()["message"])
    except (ValueError, KeyError, TypeError):  # a proxy has answered
        said = f"HTTP {answer.status_code}"
    if answer.is_server_error or answer.status_code == 429:
        return Trouble(Reason.CLUSTER_UNREACHABLE, said)
    if "exceeded quota" in said:
        return Trouble(Reason.QUOTA_EXCEEDED, said.partition("is forbidden: ")[2] or said)
    kind = {404: _Missing, 409: _Conflict}.get(answer.status_code, Trouble)
    return kind(Reason.CLUSTER_REFUSED, said)


def _connect(settings: PodSettings) -> httpx2.Client:
    try:
        config = KubeConfig.from_file(settings.kubeconfig) if settings.kubeconfig else KubeConfig.from_env()
        chosen = config.get(settings.context)
        assert chosen
        options = client_adapter.ConnectionParams(httpx2.Timeout(CALL_TIMEOUT_S)).httpx_params(chosen)
        # From 3.13, Python wants extensions that many clusters' certificates lack. kubectl does not.
        options["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
        return httpx2.Client(**options)
    except (ConfigError, OSError) as error:
        raise _no_access(str(error)) from None
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, AssertionError):
        raise _no_access("the kubeconfig is incomplete or damaged") from None  # the cause may quote a token


def _no_access(why: str) -> HostError:
    return HostError(f"cannot find the cluster ({why}): correct host.kubernetes.kubeconfig or context")
