"""Whether the Lambda is at work, and waking it. Each function may raise one of `AWS_ERRORS`."""

import time

from runyard.aws.account import Account
from runyard.aws.table import Table, key

LEASE_KEY = key("stack", "lease")


def lease_holder(account: Account) -> str | None:
    table = Table(account)
    lease = table.client.get_item(TableName=table.name, Key=LEASE_KEY, ConsistentRead=True).get("Item")
    return lease["holder"]["S"] if lease and time.time() < float(lease["held_until"]["N"]) else None


def wake_controller(account: Account) -> None:
    """Call it after storing an event. A controller looks at the queue after it gives up the lease, so one of
    the two sees the other."""
    if lease_holder(account) is None:
        account.client("lambda").invoke(
            FunctionName=account.names.controller_function,
            InvocationType="Event",
            Payload=b'{"source":"wake"}',
        )
