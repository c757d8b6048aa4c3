"""A `fleet.env`, the shell-style settings of an older fleet, as keys of the config. It is never executed."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables
from pydantic import ValidationError

from runyard.config import values
from runyard.config.errors import ConfigError
from runyard.config.fields import Context
from runyard.config.locate import MAX_FILE_KB
from runyard.config.messages import describe
from runyard.config.schema import ConfigFile
from runyard.core.jobs import is_repo, owner_of
from runyard.core.rules import Mode

FILE_NAME = "fleet.env"

_TIER_TIMERS = (
    *("resume_after_s", "queue_age_s", "drain_after_s", "primary_stale_s", "admit_resume_after_s"),
    *("self_drain_after_s", "self_resume_after_s", "self_min_hold_s", "self_min_open_s"),
)
_NUMBERS = {
    "FLEET_ADMIT_MAX_WAIT_S": "admission.max_wait_s",
    "FLEET_ADMIT_MIN_FREE_DISK_GB": "host.min_free_disk_gb",
    "FLEET_ADMIT_MIN_PLAIN_FREE_GB": "host.min_plain_free_gb",
    "FLEET_AGENT_AUTONOMY_S": "host.autonomy_s",
    "FLEET_CEILING": "autoscale.ceiling",
    "FLEET_MAX_TOTAL_RUNNERS": "autoscale.max_total_runners",
    "FLEET_LOAD_PER_CORE": "autoscale.load_per_core",
    "FLEET_MIN_FREE_DISK_GB": "autoscale.min_free_disk_gb",
    **{f"FLEET_TIERS_{timer.upper()}": f"tiers.{timer}" for timer in _TIER_TIMERS},
}
_MODES = {"FLEET_ADMIT_MODE": "admission.mode", "FLEET_TIERS_MODE": "tiers.mode"}
_REPO_LISTS = {
    "FLEET_TIERS_FLOOR_REPOS": "tiers.floor_repos",
    "FLEET_TIERS_PRIMARY_ONLY_REPOS": "tiers.primary_only_repos",
}
_SLOTS, _PARK = "FLEET_ADMIT_MAX_CONCURRENT", "FLEET_TIERS_PARK"
_PRIMARY, _STANDBYS = "FLEET_TIERS_PRIMARY_HOST", "FLEET_TIERS_STANDBY_HOSTS"
_SIMULATORS = "FLEET_SIMULATOR_RUNNERS"
_SIMULATOR_CAPS = ("FLEET_ADMIT_SIMULATOR_MAX_CONCURRENT", "FLEET_TIERS_SIMULATOR_CAP")
_KNOWN = frozenset(
    (*_NUMBERS, *_MODES, *_REPO_LISTS, _SLOTS, _PARK, _PRIMARY, _STANDBYS, _SIMULATORS, *_SIMULATOR_CAPS)
)
_MENTION = re.compile(rf"(?<!\w)({'|'.join(sorted(_KNOWN))})(?!\w)(?!:-|\}})", re.IGNORECASE)
_LOGIC = re.compile(r"(if|case|for|while|source|\.)\s")


@dataclass(frozen=True, slots=True)
class Converted:
    key: tuple[str, ...]
    value: object
    name: str  # in the file


@dataclass(frozen=True, slots=True)
class FleetEnv:
    settings: list[Converted] = field(default_factory=list)
    softened: list[str] = field(default_factory=list)  # keys that were `enforce`, and are `observe` here
    unconverted: list[str] = field(default_factory=list)  # names alone: their values may be secrets
    notes: list[str] = field(default_factory=list)


def read_fleet_env(file: Path, scopes: Collection[str]) -> FleetEnv:
    """`scopes`, the fleet's repos and organisations, give bare names an owner. Raises `ConfigError`."""
    conversion = _Conversion(scopes)
    conversion.read(_text_of(file))
    conversion.convert()
    if conversion.errors:
        raise ConfigError(file, [(f"line {line}", problem) for line, problem in sorted(conversion.errors)])
    return conversion.result


def _text_of(file: Path) -> str:
    limit = MAX_FILE_KB * 1024
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(limit + 1)
    except OSError as error:
        problem = f"it cannot be read ({error.strerror}); check its path and its permissions"
    except UnicodeDecodeError:
        problem = "it is not UTF-8; save it as UTF-8"
    else:
        if len(text) > limit:
            problem = f"it is over the limit of {MAX_FILE_KB} KB; check that it is the {FILE_NAME}"
        elif "\0" in text:
            problem = "it is not UTF-8; save it as UTF-8"
        else:
            return text
    raise ConfigError(file, [("", problem)])


