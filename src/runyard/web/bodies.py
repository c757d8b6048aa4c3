"""What the bodies of requests are made of."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from runyard.config import values


class Body(BaseModel):
    """Strict, since a misspelt `pool` would else mean every pool, and a `force` of 1 would end jobs."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


def _usable(longest: int, may_be_empty: bool = False) -> tuple[object, ...]:
    """The description has the pattern, and a refusal has it in words."""
    pattern = f"^([A-Za-z0-9][A-Za-z0-9._-]{{0,{longest - 1}}}){'?' * may_be_empty}$"

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(
                f"use up to {longest} letters, digits, '-', '_' and '.', starting with a letter or digit"
            )
        return text

    return Field(json_schema_extra={"pattern": pattern}), AfterValidator(check)


HostName = Annotated[str, *_usable(values.MAX_NAME_LENGTH), AfterValidator(values.name)]
TokenName = Annotated[str, *_usable(64)]
RunnerName = Annotated[str, *_usable(64, may_be_empty=True)]
# To JSON, 4.0 is a whole number.
WHOLE = BeforeValidator(
    lambda given: int(given) if isinstance(given, float) and given.is_integer() else given
)
