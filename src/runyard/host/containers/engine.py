"""Docker or Podman, through the Docker API on a local socket."""

import contextlib
import io
import os
import tarfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import structlog

from runyard.config.settings import ContainerSettings
from runyard.core.hosts import RunnerReport
from runyard.core.reasons import Problem, Reason
from runyard.host.containers import script
from runyard.host.containers.platform import (
    CALL_TIMEOUT_S,
    LAUNCHERS,
    OWNER_LABEL,
    READERS,
    RUNNER_NOTE,
    Container,
    State,
    Trouble,
    note_of,
    runner_in,
)

log = structlog.get_logger()

PULL_AGAIN_AFTER_S = 60.0
PULL_WITHIN_S = 1800.0  # the library lets a pull hang for ever, so another is begun beside it
_SHARED_MEMORY_BYTES = 2**30  # browsers crash in the usual 64 MB; only what is used counts
_USUAL_SOCKET = "/var/run/docker.sock"
_MOUNTED_ROOT = f"{script.FOLDER}/runner"
_STATES = {"exited": State.ENDED, "stopped": State.ENDED, "dead": State.ENDED, "removing": State.ENDED}
_STATES |= dict.fromkeys(("created", "configured", "initialized"), State.WAITING)
_NEVER_STARTED = Problem(Reason.LAUNCH_FAILED, "the container was made, and never started")


class Engine:
    unreachable = Reason.ENGINE_UNREACHABLE
    gone = Problem(Reason.VANISHED, "its container was removed")

    def __init__(self, settings: ContainerSettings, owner: str) -> None:
        self._settings = settings
        self._owner = owner
        self._socket = settings.socket or find_socket()
        self._is_chosen = settings.socket is not None
        self._client: Any = None
        self._pulls: dict[str, tuple[Problem, float]] = {}  # how it stands, and when to try again

    def containers(self) -> list[Container]:
        with self._calling(Reason.ENGINE_UNREACHABLE) as api:
            rows = api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self._owner}"})
        return [container for row in rows if (container := _container(row))]

    def image_problem(self, image: str) -> Problem | None:
        with self._calling() as api:
            try:
                api.inspect_image(image)
            except docker.errors.NotFound:
                return self._pulling(image)
            except docker.errors.APIError as error:
                # Such as a name with capitals. Other images are not to suffer.
                return _unavailable(image, error.explanation)
        self._pulls.pop(image, None)
        return None

    def _pulling(self, image: str) -> Problem:
        problem, retry_at = self._pulls.get(image, (Problem(Reason.IMAGE_PULLING, image), 0))
        if time.monotonic() >= retry_at:
            self._pulls[image] = problem, time.monotonic() + PULL_WITHIN_S
            threading.Thread(target=self._pull, args=(image,), name="pull", daemon=True).start()
        return problem

    def _pull(self, image: str) -> None:
        try:
            with self._calling() as api:
                api.reload_config()  # for a `docker login` since the last try
                steps = api.pull(image, stream=True, decode=True)
                errors = [error for step in steps if (error := _error_in(step))]
        except Exception as error:  # the stream's own errors are of many kinds
            errors = [str(error)]
        problem = _unavailable(image, errors[0]) if errors else Problem(Reason.IMAGE_PULLING, image)
        self._pulls[image] = problem, time.monotonic() + PULL_AGAIN_AFTER_S

    def make(self, runner: RunnerReport, image: str, program: Path | None) -> Container:
        with self._calling(missing=Reason.IMAGE_UNAVAILABLE) as api:
            config = {
                "Image": image,
                "Entrypoint": script.COMMAND[:1],
                "Cmd": script.COMMAND[1:],
                "WorkingDir": self._settings.runner_path or _MOUNTED_ROOT,
                "Labels": {OWNER_LABEL: self._owner, RUNNER_NOTE: note_of(runner)},
                "HostConfig": self._host_config(program),
            }
            made = api.create_container_from_config(config, runner.name)
        for warning in made.get("Warnings") or ():  # such as a limit that it cannot keep
            log.warning("the container engine warns", runner=runner.name, says=warning)
        return Container(made["Id"], runner)

    def _host_config(self, program: Path | None) -> dict[str, Any]:
        settings = self._settings
        memory = round((settings.memory_gb or 0) * 2**30)
        # The runner keeps its state beside the real path of `bin`, so the root itself cannot be shared.
        binds = [f"{program / part}:{_MOUNTED_ROOT}/{part}:ro,z" for part in ("bin", "externals") if program]
        config = {
            "Binds": binds,
            "NanoCpus": round((settings.cpus or 0) * 1e9),
            "Memory": memory,
            "MemorySwap": memory,
            "PidsLimit": settings.pids,
            "ShmSize": _SHARED_MEMORY_BYTES,
            "NetworkMode": settings.network,
            "LogConfig": {"Type": "json-file"},  # the engine's default may be one that cannot be read back
        }
        if settings.engine_socket:
            binds.append(f"{self._socket}:{_USUAL_SOCKET}")
            # A rootless engine shows its owner's files as root's.
            config["GroupAdd"] = [str(self._socket.stat().st_gid), "0"]
        return {key: setting for key, setting in config.items() if setting}

    def start(self, container: Container, script: bytes) -> None:
        with self._calling() as api:
            api.put_archive(container.id, "/", _archive(script))
            api.start(container.id)

    def output(self, container: Container) -> str:
        with self._calling() as api:
            output: bytes = api.logs(container.id, tail=script.MOST_LINES)
        return output.decode(errors="replace")

    def stop(self, container: Container, kill: bool) -> None:
        with self._calling() as api, contextlib.suppress(docker.errors.NotFound):
            api.kill(container.id, "SIGKILL" if kill else "SIGTERM")

    def withdraw(self, container: Container) -> None:
        self._remove(container, force=False)

    def remove(self, container: Container) -> None:
        self._remove(container, force=True)

    def _remove(self, container: Container, force: bool) -> None:
        with self._calling() as api, contextlib.suppress(docker.errors.NotFound):
            api.remove_container(container.id, v=True, force=force)

    @contextlib.contextmanager
    def _calling(
        self, refused: Reason = Reason.LAUNCH_FAILED, missing: Reason | None = None
    ) -> Iterator[Any]:
        try:
            yield self._client or self._connect()
        except docker.errors.APIError as error:
            reason = missing if missing and error.status_code == 404 else refused
            raise Trouble(reason, str(error.explanation)) from error
        except (OSError, docker.errors.DockerException) as error:
            self._client = None  # it may come back as another version
            raise Trouble(Reason.ENGINE_UNREACHABLE, f"{self._socket}: {_root_cause(error)}") from error

    def _connect(self) -> Any:
        """To the engine that answered first. Another would list none of its jobs, as if all had ended."""
        if not self._is_chosen:
            self._socket = find_socket()
        self._client = docker.APIClient(
            f"unix://{self._socket}", "auto", 4 * CALL_TIMEOUT_S, max_pool_size=READERS + LAUNCHERS
        )
        self._is_chosen = True
        return self._client


