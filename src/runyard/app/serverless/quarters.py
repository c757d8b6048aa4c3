"""What a Lambda keeps while it is warm. GitHub's client has the ETags, which make a sweep free of quota."""

import asyncio
import atexit
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from runyard.aws.account import Account, AwsError
from runyard.aws.stack.secrets import GITHUB, read_secret
from runyard.config.load import load_settings
from runyard.config.whole_files import write_whole
from runyard.github.client import GitHub
from runyard.github.credentials import find_credential


class Quarters:
    def __init__(self, config: str, secret: str) -> None:
        self.made_from = config, secret
        self._folder = tempfile.TemporaryDirectory(prefix="runyard-")
        self.settings = load_settings(_write_files(Path(self._folder.name), config, secret))
        self.github = GitHub(self.settings.github.url, find_credential(self.settings.github))
        self.runner = asyncio.Runner(
            loop_factory=asyncio.new_event_loop
        )  # its connections belong to one loop

    def close(self) -> None:
        with self.runner, self._folder:
            self.runner.run(self.github.__aexit__())


_vacant: list[Quarters] = []


@contextmanager
def quarters(account: Account, config: str) -> Iterator[Quarters]:
    """Raises `AwsError`, `ConfigError` or `CredentialError`."""
    if (secret := read_secret(account, GITHUB)) is None:
        raise AwsError(f"{account.names.secret(GITHUB)} is missing. Run `runyard aws deploy`.")
    found = _vacant.pop() if _vacant else None
    if found and found.made_from != (config, secret):
        found.close()
        found = None
    found = found or Quarters(config, secret)
    try:
        yield found
    finally:
        _vacant.append(found)


@atexit.register
def _vacate() -> None:
    while _vacant:
        _vacant.pop().close()


def _write_files(folder: Path, config: str, secret: str) -> Path:
    """The settings name the credential by a file, and this machine runs no job."""
    document, secret_file = tomlkit.parse(config).unwrap(), folder / "github"
    github = document.setdefault("github", {})
    if "app" in github:
        github["app"]["private_key_file"] = str(secret_file)
    else:
        github["token_file"] = str(secret_file)
    document |= {"state_dir": str(folder), "host": {"name": "lambda", "slots": 0}}
    write_whole(secret_file, secret.encode(), 0o600, durable=False)
    (file := folder / "config.toml").write_text(tomlkit.dumps(document), encoding="utf-8")
    return file
