"""What the history's entries call for in AWS: metrics, and the logs of failed boots. The loop never waits."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import structlog

from runyard.aws.account import AWS_ERRORS, Account
from runyard.aws.boot_logs import save_boot_log
from runyard.aws.names import METRICS_NAMESPACE
from runyard.core.history import Counted, Entry, InstanceRecord
from runyard.core.reasons import Reason
from runyard.threads import aside

log = structlog.get_logger()

TRY_AFTER_S = (0, 10, 50)  # EC2 posts the console a little after the power has gone


class Aftermath:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_done(self) -> bool:
        return not self._tasks

    def note(self, entry: Entry) -> None:
        if isinstance(entry, Counted):
            self._begin(f"the metric {entry.metric}", partial(self._count, entry))
        elif isinstance(entry, InstanceRecord) and entry.reason is Reason.NEVER_REPORTED:
            self._begin(f"the boot log of {entry.id}", partial(save_boot_log, self._account, entry.id))

    def give_up(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _begin(self, what: str, attempt: Callable[[], bool]) -> None:
        task = asyncio.create_task(_persist(what, attempt))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _count(self, counted: Counted) -> bool:
        datum = {
            "MetricName": counted.metric.value,
            "Dimensions": [{"Name": "Stack", "Value": self._account.names.stack}],
            "Timestamp": datetime.fromtimestamp(counted.at, UTC),
            "Value": counted.count,
            "Unit": "Count",
        }
        self._account.client("cloudwatch").put_metric_data(Namespace=METRICS_NAMESPACE, MetricData=[datum])
        return True


async def _persist(what: str, attempt: Callable[[], bool]) -> None:
    evidence = "there is none"
    for wait_s in TRY_AFTER_S:
        await asyncio.sleep(wait_s)
        try:
            if await aside(attempt):
                return
        except AWS_ERRORS as error:
            evidence = str(error)
    log.warning("not saved in AWS", what=what, evidence=evidence)
