"""One invocation of the controller function: whether to run a stint, and taking over from the last one."""

import secrets
import time

import structlog

from runyard.app.serverless.quarters import quarters
from runyard.app.serverless.roster import RELIEVED_WITHIN_S, Ending, offer_relief, read_roster
from runyard.app.serverless.stint import Stint, digest
from runyard.aws.account import Account
from runyard.aws.deployment import Deployment, load_deployment
from runyard.aws.lease import lease_holder
from runyard.aws.queues import Queue
from runyard.aws.table import Table
from runyard.insight.log import start_log

log = structlog.get_logger()

SPARE_S = 20.0  # of the invocation, for stopping in good order
WAIT_TO_RELIEVE_S = 20.0
LOOK_EVERY_S = 0.2


def report_for_duty(account: Account, scheduled: bool, time_left_s: float) -> Ending:
    start_log(as_json=True)
    ends_at = time.time() + max(time_left_s - SPARE_S, time_left_s / 2)
    deployment, events = load_deployment(account), Queue(account, account.names.events_queue)
    if not deployment.serverless:
        return Ending.NOT_OURS
    if holder := lease_holder(account):
        if not (scheduled and _relieve(account, holder)):
            return Ending.TAKEN
    elif scheduled and not _is_due(account, deployment) and not events.has_any(wait_s=0):
        return Ending.NOT_DUE
    with quarters(account, deployment.config) as home:
        while True:
            stint = Stint(account, deployment, home.settings, home.github, secrets.token_hex(8), ends_at)
            ending = home.runner.run(stint.serve())
            log.info("stint ended", how=ending.value)
            # An event that was stored while we held the lease has woken nobody.
            if ending is not Ending.RESTED or not events.has_any(wait_s=1):
                return ending


def _is_due(account: Account, deployment: Deployment) -> bool:
    roster = read_roster(Table(account))
    return time.time() >= roster.due_at or roster.deployment != digest(deployment)


def _relieve(account: Account, holder: str) -> bool:
    """A stint never invokes its successor, since Lambda cuts such a chain after some sixteen."""
    table = Table(account)
    roster, give_up_at = read_roster(table), time.time() + WAIT_TO_RELIEVE_S
    if roster.holder != holder or time.time() < roster.ends_at - RELIEVED_WITHIN_S:
        return False
    offer_relief(table, holder)
    while lease_holder(account) == holder and time.time() < give_up_at:
        time.sleep(LOOK_EVERY_S)
    return lease_holder(account) is None
