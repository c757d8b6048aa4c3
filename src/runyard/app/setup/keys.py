"""A place for an App's key that jobs cannot read."""

import os
import tempfile
from pathlib import Path

from runyard.app.service.places import Configs
from runyard.app.setup.wishes import BadWish, Home, SetupError
from runyard.config.settings import Settings
from runyard.host.account import account_of


def is_installed(configs: Configs) -> bool:
    return configs.file != configs.host_file


def key_folder(home: Home, configs: Configs) -> Path:
    """It is ready to be written to, as is the config's: GitHub gives a key only once."""
    if home is Home.SERVICE:
        _check_roots_alone(configs)
    else:
        _check_no_jobs_as_me(configs.settings)
    # A file there belongs to the controller's user, as the folder does.
    folder = configs.settings.state_dir / "secrets" if is_installed(configs) else configs.file.parent
    for each in (folder, Path(os.path.realpath(configs.file)).parent):
        try:
            each.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=each).close()
        except OSError as error:
            raise SetupError(f"Cannot write in {each}: {error.strerror}. Give another --config.") from None
    return folder


def _check_no_jobs_as_me(settings: Settings) -> None:
    """By the host's folder, since its jobs and standing runners outlive the runyard that started them."""
    host = settings.state_dir / "host"
    if host.exists() and settings.host.run_as in (None, account_of(os.geteuid()).name):
        raise BadWish(
            "This machine has run jobs as you, and they could read the App's key. Run this as another user "
            f"or on another machine; or, if no job will run here again, remove {host}."
        )


def _check_roots_alone(configs: Configs) -> None:
    """`service install` reads the key as the config's user, and jobs may run as any user but root."""
    if os.geteuid() != 0:
        raise BadWish("A service's key must be out of reach of jobs from the start: run this with sudo.")
    if is_installed(configs):
        return
    file = Path(os.path.realpath(configs.file))
    nearest = next(path for path in (file, *file.parents) if path.exists())
    is_shared = nearest == file and (file.stat().st_mode & 0o077 or file.parent.stat().st_uid != 0)
    if is_shared or nearest.stat().st_uid != 0:
        raise BadWish(
            f"{file} is not root's alone, so a key beside it would not be either. To keep that config, run "
            "`sudo runyard service install` first, and then this again. To begin afresh, use `sudo -H`, "
            "or give a --config in a folder of root's."
        )
