"""A runner's pod and Secret, from the user's template."""

import base64
import copy
import hashlib
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from runyard.config.settings import PodSettings
from runyard.core.hosts import RunnerReport
from runyard.host.containers import script
from runyard.host.containers.platform import OWNER_LABEL, RUNNER_NOTE, note_of
from runyard.host.errors import HostError

Document = dict[str, Any]

CONTAINER = "runner"
_VOLUME = "runyard"
_MOST_TEMPLATE_BYTES = 2**18
_NODE_ARCH = {"x64": "amd64", "arm64": "arm64"}
_NOT_TO_EVICT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


class _Part(BaseModel):
    """Only what is merged is checked here. The API server checks the rest."""

    model_config = ConfigDict(extra="allow")


class _Container(_Part):
    name: str
    volumeMounts: list[Document] = []  # noqa: N815


class _Spec(_Part):
    containers: list[_Container] = [_Container(name=CONTAINER)]
    volumes: list[Document] = []
    nodeSelector: dict[str, str] = {}  # noqa: N815


class _Metadata(BaseModel):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(BaseModel):
    model_config = ConfigDict(extra="forbid")
    apiVersion: str = "v1"  # noqa: N815
    kind: str = "Pod"
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()


def read_template(file: Path | None) -> Document:
    try:
        template = _Template.model_validate(_parsed(file) if file else {})
        if template.kind != "Pod":
            raise ValueError(f"it is a {template.kind}, and must be a Pod")
        if all(container.name != CONTAINER for container in template.spec.containers):
            raise ValueError(f"none of its containers is named {CONTAINER!r}")
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise _bad(file, f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _bad(file, f"line {line}: {error.problem}") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise _bad(file, str(error)) from None
    return template.model_dump(mode="json")


def _parsed(file: Path) -> object:
    with file.open("rb") as opened:
        content = opened.read(_MOST_TEMPLATE_BYTES + 1)
    if len(content) > _MOST_TEMPLATE_BYTES:
        raise ValueError(f"it has more than {_MOST_TEMPLATE_BYTES // 1024} kB")
    documents = [document for document in yaml.safe_load_all(content) if document is not None]
    if len(documents) != 1:
        raise ValueError(f"it has {len(documents)} YAML documents")
    return documents[0]


def _bad(file: Path | None, why: str) -> HostError:
    return HostError(f"cannot use the pod template {file} ({why}): make it the manifest of one Pod")


def object_name(runner_name: str) -> str:
    """A pod's name is its hostname too, which allows less than a runner's does."""
    plain = re.sub(r"[^a-z0-9]+", "-", runner_name.lower())[:54].strip("-")
    return (
        plain if plain == runner_name else f"{plain}-{hashlib.sha256(runner_name.encode()).hexdigest()[:8]}"
    )


def pod(template: Document, settings: PodSettings, owner: str, runner: RunnerReport, image: str) -> Document:
    name, made = object_name(runner.name), copy.deepcopy(template)
    metadata, spec = made["metadata"], made["spec"]
    metadata["name"] = name
    metadata["labels"][OWNER_LABEL] = owner
    metadata["annotations"] = _NOT_TO_EVICT | metadata["annotations"] | {RUNNER_NOTE: note_of(runner)}
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)
    spec["restartPolicy"] = "Never"
    spec["nodeSelector"] |= {"kubernetes.io/os": "linux", "kubernetes.io/arch": _NODE_ARCH[settings.arch]}
    spec["volumes"].append({"name": _VOLUME, "secret": {"secretName": name, "defaultMode": 0o444}})
    container = next(each for each in spec["containers"] if each["name"] == CONTAINER)
    container |= {"image": image, "command": script.COMMAND, "args": [], "workingDir": settings.runner_path}
    container["volumeMounts"].append({"name": _VOLUME, "mountPath": script.FOLDER, "readOnly": True})
    return made


def secret(name: str, pod_uid: str, owner: str, content: bytes) -> Document:
    """The pod owns it, so the cluster removes it with the pod, even if the agent is gone."""
    reference = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod_uid}
    return {
        "metadata": {"name": name, "labels": {OWNER_LABEL: owner}, "ownerReferences": [reference]},
        "immutable": True,
        "data": {script.FILENAME: base64.b64encode(content).decode()},
    }
