"""What a runner's folder says about it, and the one file that we write there: the drain marker."""

import codecs
import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, HttpUrl, StringConstraints, ValidationError, model_validator

from runyard.config.whole_files import write_whole
from runyard.core.standing import Drain, Supervisor, standing_key
from runyard.core.tending import OPERATOR, Marker
from runyard.host.errors import HostError
from runyard.host.hook.files import read_plain
from runyard.host.standing.disk import text_of
from runyard.host.standing.rights import rights_of

MARKER = ".drain"
# A job can write `.service`, so it may name nothing but a runner's service.
_SERVICES = {
    Supervisor.SYSTEMD: re.compile(r"actions\.runner\.[^/\s*?\[]+\.service"),
    Supervisor.LAUNCHD: re.compile(r"/(.*/)?actions\.runner\.[^/]+\.plist"),
}


class _Registration(BaseModel):
    """`.runner`. The runner takes its names in any case, and GitHub's own copies have numbers as text."""

    agentname: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\P{Cc}{1,256}$")]
    agentid: Annotated[int, Field(ge=0, lt=2**63)]
    githuburl: HttpUrl
    ephemeral: bool | None = None
    workfolder: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_lower_case(cls, fields: Any) -> Any:
        return {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else fields


@dataclass(frozen=True, slots=True)
class RunnerFiles:
    folder: Path
    name: str
    github_id: int
    scope: str  # owner/repo or an organisation, in lower case
    github_url: str  # the server alone, as in `github.url`
    ephemeral: bool
    supervisor: Supervisor  # AGENT if it has no service
    service: str  # a unit's name, or the path of a plist
    marker: Marker | None
    uid: int  # root only if both the folder and the registration are root's

    @property
    def key(self) -> str:
        return standing_key(self.scope, self.name)


def read_runner(folder: Path) -> RunnerFiles:
    folder = folder.resolve()
    try:
        found, service, marker = _registration(folder), read_service(folder), read_marker(folder)
        uid = folder.stat().st_uid or (folder / ".runner").lstat().st_uid
    except OSError as error:
        raise HostError(f"cannot read {folder} ({error.strerror}): run this as the runner's user") from error
    url = urlsplit(str(found.githuburl))
    scope, server = url.path.strip("/").lower(), f"{url.scheme}://{url.netloc}"
    if not re.fullmatch(r"[^/]+(/[^/]+)?", scope):
        raise HostError(f"{folder}/.runner names no repository or organisation: register it with config.sh")
    if scope.startswith("enterprises/"):
        raise HostError(f"{folder} serves an enterprise: register it with an organisation or a repository")
    return RunnerFiles(
        folder, found.agentname, found.agentid, scope, server, bool(found.ephemeral), *service, marker, uid
    )


def work_folder(folder: Path) -> Path:
    """`config.sh remove` takes `.runner` away, and leaves the checkouts."""
    named = _registration(folder).workfolder if os.path.lexists(folder / ".runner") else None
    return folder / (named or "_work")


def _registration(folder: Path) -> _Registration:
    path = folder / ".runner"
    if (content := read_plain(path)) is None:
        raise HostError(f"{folder} has no .runner file: name a folder in which config.sh has been run")
    try:
        return _Registration.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
    except ValidationError as invalid:
        field = invalid.errors()[0]["loc"]
        fault = f"has no usable {field[0]}" if field else "is not a JSON object in UTF-8"
        raise HostError(f"{path} {fault}: correct it, or register the runner again with config.sh") from None


def read_service(folder: Path) -> tuple[Supervisor, str]:
    service = (text_of(folder / ".service") or "").strip()
    if not service:
        return Supervisor.AGENT, ""
    for supervisor, pattern in _SERVICES.items():
        if pattern.fullmatch(service):
            return supervisor, service
    raise HostError(
        f"{folder}/.service names no actions.runner.* unit or plist: reinstall the service with svc.sh"
    )


def read_marker(folder: Path) -> Marker | None:
    """Whatever is in the file, it is a drain: `touch .drain` is an operator's."""
    if (text := text_of(folder / MARKER)) is None:
        return None
    lines = [line.strip() for line in text.splitlines()]
    fields = {name: value for name, _, value in (line.partition("=") for line in lines)}
    requested_at = fields.get("requested_at", "")
    return Marker(
        Drain.DRAINED if lines[:1] == [Drain.DRAINED] else Drain.DRAINING,
        int(requested_at) if re.fullmatch(r"[0-9]{1,18}", requested_at) else 0,
        fields.get("by", OPERATOR)[:100],
    )


def swap_marker(folder: Path, uid: int, old: Marker | None, new: Marker | None) -> None:
    """Does nothing if the marker is no longer `old`."""
    if read_marker(folder) != old:
        return
    if new is None:
        with rights_of(uid):
            (folder / MARKER).unlink(missing_ok=True)
        return
    text = f"{new.state}\nrequested_at={new.requested_at}\n" + (f"by={new.owner}\n" if new.owner else "")
    with rights_of(uid), contextlib.suppress(FileExistsError):
        write_whole(folder / MARKER, text.encode(), overwrite=old is not None)
