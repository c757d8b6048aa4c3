"""The libraries that are installed here, as files for a Linux machine that may be nothing like this one."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email import message_from_string
from functools import cache
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runyard.aws.account import AwsError

GLIBC_MINOR = 34  # Amazon Linux 2023's, on EC2 and under Lambda
_packages = cache(metadata.packages_distributions)


@dataclass(frozen=True, slots=True)
class Platform:
    python: str  # such as "3.13"
    machine: str  # "x86_64" or "aarch64"

    @property
    def systems(self) -> list[str]:
        names = [f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1)] + ["manylinux2014"]
        return [f"{name}_{self.machine}" for name in names]

    @property
    def tags(self) -> set[str]:
        version = tuple(map(int, self.python.split(".")))
        interpreter = "cp" + self.python.replace(".", "")
        compiled = tags.cpython_tags(version, [interpreter], self.systems)
        return {*map(str, (*compiled, *tags.compatible_tags(version, interpreter, self.systems)))}

    def needs(self, requirement: Requirement, extra: str) -> bool:
        there = {
            "extra": extra,
            "implementation_name": "cpython",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.0",
            "python_version": self.python,
            "sys_platform": "linux",
        }
        return requirement.marker is None or requirement.marker.evaluate(there)


@dataclass(frozen=True, slots=True)
class Library:
    info: str  # its .dist-info folder
    tag: str
    files: dict[str, bytes]  # by their names under site-packages


def libraries(requirements: Iterable[Requirement], platform: Platform) -> list[Library]:
    """With all that they need in turn. One is copied if it suits the platform, and else fetched."""
    found, wanted, suitable = [], [], platform.tags
    for name, requirement in sorted(_closure(requirements, platform).items()):
        if (installed := _installed(name)) is None:  # only the other platform needs it
            wanted.append(f"{name}{requirement.specifier}")
        elif installed.read_text("RECORD") and suitable & _tags_of(installed):
            found.append(_library(installed, suitable))
        else:
            wanted.append(f"{name}=={installed.version}")
    if wanted:
        with tempfile.TemporaryDirectory(prefix="runyard-") as scratch:
            _fetch(wanted, platform, Path(scratch))
            found += (_library(each, suitable) for each in metadata.distributions(path=[scratch]))
    return found


def declared(extra: str, platform: Platform) -> list[Requirement]:
    """What runyard with that extra needs."""
    return [each for each in _requirements("runyard") if platform.needs(each, extra)]


def providers(modules: Iterable[str]) -> Iterator[Requirement]:
    """An extra of runyard's that is not installed here is left out."""
    ours = {canonicalize_name(each.name): each for each in _requirements("runyard")}
    for module in modules:
        for name in _packages().get(module, ()):
            yield ours.get(canonicalize_name(name)) or Requirement(name)
        if module == "jwt":  # it signs an App's tokens only if it finds this
            yield Requirement("cryptography")


def _closure(direct: Iterable[Requirement], platform: Platform) -> dict[str, Requirement]:
    found: dict[str, Requirement] = {}
    seen: set[tuple[str, str]] = set()
    waiting = [*direct]
    while waiting:
        requirement = waiting.pop()
        found[name := canonicalize_name(requirement.name)] = requirement
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += (each for each in _requirements(name) if platform.needs(each, extra))
    return found


@cache
def _requirements(name: str) -> list[Requirement]:
    installed = _installed(name)
    return [*map(Requirement, (installed and installed.requires) or ())]


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def _tags_of(installed: metadata.Distribution) -> set[str]:
    written = message_from_string(installed.read_text("WHEEL") or "").get_all("Tag", [])
    return {str(tag) for each in written for tag in tags.parse_tag(each)}


def _library(installed: metadata.Distribution, suitable: set[str]) -> Library:
    files = {str(file): file.read_binary() for file in installed.files or () if _is_payload(file)}
    info = next(top for name in files if (top := name.partition("/")[0]).endswith(".dist-info"))
    return Library(info, min(suitable & _tags_of(installed)), files)


def _is_payload(file: PurePosixPath) -> bool:
    """Not what an installer adds, which differs from one machine and one run to the next."""
    top = file.parts[0]
    if top.endswith(".dist-info"):
        return file.name not in ("RECORD", "INSTALLER", "REQUESTED") and file.suffix != ".json"
    return top not in ("..", "bin") and file.suffix != ".pyc"


def _fetch(wanted: list[str], platform: Platform, target: Path) -> None:
    common = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={platform.python}"]
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install", "--no-compile", "--no-user", "--implementation=cp"]
        command += (f"--platform={system}" for system in platform.systems)
    elif uv := shutil.which("uv"):
        system = f"{platform.machine}-manylinux_2_{GLIBC_MINOR}"
        command = [uv, "pip", "install", f"--python={sys.executable}", f"--python-platform={system}"]
    else:
        raise AwsError(f"Packaging needs pip or uv. Put uv on PATH, or run: {sys.executable} -m ensurepip")
    done = subprocess.run(
        [*command, *common, f"--target={target}", *wanted],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise AwsError(
            f"Cannot fetch {', '.join(wanted)} for Python {platform.python} on Linux {platform.machine}. "
            f"Check the network and the installer's index.\n{done.stderr.strip()[-1000:]}"
        )
