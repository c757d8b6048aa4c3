"""A host whose single-use runners are containers or pods."""

from collections.abc import Iterator

from runyard.app.doctor.findings import Finding, Level, explained
from runyard.app.doctor.visit import Visit
from runyard.app.naming import some_sorted
from runyard.config.extras import how_to_get
from runyard.config.settings import ContainerSettings, PodSettings
from runyard.host.containers.platform import Platform, Trouble
from runyard.insight.wording import explain_problem


def launcher(visit: Visit) -> Iterator[Finding]:
    if not (settings := visit.here.host.launcher):
        return
    images = some_sorted([settings.images.default, *(image.name for image in settings.images.others)])
    says = f"Single-use runners run in {images}, where nothing is looked for"
    yield Finding(Level.UNKNOWN, "in-image", says, "Run a job in each image", check="tools")
    if visit.state:  # its agent has looked, with its own rights, and `fleet` tells what it found
        return
    extra, place = ("kubernetes", "cluster") if visit.here.host.kubernetes else ("containers", "engine")
    try:
        _platform(settings).containers()
    except ImportError as error:
        says = f"[host.{extra}] needs {error.name}"
        yield Finding(Level.FAULT, "no-extra", says, how_to_get(extra))
    except Trouble as trouble:
        yield explained(Level.WARNING, "From this shell", explain_problem(trouble.problem))
    else:
        yield Finding(Level.OK, "launcher", f"The {place} answers")


def _platform(settings: ContainerSettings | PodSettings) -> Platform:
    """Under a name that owns nothing."""
    if isinstance(settings, ContainerSettings):
        from runyard.host.containers.engine import Engine

        return Engine(settings, "doctor")
    from runyard.host.pods.cluster import Cluster

    return Cluster(settings, "doctor")