class _Conversion:
    def __init__(self, scopes: Collection[str]) -> None:
        self.result = FleetEnv()
        self.errors: list[tuple[int, str]] = []
        self._scopes = scopes
        self._texts: dict[str, str] = {}
        self._lines: dict[str, int] = {}
        self._room = MAX_FILE_KB * 1024  # for all values, with their variables filled in

    def read(self, text: str) -> None:
        for binding in parse_stream(io.StringIO(text)):
            written = binding.original.string.lstrip()
            line = binding.original.line + binding.original.string.removesuffix(written).count("\n")
            name, value = binding.key, binding.value
            if name and value is not None and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                self._assign(line, name, value)
            elif binding.error or name:
                self._skip(line, written)
        self.result.unconverted.extend(sorted(self._texts.keys() - _KNOWN))

    def _assign(self, line: int, name: str, value: str) -> None:
        if name not in _KNOWN and name.upper() in _KNOWN:
            self.errors.append((line, f"{name} is not {name.upper()} to a shell; use capitals, or remove it"))
        elif hidden := _MENTION.search(value):
            fix = "close the quote, or give each setting a line of its own"
            self.errors.append((line, f"the value of {name} runs on into {hidden[1]}; {fix}"))
        elif self._room >= 0:
            self._resolve(line, name, value)

    def _resolve(self, line: int, name: str, value: str) -> None:
        """Against the file alone, so that the result does not depend on who runs this."""
        parts = [atom.resolve(self._texts) for atom in parse_variables(value)]
        self._room -= sum(map(len, parts))
        if self._room < 0:
            self.errors.append((line, f"the variables expand to over {MAX_FILE_KB} KB; write shorter values"))
            return
        self._texts[name], self._lines[name] = "".join(parts).strip(), line
        if name in _KNOWN and value.strip() and not self._texts[name]:
            self.errors.append((line, f"{name} needs a variable from elsewhere; write the value itself"))

    def _skip(self, line: int, written: str) -> None:
        if _LOGIC.match(written) or (_MENTION.search(written) and not written.startswith("export FLEET_")):
            self.errors.append((line, "this file is read, not run; leave only NAME=value lines in it"))
        elif "=" in written and (hidden := _MENTION.search(written)):
            self.errors.append((line, f'{hidden[1]} cannot be read; write NAME="value", with both quotes'))
        else:
            self.result.notes.append(f"Line {line} is not NAME=value, and was skipped.")

    def convert(self) -> None:
        simple: dict[str, tuple[str, Callable[[str], object]]] = {
            **{name: (key, partial(self._mode, key)) for name, key in _MODES.items()},
            _SLOTS: ("host.slots", _slots),
            **{name: (key, _number) for name, key in _NUMBERS.items()},
            **{name: (key, self._repos) for name, key in _REPO_LISTS.items()},
            _PARK: ("tiers.park", _switch),
        }
        for name, (key, parse) in simple.items():
            if (value := self._value(name, parse)) is not None:
                self._set(name, key, value)
        self._tier_order()
        self._simulator_lane()

    def _tier_order(self) -> None:
        primary = self._value(_PRIMARY, values.name)
        standbys = self._value(_STANDBYS, lambda text: [values.name(each) for each in _words(text)]) or []
        if primary:
            self._set(_PRIMARY, "tiers.order", list(dict.fromkeys([primary, *standbys])))
        elif standbys and not self._texts.get(_PRIMARY):
            self._fail(_STANDBYS, f"needs a primary to stand by for; add {_PRIMARY}")

    def _simulator_lane(self) -> None:
        patterns = self._value(_SIMULATORS, _words)
        caps = {name: cap for name in _SIMULATOR_CAPS if (cap := self._value(name, _number))}
        if patterns and caps:
            name, slots = next(iter(caps.items()))
            self._set(name, "host.lanes.simulator", {"slots": slots, "runner_names": patterns})
            if len(set(caps.values())) > 1:
                self.result.notes.append(
                    f"A lane has one cap, so {name} was taken over {_SIMULATOR_CAPS[1]}."
                )
        elif patterns or caps:
            self.result.unconverted.extend(caps or [_SIMULATORS])
            self.result.notes.append(f"There is no simulator lane without both {_SIMULATORS} and a cap.")

    def _mode(self, key: str, text: str) -> str:
        mode = values.mode(text)
        if mode is Mode.ENFORCE:  # the old system may still be enforcing, and two must not
            self.result.softened.append(key)
            mode = Mode.OBSERVE
        return mode.value

    def _repos(self, text: str) -> list[str]:
        return list(dict.fromkeys(values.exact_repo(self._with_owner(word), None) for word in _words(text)))

    def _with_owner(self, word: str) -> str:
        if "/" in word:
            return word
        same_name = {scope for scope in self._scopes if is_repo(scope) and scope.endswith(f"/{word.lower()}")}
        owners = set(map(owner_of, same_name or self._scopes))
        if len(owners) != 1:
            raise ValueError(f'names {word!r}, whose owner is not clear; write "OWNER/{word}"')
        return f"{owners.pop()}/{word}"

    def _value(self, name: str, parse: Callable[[str], Any]) -> Any:
        """None if it is unset, empty or wrong."""
        if not (text := self._texts.get(name)):
            return None
        try:
            if re.search(r"[$`=;()\\\"'‘’“”]", text):  # noqa: RUF001
                raise ValueError("has shell code or a stray quote; write the value itself, in plain quotes")
            return parse(text)
        except ValueError as error:
            self._fail(name, str(error))
            return None

    def _set(self, name: str, dotted: str, value: object) -> None:
        key = tuple(dotted.split("."))
        for problem in _problems(key, value):
            self._fail(name, problem)
        self.result.settings.append(Converted(key, value, name))

    def _fail(self, name: str, problem: str) -> None:
        self.errors.append((self._lines[name], f"{name} {problem}"))


def _problems(key: tuple[str, ...], value: object) -> Iterator[str]:
    for name in reversed(key):
        value = {name: value}
    try:
        ConfigFile.model_validate(value, context=Context(None, None))
    except ValidationError as invalid:
        yield from (message for _, message in describe(invalid))


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?|\.[0-9]+", text):
        raise ValueError("must be a number with no unit, sign or comma, such as 3 or 1.5")
    return int(float(text)) if float(text).is_integer() else float(text)


def _slots(text: str) -> float:
    if not (slots := _number(text)):
        raise ValueError("is 0, which here would stop every job; write 1 or more, or remove it")
    return slots


def _switch(text: str) -> bool:
    on = text.lower() in ("1", "true", "yes", "on")
    if not on and text.lower() not in ("0", "false", "no", "off"):
        raise ValueError("must be 1 or 0")
    return on
