"""The list of this host's standing runners: one file, which commands change while an agent reads it."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from runyard.config.whole_files import write_whole
from runyard.core.standing import standing_key
from runyard.host.errors import HostError
from runyard.host.layout import make_folder
from runyard.host.standing.disk import locked, standing_dir
from runyard.host.standing.users import plain_agent_uid


@dataclass(frozen=True, slots=True)
class Enrolled:
    folder: Path
    scope: str
    name: str
    github_id: int
    uid: int  # whom it runs as; fixed here, as a job could swap its folder
    adopted: bool
    dormant: bool = False
    instance: int = 1

    @property
    def key(self) -> str:
        return standing_key(self.scope, self.name)


_FORMAT = TypeAdapter(list[Enrolled])


class Roll:
    def __init__(self, state_dir: Path) -> None:
        self.path = standing_dir(state_dir) / "runners.json"
        self._state_dir = state_dir.resolve()

    def read(self) -> list[Enrolled]:
        """Where jobs can edit the list, root starts a runner as their user alone."""
        uid = plain_agent_uid(self._state_dir)
        return [replace(runner, uid=uid) if uid else runner for runner in self._load()]

    def _load(self) -> list[Enrolled]:
        try:
            return _FORMAT.validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise HostError(
                f"cannot read {self.path} ({error.strerror}): run this as the agent's user"
            ) from error
        except ValueError:
            raise HostError(f"{self.path} is damaged: delete it, and adopt the runners again") from None

    def find(self, key: str) -> Enrolled | None:
        return next((runner for runner in self.read() if runner.key == key), None)

    def add(self, new: Enrolled, instance: int | None = None) -> None:
        if refused := self.add_all([new], instance):
            raise HostError(refused[new.folder])

    def add_all(self, newcomers: Iterable[Enrolled], instance: int | None = None) -> dict[Path, str]:
        """Returns why each was refused, if any was. A folder that is there already keeps its place."""
        refused = {}
        with self._changing() as runners:
            key_at = {runner.folder.resolve(): key for key, runner in runners.items()}
            for new in newcomers:
                old, twin = runners.get(key_at.get(new.folder, "")), runners.get(new.key)
                if twin and twin is not old:
                    refused[new.folder] = (
                        f"{new.folder} is the same runner as {twin.folder}: "
                        f"if that one is not in use, run `runyard adopt --undo {twin.folder}`"
                    )
                elif twin:
                    runners[new.key] = replace(twin, folder=new.folder, github_id=new.github_id)
                else:
                    if old:  # the folder has been registered again, as another runner
                        _drop(runners, old.key)
                    runners[new.key] = replace(new, instance=_make_room(runners, new, instance))
        return refused

    def remove(self, *folders: Path) -> None:
        gone = set(folders)
        with self._changing() as runners:
            for key in [key for key, runner in runners.items() if runner.folder in gone]:
                _drop(runners, key)

    def awaken(self, folder: Path) -> None:
        with self._changing() as runners:
            runners |= {key: replace(r, dormant=False) for key, r in runners.items() if r.folder == folder}

    @contextlib.contextmanager
    def _changing(self) -> Iterator[dict[str, Enrolled]]:
        try:
            make_folder(self.path.parent)
            with locked(self.path.parent):
                before = self._load()
                runners = {runner.key: runner for runner in before}
                yield runners
                if (after := list(runners.values())) != before:
                    write_whole(self.path, _FORMAT.dump_json(after, indent=1))
        except OSError as error:
            raise HostError(
                f"cannot write {self.path} ({error.strerror}): fix that, and try again"
            ) from error


def split_suffix(name: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(.+)-([1-9][0-9]{0,2})", name)
    return (found[1], int(found[2])) if found else (name, None)


def _make_room(runners: dict[str, Enrolled], new: Enrolled, wanted: int | None) -> int:
    """`app-2` is instance 1 only until `app` comes, so the order of adoption does not matter."""
    taken = {runner.instance: runner for runner in runners.values() if runner.scope == new.scope}
    if not (first := taken.get(1)):
        return 1
    if wanted:
        return _free(taken, wanted)
    suffix, first_suffix = split_suffix(new.name)[1], split_suffix(first.name)[1]
    if first_suffix and (suffix or 0) < first_suffix:
        runners[first.key] = replace(first, instance=_free(taken, first_suffix))
        return 1
    return _free(taken, suffix)


def _free(taken: Collection[int], wanted: int | None) -> int:
    return wanted if wanted and wanted not in taken else next(n for n in count(2) if n not in taken)


def _drop(runners: dict[str, Enrolled], key: str) -> None:
    """A scope always has an instance 1, as that is the one which the autoscaler never removes."""
    gone = runners.pop(key)
    if gone.instance == 1 and (rest := [runner for runner in runners.values() if runner.scope == gone.scope]):
        heir = min(rest, key=lambda runner: runner.instance)
        runners[heir.key] = replace(heir, instance=1)
