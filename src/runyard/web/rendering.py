"""Templates into HTML, off the event loop. Whatever is put into one is escaped."""

import asyncio
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlencode

if TYPE_CHECKING:
    from jinja2 import Environment


async def render(template: str, /, **context: object) -> str:
    return await asyncio.to_thread(_render, template, context)


def _render(template: str, context: dict[str, object]) -> str:
    # A name from outside may hold half of a surrogate pair, which cannot be sent.
    return _environment().get_template(template).render(context).encode(errors="replace").decode()


@cache
def _environment() -> "Environment":
    # A controller whose dashboard nobody opens does not pay for it.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from runyard.insight.wording import explain

    environment = Environment(
        loader=PackageLoader("runyard.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"default": asdict, "separators": (",", ":")}
    environment.filters |= {"span": span, "number": _number, "share": _share, "usd": _usd}
    environment.globals |= {"explain": explain, "address": address}
    return environment


def address(path: str, chosen: dict[str, object] | None = None, /, **changes: object) -> str:
    given = {name: value for name, value in ((chosen or {}) | changes).items() if value}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def span(seconds: float | None) -> str:
    if seconds is None:
        return _NONE
    if round(seconds, 1) < 10:
        return f"{max(seconds, 0):.1f} s".replace(".0", "")
    whole = round(seconds)
    for size, unit, part_size, part in ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if whole >= size:
            rest = whole % size // part_size
            return f"{whole // size} {unit}" + (f" {rest} {part}" if rest else "")
    return f"{whole} s"


_NONE = "\N{EN DASH}"


def _number(value: float | None, places: int = 0) -> str:
    return _NONE if value is None else f"{value:,.{places}f}"


def _share(fraction: float | None) -> str:
    return (
        _NONE
        if fraction is None
        else f"{fraction:.{1 if 0 < fraction < 0.0995 or 0.99 < fraction < 1 else 0}%}"
    )


def _usd(amount: float | None) -> str:
    return _NONE if amount is None else f"${amount:,.2f}"
