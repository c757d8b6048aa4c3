"""`[host.containers]` and `[host.kubernetes]`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from runyard.config import machine
from runyard.config.fields import FilePath, Label, Name, Table
from runyard.config.settings import ContainerSettings, Image, Images, PodSettings
from runyard.core.hosts import HostSpec

IMAGES_RUNNER_PATH = "/home/runner"  # in GitHub's own image, and in ours
NAMESPACE_SLOTS = 10
_BASE_LABELS = frozenset(("self-hosted", "linux", "x64", "arm64", "arm"))


def _matching(pattern: str, complaint: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text.strip()):
            raise ValueError(f"{text!r} {complaint}")
        return text.strip()

    return AfterValidator(check)


ImageName = Annotated[
    str,
    _matching(
        r"(?!.*(?://|\.\.))[A-Za-z0-9][\w.:/@-]{0,400}", 'is not an image; write it as in "ci-runner:24.04"'
    ),
]
InnerPath = Annotated[
    str, _matching(r"/[\w./-]+", 'is not a path in the image; write it as in "/home/runner"')
]
Namespace = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "is not a namespace; use a-z, 0-9 and '-'")
]


class ImageTable(Table):
    image: ImageName = Field(description="The image's name.")
    labels: list[Label] = Field(
        default=[],
        json_schema_extra={"default_text": "NAME"},
        description="Jobs that ask for one of these labels run in it. They count as the host's.",
    )


class _ImagesTable(Table):
    image: ImageName = Field(description="The image for jobs whose labels choose no other.")
    images: dict[Name, ImageTable] = Field(default={}, description="An image for the jobs that ask for it.")

    def chosen_images(self) -> Images:
        others = (Image(each.image, frozenset(each.labels or [name])) for name, each in self.images.items())
        return Images(self.image, tuple(others))


class ContainersTable(_ImagesTable):
    socket: FilePath | None = Field(
        default=None,
        json_schema_extra={"default_text": "`DOCKER_HOST`, or the usual places"},
        description="The socket of Docker or Podman.",
    )
    runner_path: InnerPath | None = Field(
        default=None,
        json_schema_extra={"default_text": f'none; on a Mac, `"{IMAGES_RUNNER_PATH}"`'},
        description="Where the images hold GitHub's runner. Without it, this machine's is mounted read-only.",
    )
    cpus: float | None = Field(
        default=None, ge=0.01, le=4096, description="The most cores that a job may use."
    )
    memory_gb: float | None = Field(
        default=None, ge=0.25, le=65536, description="The most memory that a job may use, with no swap."
    )
    pids: int = Field(default=8192, ge=100, le=2**22, description="The most processes and threads in a job.")
    network: Annotated[str, _matching(r"\w[\w.:-]*", "is not the name of a network")] | None = Field(
        default=None,
        json_schema_extra={"default_text": "the engine's"},
        description="The engine's network that the containers join.",
    )
    engine_socket: bool = Field(
        default=False,
        description="Give jobs the engine's socket, and with it all the rights of the engine's user.",
    )

    def settings(self) -> ContainerSettings:
        # A Mac's own runner cannot run in its engine, which is Linux.
        path = self.runner_path or (IMAGES_RUNNER_PATH if machine.os_label() == "macos" else None)
        limits = self.cpus, self.memory_gb, self.pids
        return ContainerSettings(
            self.chosen_images(), self.socket, path, *limits, self.network, self.engine_socket
        )


class KubernetesTable(_ImagesTable):
    namespace: Namespace = Field(description="Where the runners' pods go.")
    kubeconfig: FilePath | None = Field(
        default=None,
        json_schema_extra={"default_text": "the pod's own account, `KUBECONFIG`, or `~/.kube/config`"},
        description="How to reach the cluster.",
    )
    context: str | None = Field(
        default=None, json_schema_extra={"default_text": "the current one"}, description="Of the kubeconfig."
    )
    template: FilePath | None = Field(
        default=None, description="A Pod's manifest to start from. The job runs in its container `runner`."
    )
    runner_path: InnerPath = Field(
        default=IMAGES_RUNNER_PATH, description="Where the images hold GitHub's runner."
    )
    arch: Literal["x64", "arm64"] = Field(
        default="x64", description="Of the nodes to run on: `x64` or `arm64`."
    )
    unschedulable_s: float = Field(
        default=20,
        ge=0,
        le=110,
        description="How long a pod may wait for a node before its job looks elsewhere.",
    )

    def settings(self) -> PodSettings:
        access = self.namespace, self.kubeconfig, self.context
        return PodSettings(
            self.chosen_images(), *access, self.template, self.runner_path, self.arch, self.unschedulable_s
        )


def launcher_errors(
    containers: ContainersTable | None, pods: KubernetesTable | None
) -> Iterator[tuple[str, str]]:
    if containers and pods:
        yield "host.kubernetes", "a host has this or [host.containers]; run a second agent for the other"
    elif table := containers or pods:
        key, taken = f"host.{'kubernetes' if pods else 'containers'}.images", set[str]()
        for image in table.chosen_images().others:
            for label in sorted(image.labels & _BASE_LABELS):
                yield (
                    key,
                    f"runners have the label {label!r} anyway, so it cannot choose an image; use another",
                )
            for label in sorted(image.labels & taken):
                yield key, f"the label {label!r} chooses two images; give each labels of its own"
            taken |= image.labels


def spec_with(launcher: ContainerSettings | PodSettings, spec: HostSpec) -> HostSpec:
    image_labels = tuple(image.labels for image in launcher.images.others)
    if isinstance(launcher, PodSettings):
        spec = replace(spec, arch=launcher.arch, min_free_disk_gb=0, min_plain_free_gb=0)
    return replace(
        spec,
        os="linux",
        labels=spec.labels.union(*image_labels),
        downloads_runner=spec.downloads_runner and launcher.runner_path is None,
        image_labels=image_labels,
    )
