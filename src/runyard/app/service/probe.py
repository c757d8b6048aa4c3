"""Reads the settings as `up` would. It runs as a program, with the user and the environment that `up` had."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from pydantic import TypeAdapter

from runyard.app.stores.url import has_password
from runyard.config.editing import Draft, KeyPath
from runyard.config.errors import ConfigError
from runyard.config.load import load_settings
from runyard.config.locate import default_config_file
from runyard.config.settings import Address, Settings
from runyard.github.connection import Connection
from runyard.github.credentials import CredentialError, find_credential, read_secret_file
from runyard.host.account import account_of

PASSFILE = ("store", "passfile")  # no setting of its own, but a part of store.url
PASSFILE_IN_URL = re.compile(r"(?<=[?&]passfile=)[^&]+")

_OF_A_SESSION = ("USER", "LOGNAME", "HOME", "SHELL", "PATH", "TMPDIR", "XDG_RUNTIME_DIR")


@dataclass(frozen=True, slots=True)
class Question:
    config: Path | None
    repos: tuple[str, ...] = ()
    with_secrets: bool = False


@dataclass(frozen=True, slots=True)
class Secret:
    key: KeyPath  # the setting that will name its file
    text: str = field(repr=False)
    source: str  # in words
    file: Path | None


@dataclass(frozen=True, slots=True)
class Reading:
    file: Path | None
    text: str = field(repr=False)
    state_dir: Path
    host_name: str
    run_as: str | None
    runner_dir: Path | None
    in_process: bool
    agents_listen: Address | None
    served: list[str]
    new_repos: list[str]  # of the command line alone
    secrets: list[Secret]
    environment: dict[str, str] = field(repr=False)  # locale, proxies and certificates


@dataclass(frozen=True, slots=True)
class Answer:
    default_file: Path
    reading: Reading | str  # or why there is none


QUESTION, ANSWER = TypeAdapter(Question), TypeAdapter(Answer)


def _read(question: Question) -> Reading:
    settings = load_settings(question.config, question.repos)
    served, in_file = (
        {*policy.repos, *policy.orgs, *(f"{owner}/*" for owner in policy.owners)}
        for policy in (settings.policy, load_settings(question.config).policy)
    )
    host, inherited = settings.host, account_of(os.geteuid()).environment({})
    return Reading(
        settings.file,
        Draft(settings.file).original,
        settings.state_dir,
        host.spec.name,
        host.run_as,
        host.runner_dir,
        host.in_process,
        settings.agents.listen,
        sorted(served),
        sorted(served - in_file),
        [*_secrets(settings), *store_secrets(settings)] if question.with_secrets and served else [],
        {name: text for name, text in inherited.items() if name not in _OF_A_SESSION and name[0] != "_"},
    )


def _secrets(settings: Settings) -> Iterator[Secret]:
    github = settings.github
    credential = find_credential(github)
    if github.app:
        yield _in_file(("github", "app", "private_key_file"), github.app.private_key_file)
    else:
        token = asyncio.run(credential.token(cast(Connection, None), ""))  # only an App's needs a connection
        yield Secret(("github", "token_file"), token, credential.source, github.token_file)
    if github.webhook_secret_file:
        yield _in_file(("github", "webhook_secret_file"), github.webhook_secret_file)
    if settings.alerts.urls_file:
        yield _in_file(("alerts", "urls_file"), settings.alerts.urls_file)


def store_secrets(settings: Settings) -> Iterator[Secret]:
    """Whoever can open the store can command the hosts, and a service's config is readable by all."""
    url = settings.store_url or ""
    if has_password(url):
        fix = "jobs could read its password; move that to a file, and add ?passfile=PATH to the URL"
        raise ConfigError(settings.file, [("store.url", fix)])
    if named := PASSFILE_IN_URL.search(url):
        yield _in_file(PASSFILE, Path(unquote(named[0])).absolute())


def _in_file(key: KeyPath, file: Path) -> Secret:
    return Secret(key, read_secret_file(file, ".".join(key)), str(file), file)


def main() -> None:
    try:
        reading: Reading | str = _read(QUESTION.validate_json(sys.stdin.read()))
    except (ConfigError, CredentialError, OSError) as error:
        reading = str(error)
    sys.stdout.buffer.write(ANSWER.dump_json(Answer(default_config_file(), reading)))


if __name__ == "__main__":
    main()
