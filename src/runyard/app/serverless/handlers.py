"""The stack's two functions. The webhook's must answer GitHub from a cold start, so it imports little."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

from runyard.app.serverless.doorbell import Doorbell
from runyard.aws.account import Account


class Context(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


def webhook(event: Mapping[str, Any], context: object) -> dict[str, object]:
    status, says = _doorbell(_account()).ring(event)
    return {"statusCode": status, "headers": {"content-type": "text/plain"}, "body": says}


def controller(event: Mapping[str, Any], context: Context) -> dict[str, str]:
    from runyard.app.serverless.duty import report_for_duty

    time_left_s = context.get_remaining_time_in_millis() / 1000
    return {"ended": report_for_duty(_account(), event.get("source") == "schedule", time_left_s).value}


def _account() -> Account:
    """Clients are slow to make, and good for as long as what they were made from stays the same."""
    made_from = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
    return _account_of(os.environ["RUNYARD_STACK"], made_from)


@lru_cache(maxsize=1)
def _account_of(stack: str, _made_from: object) -> Account:
    return Account(stack, os.environ.get("AWS_REGION"))


_doorbell = lru_cache(maxsize=1)(Doorbell)
