"""What the next agent needs in order to take a runner back."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from runyard.core.hosts import RunnerReport
from runyard.host.layout import make_folder


@dataclass(frozen=True, slots=True)
class Record:
    report: RunnerReport
    handle: str = ""  # the launcher's; a runner is let go only once this is on disk
    program: str = ""
    work_folder: str = ""
    browsers: str = ""

    @property
    def leases(self) -> tuple[str, ...]:
        return self.program, self.work_folder, self.browsers


_FORMAT = TypeAdapter(Record)
_FILENAME = "record.json"


def save_record(folder: Path, record: Record) -> None:
    # Not synced: what loses the page cache ends the runner too, and a folder with no record is removed.
    make_folder(folder)
    draft = folder / "record.draft"
    draft.write_bytes(_FORMAT.dump_json(record))
    draft.replace(folder / _FILENAME)


def load_record(folder: Path) -> Record | None:
    try:
        return _FORMAT.validate_json((folder / _FILENAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
