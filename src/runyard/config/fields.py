"""The kinds of value that the config file's tables are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationInfo

from runyard.config import hours, locate, values
from runyard.config.settings import Address
from runyard.core.rules import Mode

MOST_SLOTS = 10_000  # of one host, which may be a whole cluster


@dataclass(frozen=True, slots=True)
class Context:
    """What one value needs to know of the rest, so that it is checked even when others are wrong."""

    file: Path | None
    github_url: str | None


def _in_context(check: Callable[[Any, Context], object]) -> Callable[[Any, ValidationInfo], object]:
    def validate(written: Any, info: ValidationInfo) -> object:
        assert isinstance(info.context, Context)
        return check(written, info.context)

    return validate


def on_github(check: Callable[[str, str | None], str]) -> AfterValidator:
    return AfterValidator(_in_context(lambda text, context: check(text, context.github_url)))


def distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("names a host more than once; list each host once")
    return names


FilePath = Annotated[Path, PlainValidator(_in_context(lambda text, at: locate.resolve_path(text, at.file)))]
Name = Annotated[str, AfterValidator(values.name)]
LaneName = Annotated[str, AfterValidator(values.lane_name)]
Label = Annotated[str, AfterValidator(values.label)]
ExactRepo = Annotated[str, on_github(values.exact_repo)]
RepoOrWildcard = Annotated[str, on_github(values.repo_or_wildcard)]
ModeName = Annotated[Mode, PlainValidator(values.mode)]
Listen = Annotated[Address, PlainValidator(values.address)]
Hours = Annotated[hours.Window, PlainValidator(hours.window)]
Seconds = Annotated[float, Field(ge=0, le=7 * 86400)]
EnvName = Annotated[str, AfterValidator(values.env_name)]
EnvValue = Annotated[str, AfterValidator(values.env_value)]


class Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)
