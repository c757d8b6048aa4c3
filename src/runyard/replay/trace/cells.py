"""Ids, times and names as they stand in CSV cells. A reader's ValueError says what is wrong and the fix."""

import re
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property

_ID = re.compile(
    r"'?(\d{1,19}|\d{1,3}([,.' \xa0\u202f])(?!000$)\d{3}|\d{1,3}([,.' \xa0\u202f]\d{3}){2,5})([.,]00?)?"
)
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?E\+?(\d{1,2})", re.IGNORECASE)

_TIME = re.compile(
    r"'?(?P<date>.{8,30}?)(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC|GMT|(?P<offset>[+-]\d\d(?::?\d\d)?))?"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[A-Z]*"
_DAY_THEN_NAME = re.compile(rf"(?P<day>\d\d?)[- ]{_MONTH}[- ](?P<year>\d{{4}})")
_NAME_THEN_DAY = re.compile(rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})")
_TIME_FIX = "Write times as 2026-01-31T09:30:05Z, or use the file as it was before a spreadsheet saved it."

# What a spreadsheet would evaluate, or turn into a number or a date.
_NOT_TEXT = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20]|\d[\d.,:/%eE+-]*\Z")
# A spreadsheet set to split on semicolons or tabs starts a new cell in the middle of ours.
_INNER_CELL = re.compile(r"""(?<=[;\t\r\n])(?=['" ]*[=+\-@])""")
_INNER_GUARD = re.compile(r"""(?<=[;\t\r\n])'(?=['" ]*[=+\-@])""")


def read_id(cell: str) -> int:
    if cell.isdecimal() and len(cell) < 20:
        return int(cell)
    cell = cell.strip()
    if match := _ID.fullmatch(cell):
        return int(re.sub(r"\D", "", match[1]))
    if match := _SCIENTIFIC.fullmatch(cell):
        digits = match[1] + (match[2] or "")
        if len(digits) == int(match[3]) + 1:
            return int(digits)
        raise ValueError(
            "was rounded by a spreadsheet. Open the original file, format the id columns as text "
            "or as numbers without decimals, and save it again."
        )
    raise ValueError("is not an id. Write the whole number that GitHub gave it.")


class TimeReader:
    """Reads the times of one file. Those without a zone are UTC."""

    def __init__(self, all_times: Callable[[], Iterable[str]]) -> None:
        self._all_times = all_times

    def read(self, cell: str) -> float | None:
        if cell.endswith("Z") and cell[19:20] in ("Z", "."):
            try:
                return datetime.fromisoformat(cell).timestamp()
            except ValueError:
                pass  # explained below
        if not cell.strip():
            return None
        match = _split_time(cell)
        if not match:
            raise ValueError(f"is not a date with a time of day. {_TIME_FIX}")
        if not match["second"]:
            raise ValueError(f"has lost its seconds. {_TIME_FIX}")
        year, month, day = self._date(match["date"])
        clock = f"{_hour(match):02}:{match['minute']}{match['second']}{match['offset'] or 'Z'}"
        try:
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}").timestamp()
        except ValueError:
            raise ValueError(f"is a time that does not exist. {_TIME_FIX}") from None

    def _date(self, text: str) -> tuple[str, str, str]:
        if match := _YEAR_FIRST.fullmatch(text):
            return match[1], match[2], match[3]
        if match := _YEAR_LAST.fullmatch(text):
            first, separator, second, year = match.groups()
            orders = self._day_first_seen or ({True} if separator == "." else set())
            if len(orders) != 1:
                raise ValueError(f"could have the day or the month first. {_TIME_FIX}")
            return (year, second, first) if True in orders else (year, first, second)
        if match := _DAY_THEN_NAME.fullmatch(text) or _NAME_THEN_DAY.fullmatch(text):
            return match["year"], str(_MONTHS.index(match["month"]) + 1), match["day"]
        raise ValueError(f"has no date with a four-digit year. {_TIME_FIX}")

    @cached_property
    def _day_first_seen(self) -> set[bool]:
        """A day past the 12th, anywhere in the file, shows which way round its dates are."""
        dates = {match["date"] for match in map(_split_time, self._all_times()) if match}
        pairs = [(int(match[1]), int(match[3])) for match in map(_YEAR_LAST.fullmatch, dates) if match]
        return {first > 12 for first, second in pairs if max(first, second) > 12}


def _split_time(cell: str) -> re.Match[str] | None:
    return _TIME.fullmatch(" ".join(cell.upper().split()))


def _hour(time: re.Match[str]) -> int:
    hour = int(time["hour"])
    if not time["half"]:
        return hour
    if hour > 12:
        raise ValueError(f"mixes the 12-hour and the 24-hour clock. {_TIME_FIX}")
    return hour % 12 + (12 if time["half"] == "PM" else 0)


def write_time(at: float | None) -> str:
    return "" if at is None else datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")


def read_text(cell: str) -> str:
    text = cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell.strip()
    return sys.intern(_INNER_GUARD.sub("", text))


def write_text(text: str) -> str:
    """An apostrophe keeps a cell text in a spreadsheet. `read_text` takes it off again."""
    cell = _INNER_CELL.sub("'", text)
    return f"'{cell}" if _needs_guard(cell) else cell


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    return bare != bare.strip() or bool(_NOT_TEXT.match(bare))


def read_labels(cell: str) -> tuple[str, ...]:
    labels = (label.strip() for label in read_text(cell).lower().split("|"))
    return tuple(label.replace("%7c", "|").replace("%25", "%") for label in labels if label)


def write_labels(labels: Iterable[str]) -> str:
    return write_text("|".join(label.replace("%", "%25").replace("|", "%7c") for label in labels))
