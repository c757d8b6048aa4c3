"""The hook's part of the state folder, and all that the agent and the command line do with it.

Whoever publishes owns everything here but the spool and the outcomes, which are the job user's. In a
runner's folder, root has only the job user's rights.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from shlex import quote

from runyard.config.settings import HostSettings
from runyard.core.standing import Admission
from runyard.host.account import Account
from runyard.host.errors import HostError
from runyard.host.hook import collection, completion, rules, spool
from runyard.host.hook.files import write_if_changed
from runyard.host.hook.job import LAUNCH
from runyard.host.hook.programs import install_programs, source
from runyard.host.hook.wiring import Change, Edit, is_wired
from runyard.host.layout import Layout, make_folder
from runyard.host.standing.rights import rights_of


class HookSite:
    """Making one writes nothing. What cannot be done raises `HostError`."""

    def __init__(self, state_dir: Path, account: Account) -> None:
        self._state_dir = state_dir.resolve()
        self._account = account
        self._folder = self._state_dir / "host/hook"
        self._spool = self._folder / spool.FOLDER
        self.outcomes = self._folder / completion.FOLDER
        self._runners = self._folder / "runners"
        self._published: HostSettings | None = None
        self._config_ns = 0

    def publish(
        self,
        settings: HostSettings,
        config_file: Path | None,
        runner_lanes: Mapping[str, frozenset[str]] | None = None,
    ) -> None:
        """`runner_lanes` has the lanes that each runner's labels put it in, by folder. None keeps them.

        Settings are taken to be as new as `config_file` was when this very object was first published.
        """
        with _explained(self._folder):
            if not (self._spool.is_dir() and (self._folder.parent / "ledger").is_dir()):
                Layout(self._state_dir, self._account)
                make_folder(self._spool)
            if self._spool.stat().st_uid != self._account.uid:
                self._account.give(self._spool)
            if settings is not self._published:
                self._published, self._config_ns = settings, _changed_ns(config_file)
            programs = self.publish_completion()
            compiled = self._rules(settings, runner_lanes, programs).compiled()
            write_if_changed(self._folder / rules.FILENAME, compiled)
            write_if_changed(self._folder / "variables.sh", self._variables(settings, config_file, programs))
            write_if_changed(self._folder / "hook.sh", source("host/hook/hook.sh"))
            stamp = self._folder / "stamp"
            if write_if_changed(stamp, b"") or _changed_ns(stamp) != self._config_ns:
                os.utime(stamp, ns=(self._config_ns, self._config_ns))

    def publish_completion(self) -> Path:
        """All that single-use runners need, which no setting changes. Returns the programs' folder."""
        with _explained(self._folder):
            make_folder(self.outcomes)
            if self.outcomes.stat().st_uid != self._account.uid:
                self._account.give(self.outcomes)
                for name in (completion.FILENAME, completion.ROTATED):  # an earlier job user's
                    spool.discard(str(self.outcomes / name))
            programs = install_programs(self._folder)
            variables = _assignments(python=_python(), programs=programs, launch=completion.LAUNCH)
            write_if_changed(self._folder / "completed.sh", variables + source("host/hook/completed.sh"))
        return programs

    def is_installed(self, folder: Path) -> bool:
        return is_wired(folder.resolve(), self._folder)

    def in_use(self) -> bool:
        return any(map(self.is_installed, self.folders()))

    def folders(self) -> list[Path]:
        """Where the hooks were installed and not removed, adopted or not."""
        return sorted(link.readlink() for link in self._runners.glob("*") if link.is_symlink())

    def plan_install(self, folder: Path, replace: bool = False) -> Change:
        return self._installing(folder, replace).change

    def plan_remove(self, folder: Path) -> Change:
        return self._removing(folder).change

    def install(self, folder: Path, replace: bool = False) -> Change:
        """It counts from the listener's next start. Until `publish`, the hook says that it is missing."""
        edit = self._installing(folder, replace)
        with _explained(folder):
            make_folder(self._runners)
            with rights_of(self._account.uid):
                edit.apply()
            with contextlib.suppress(FileExistsError):
                self._link(folder).symlink_to(folder.resolve())
        return edit.change

    def remove(self, folder: Path) -> Change:
        edit = self._removing(folder)
        with _explained(folder), rights_of(self._account.uid):
            edit.apply()
        self.forget_folder(folder)
        return edit.change

    def forget_folder(self, folder: Path) -> None:
        with _explained(folder):
            self._link(folder).unlink(missing_ok=True)

    def admissions(self) -> tuple[Admission, ...]:
        """The oldest that are not yet forgotten."""
        return collection.collect(self._spool)

    def forget(self, ids: Iterable[str]) -> None:
        collection.forget(self._spool, ids)

    def _installing(self, folder: Path, replace: bool) -> Edit:
        with _explained(folder), rights_of(self._account.uid):
            edit = Edit(folder.resolve())
            edit.install(self._folder, replace)
            if folder.stat().st_uid != self._account.uid:
                edit.warnings.append(
                    f"this folder is not {self._account.name}'s, and a runner of any other user cannot take "
                    "a slot, so its jobs are never held: set host.run_as to the runner's user"
                )
        return edit

    def _removing(self, folder: Path) -> Edit:
        with _explained(folder), rights_of(self._account.uid):
            edit = Edit(folder.resolve())
            edit.remove()
        return edit

    def _link(self, folder: Path) -> Path:
        return self._runners / hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]

    def _rules(
        self, settings: HostSettings, by_label: Mapping[str, frozenset[str]] | None, programs: Path
    ) -> rules.Rules:
        runner_lanes = {
            os.path.realpath(key): sorted(lanes) for key, lanes in sorted((by_label or {}).items())
        }
        if by_label is None:
            with contextlib.suppress(OSError, ValueError):
                runner_lanes = rules.read_rules(str(self._folder)).runner_lanes
        spec = settings.spec
        return rules.Rules(
            settings.admission.mode.value,
            settings.admission.max_wait_s,
            spec.caps,
            spec.min_free_disk_gb,
            spec.min_plain_free_gb,
            {lane.name: sorted(lane.repos) for lane in spec.lanes},
            {lane.name: list(lane.runner_names) for lane in spec.lanes},
            runner_lanes,
            str(programs),
        )

    def _variables(self, settings: HostSettings, config_file: Path | None, programs: Path) -> bytes:
        return _assignments(
            config=config_file.absolute() if config_file else "",
            python=_python(),
            runyard_python=sys.executable,
            programs=programs,
            launch=LAUNCH,
            keep=spool.KEEP,
            mode=settings.admission.mode.value,  # last, so that it is not set if the file is cut short
        )


def _assignments(**variables: object) -> bytes:
    return os.fsencode("".join(f"{name}={quote(str(value))}\n" for name, value in variables.items()))


def _python() -> str:
    return os.path.realpath(sys.executable)  # outside any virtual environment


def _changed_ns(file: Path | None) -> int:
    return file.stat().st_mtime_ns if file and file.exists() else 0


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HostError(
            f"cannot change {folder} ({error.strerror}): fix that, or run this as the folder's owner"
        ) from error
