from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, counted, report

if TYPE_CHECKING:
    from runyard.config.settings import Settings

app = App(name="store", help="Back the store up, and move it to PostgreSQL.")


@app.command
def copy(
    *,
    backup: Annotated[
        Path | None, Parameter(name="--from", help="A backup to restore, in place of the store in state_dir.")
    ] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Copy the fleet in state_dir to the empty database at store.url. Stop runyard first."""
    from runyard.app.stores.copies import copy_to_postgresql

    with _settings(config) as settings:
        report({"rows": copy_to_postgresql(settings, backup)}, _copied, json)


@app.command
def backup(
    file: Annotated[Path, Parameter(help="A new file.")], /, *, config: ConfigFile = None, json: Json = False
) -> None:
    """Write the whole store to one file, whether or not runyard is running."""
    from runyard.app.stores.copies import back_up

    with _settings(config) as settings:
        back_up(settings, file)
    written = {"file": str(file), "bytes": file.stat().st_size}
    report(
        written,
        lambda _: [f"Wrote {file}. It holds the API token and the controllers' TLS key: keep it private."],
        json,
    )


def _copied(result: Document) -> list[str]:
    rows = result["rows"]
    return [
        f"Copied and compared {counted(sum(rows.values()), 'row')}, with {counted(rows['jobs'], 'job')} "
        f"and {counted(rows['host_credentials'], 'host')}.",
        "Start runyard. Never start it on the old store again: two fleets would have one id.",
    ]


@contextmanager
def _settings(config: Path | None) -> Iterator["Settings"]:
    from runyard.app.errors import CannotStart
    from runyard.config.load import load_settings
    from runyard.core.journal import Unwritable
    from runyard.store.database import StoreError

    settings = load_settings(config)
    try:
        yield settings
    except (CannotStart, StoreError, Unwritable) as error:
        raise Failure(str(error)) from None
    except OSError as error:
        raise Failure(f"Cannot use {error.filename} ({error.strerror}).") from None
