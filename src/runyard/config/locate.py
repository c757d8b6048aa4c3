"""Finding and reading the config file. Quick commands stop here, so it imports nothing slow."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from platformdirs import user_config_path
from platformdirs.unix import Unix

from runyard.config.errors import ConfigError

MAX_FILE_KB = 256


def find_state_dir(file: Path | None) -> Path:
    file = find_config_file(file)
    written = read_document(file).get("state_dir")
    try:
        return default_state_dir() if written is None else resolve_path(written, file)
    except ValueError as error:
        raise ConfigError(file, [("state_dir", str(error))]) from None


def default_state_dir() -> Path:
    # Also on macOS, whose own place is "Application Support": work folders are in here, and the runner
    # passes the path of each step's script to the shell unquoted.
    return Unix("runyard").user_state_path


def default_config_file() -> Path:
    return user_config_path("runyard") / "config.toml"


def find_config_file(file: Path | None) -> Path | None:
    """A file that the user named is returned even if it is missing, so that reading it fails."""
    if named := file or os.environ.get("RUNYARD_CONFIG"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    default = default_config_file()
    return default if os.path.lexists(default) else None


def read_document(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        return _parse(_read_text(file))
    except OSError as error:
        problem = f"it cannot be read ({error.strerror}); check its path and its permissions"
    except ValueError as error:
        problem = str(error)
    raise ConfigError(file, [("", problem)])


def resolve_path(written: object, file: Path | None) -> Path:
    if not isinstance(written, str) or not written.strip() or not written.isprintable():
        raise ValueError('must be a path in quotes, such as "~/runyard"')
    try:
        path = Path(written).expanduser()
    except RuntimeError:
        raise ValueError(f"the home folder in {written!r} is not known; write the full path") from None
    return Path(os.path.abspath(file.parent / path if file else path))


def _read_text(file: Path) -> str:
    limit = MAX_FILE_KB * 1024
    with file.open("rb") as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is over the limit of {MAX_FILE_KB} KB; check that it is the config file")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last_line = text.rstrip().count("\n") + 1
        detail = str(error).replace("(at end of document)", f"(at the end, line {last_line})")
        raise ValueError(f"it is not valid TOML: {detail}{_likely_cause(text, detail)}") from None
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None


def _likely_cause(text: str, detail: str) -> str:
    """What pasting and word processors leave, which the parser only calls invalid. It may hold a secret, so
    the line is never quoted."""
    place = re.search(r"line (\d+), column (\d+)", detail)
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :].rstrip("\r") if place else ""
    if rest.startswith("```"):
        return "; remove the line of backticks"
    if text.startswith("{\\rtf"):
        return "; save it as plain text, not rich text"
    if rest.startswith("\r"):
        return "; save it with Unix or Windows line endings"
    if not rest[:1].isascii() and not rest[0].isalpha():
        return f"; there is a {unicodedata.name(rest[0], 'special character').lower()}, so type that anew"
    if detail.startswith("Invalid value") and rest[:1].isalpha():
        return "; put text in double quotes, and write true and false in lower case"
    return ""
