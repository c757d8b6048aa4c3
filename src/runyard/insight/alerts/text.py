"""Alerts as a message. Chat services have no common way to escape text, so markup becomes look-alikes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from runyard.insight.alerts.life import SAYS, Alert, Stage

LISTED = 5  # services cut a long message short
_LONGEST_PART = 240
_FULL_WIDTH = 0xFEE0  # added to an ASCII sign, it gives its wide form
# Mentions, tags, links, emphasis, emoji codes and bots' commands. Inside a word, `_` means nothing.
_MARKUP = re.compile(r"[@<>&\[\]*`~|#\\!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<!\S)/")


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    body: str
    is_good_news: bool


TEST_MESSAGE = Message("runyard: a test", "Alerts will arrive here.", True)


def message(alerts: Sequence[Alert]) -> Message:
    """One for all, since two hundred hosts can fail together."""
    opened = [alert for alert in alerts if alert.stage is Stage.OPEN]
    closed = [alert for alert in alerts if alert.stage is not Stage.OPEN]
    lines = [_line(alert) for alert in (*opened, *closed)[:LISTED]]
    if len(alerts) > LISTED:
        lines.append(f"And {len(alerts) - LISTED} more: see the dashboard.")
    title = _headline(alerts[0]) if len(alerts) == 1 else f"{len(opened)} opened, {len(closed)} over"
    return Message(f"runyard: {title}", "\n".join(lines), not opened)


def _headline(alert: Alert) -> str:
    over = "" if alert.stage is Stage.OPEN else "Over: "
    return over + SAYS[alert.kind] + (f" ({_as_text(alert.about)})" if alert.about else "")


def _line(alert: Alert) -> str:
    if alert.closed_at is not None:
        return (
            f"{_headline(alert)}, after {((alert.well_since or alert.closed_at) - alert.since) / 60:.0f} min."
        )
    return _headline(alert) + (f": {_as_text(alert.detail)}" if alert.detail else "") + f". {alert.fix}."


def _as_text(outside: str) -> str:
    seen = (" " if unicodedata.category(each)[0] in "CZ" else each for each in outside[:_LONGEST_PART])
    return _MARKUP.sub(lambda sign: chr(ord(sign[0]) + _FULL_WIDTH), "".join(seen))
