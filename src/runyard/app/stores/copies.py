"""Opening the fleet's store, moving it to PostgreSQL, and backing it up."""

import os
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import structlog

from runyard.app import state_dir
from runyard.app.stores.url import has_password
from runyard.config import state_files
from runyard.config.settings import Settings
from runyard.store.controllers import Shared
from runyard.store.copying import add_secrets, copy_store
from runyard.store.database import FILE_NAME, Database, NoStore, StoreError
from runyard.store.sqlite import Sqlite, copy_file

log = structlog.get_logger()

_SECRET_FILES = {Shared.IDENTITY: state_files.IDENTITY, Shared.API_TOKEN: state_files.TOKEN}


def open_store(settings: Settings) -> Database:
    """It makes no new fleet in PostgreSQL beside one that is still to be copied. Raises `StoreError`."""
    folder, url = settings.state_dir, settings.store_url
    if url and has_password(url) and settings.file and settings.file.stat().st_mode & 0o004:
        fix = "Run `chmod 600` on it, or use ?passfile=PATH"
        log.warning("anyone here can read the store's password", file=str(settings.file), fix=fix)
    if url and (folder / FILE_NAME).exists():
        try:
            Database.existing(folder, url).close()
        except NoStore as error:
            raise StoreError(
                f"{error} Bring the fleet in {folder / FILE_NAME} there with `runyard store copy`, "
                "or move that file away to start a new one."
            ) from None
    return Database.open(folder, url)


def copy_to_postgresql(settings: Settings, backup: Path | None) -> dict[str, int]:
    """Returns each table's rows. Raises `StoreError`, `Unwritable`, `CannotStart` or OSError."""
    folder = settings.state_dir
    if settings.store_url is None:
        raise StoreError("There is nowhere to copy to. Set store.url in the config first.")
    with ExitStack() as stack:
        target = stack.enter_context(closing(Database(folder / FILE_NAME, settings.store_url)))
        if backup:  # opening may migrate it, and a backup must stay as it is
            Sqlite(backup).check_readable()
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            copy_file(backup, folder / FILE_NAME)
        try:
            Database.existing(folder).close()
        except NoStore:
            raise StoreError(f"There is no fleet to copy in {backup or folder / FILE_NAME}.") from None
        if not backup:
            stack.enter_context(state_dir.claim(folder))
        source = stack.enter_context(closing(Database.open(folder)))
        return copy_store(source, target, _secrets_in(folder))


def back_up(settings: Settings, file: Path) -> None:
    """To a new SQLite file, whole or not at all. Raises `StoreError`, `Unwritable` or OSError."""
    if not file.parent.is_dir():
        raise StoreError(f"There is no folder {file.parent}. Make it, or name another.")
    if os.path.lexists(file):
        raise StoreError(f"{file} exists. Name a new file.")
    with (
        closing(Database.existing(settings.state_dir, settings.store_url)) as source,
        tempfile.TemporaryDirectory(prefix=".draft-", dir=file.parent) as folder,
    ):
        draft = Path(folder, FILE_NAME)
        draft.touch(0o600)
        if source.backend.is_shared:
            with closing(Database(draft)) as target:
                copy_store(source, target, {})
        else:
            copy_file(source.file, draft)
            with closing(Database.open(draft.parent)) as target, target.writing() as connection:
                add_secrets(connection, _secrets_in(settings.state_dir))
        draft.rename(file)


def _secrets_in(folder: Path) -> dict[Shared, str]:
    found = {}
    for name, file_name in _SECRET_FILES.items():
        with suppress(FileNotFoundError):
            if secret := (folder / file_name).read_text().strip():
                found[name] = secret
    return found