def find_socket() -> Path:
    if (named := os.environ.get("DOCKER_HOST", "")).startswith("unix://"):
        return Path(named.removeprefix("unix://"))
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")
    usual = (
        runtime / "podman/podman.sock",
        runtime / "docker.sock",
        Path.home() / ".docker/run/docker.sock",
        Path(_USUAL_SOCKET),
        Path("/run/podman/podman.sock"),
    )
    return next((path for path in usual if os.path.exists(path)), Path(_USUAL_SOCKET))


def _error_in(step: dict[str, Any]) -> str | None:
    """Docker has deprecated the first field, and older Podman sends no other."""
    return step.get("error") or step.get("errorDetail", {}).get("message") or None


def _unavailable(image: str, why: object) -> Problem:
    return Problem(Reason.IMAGE_UNAVAILABLE, f"{image}: {why}"[:500])


def _root_cause(error: BaseException) -> str:
    """The library's own text holds addresses in memory, and so would differ each time."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error.strerror if isinstance(error, OSError) and error.strerror else error)


def _container(row: dict[str, Any]) -> Container | None:
    if not (runner := runner_in(row["Labels"].get(RUNNER_NOTE, ""))):
        return None
    state = _STATES.get(row["State"], State.RUNNING)
    problem = _NEVER_STARTED if state is State.WAITING else None
    return Container(row["Id"], runner, state, problem, ending="".join(row["Status"].partition(")")[:2]))


def _archive(content: bytes) -> bytes:
    """Open to all in the container, since the image chooses its user."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for folder in (script.FOLDER, _MOUNTED_ROOT):
            entry = tarfile.TarInfo(folder.lstrip("/"))
            entry.type, entry.mode = tarfile.DIRTYPE, 0o777
            archive.addfile(entry)
        entry = tarfile.TarInfo(f"{script.FOLDER}/{script.FILENAME}".lstrip("/"))
        entry.size, entry.mode = len(content), 0o444
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
