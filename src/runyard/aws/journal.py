"""The journal in the stack's table, for the controller that has no disk."""

import json
import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.lease import LEASE_KEY
from runyard.aws.table import Table, key
from runyard.core.journal import Changes, Intent, LeaseLost, Saved, Stage, Unwritable

_PARTITION = "journal"
_CHANGES_AT_ONCE = 99  # a transaction has 100 items, and one is the check of the lease


class TableJournal:
    def __init__(self, account: Account) -> None:
        self._table = Table(account)
        self._lease = {"TableName": self._table.name, "Key": LEASE_KEY}

    def lead(self, holder: str, now: float, until: float) -> Saved | None:
        new_id = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(6))
        try:
            with _in_our_words():
                lease = self._table.client.update_item(
                    **self._lease,
                    UpdateExpression="SET holder = :holder, held_until = :until, "
                    "fleet = if_not_exists(fleet, :fleet) ADD epoch :one",
                    ConditionExpression="attribute_not_exists(holder) OR holder = :holder "
                    "OR held_until <= :now",
                    ExpressionAttributeValues={
                        ":holder": {"S": holder},
                        ":fleet": {"S": new_id},
                        ":until": _number(until),
                        ":now": _number(now),
                        ":one": _number(1),
                    },
                    ReturnValues="ALL_NEW",
                )["Attributes"]
                return self._load(lease["fleet"]["S"], int(lease["epoch"]["N"]))
        except LeaseLost:
            return None

    def renew(self, epoch: int, until: float) -> None:
        with _in_our_words():
            self._table.client.update_item(
                **self._lease,
                UpdateExpression="SET held_until = :until",
                ConditionExpression="epoch = :epoch",
                ExpressionAttributeValues={":epoch": _number(epoch), ":until": _number(until)},
            )

    def write(self, epoch: int, changes: Changes) -> None:
        """Atomic up to 99 changes. Beyond that, a crash may leave too much stored, but never too little."""
        bodies = {
            **{json.dumps(["intent", name]): _spelt(each) for name, each in changes.intents.items()},
            **{json.dumps(["timer", name]): _spelt(at) for name, at in changes.timers.items()},
        }
        deletes_last = sorted(bodies, key=lambda item: bodies[item] is None)
        writes = [self._change(item, bodies[item]) for item in deletes_last]
        check = self._lease | {
            "ConditionExpression": "epoch = :epoch",
            "ExpressionAttributeValues": {":epoch": _number(epoch)},
        }
        with _in_our_words():
            for start in range(0, len(writes) or 1, _CHANGES_AT_ONCE):
                self._table.client.transact_write_items(
                    TransactItems=[{"ConditionCheck": check}, *writes[start : start + _CHANGES_AT_ONCE]]
                )

    def _change(self, item: str, body: str | None) -> dict[str, Any]:
        place, table = key(_PARTITION, item), self._table.name
        if body is None:
            return {"Delete": {"TableName": table, "Key": place}}
        return {"Put": {"TableName": table, "Item": place | {"body": {"S": body}}}}

    def _load(self, fleet_id: str, epoch: int) -> Saved:
        intents, timers = [], {}
        for item, body in self._table.items(_PARTITION):
            (kind, name), stored = json.loads(item), json.loads(body)
            if kind == "timer":
                timers[name] = stored
            else:
                sets = {field: frozenset(stored[field]) for field in ("labels", "lanes")}
                intents.append(Intent(**stored | sets | {"stage": Stage(stored["stage"])}))
        intents.sort(key=lambda each: (each.created_at, each.name))
        return Saved(fleet_id, epoch, tuple(intents), timers)


def _number(value: float) -> dict[str, str]:
    return {"N": repr(value)}


def _spelt(value: Intent | float | None) -> str | None:
    if value is None:
        return None
    return json.dumps(asdict(value) if isinstance(value, Intent) else value, default=sorted)


@contextmanager
def _in_our_words() -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        causes = (getattr(error, "response", None) or {}).get("CancellationReasons", ())
        codes = {code_of(error), *(each.get("Code") for each in causes)}
        if codes & {"ConditionalCheckFailedException", "ConditionalCheckFailed"}:
            raise LeaseLost from None
        raise Unwritable(f"The stack's table cannot be written: {error}") from error
