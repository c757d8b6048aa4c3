"""An instance's end of the letters. Its role needs `dynamodb:GetItem` and `sqs:SendMessage`, no more."""

from pydantic import ValidationError

from runyard.aws.account import Account
from runyard.aws.letters import ORDERS, ORDERS_ITEM, REPORT, Orders, Report
from runyard.aws.table import Table
from runyard.wire.messages import PROTOCOL, Unreadable

# SQS refuses these, and the name of a job or a test may have one.
_ESCAPES = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


class Post:
    """Each method may raise one of `AWS_ERRORS`."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._table = Table(account)
        self._sqs = account.client("sqs")

    def orders(self) -> Orders | None:
        """Raises `Unreadable`, whose text quotes nothing: orders hold runners' keys."""
        body = self._table.get(self._account.identity["UserId"], ORDERS_ITEM)
        if body is None:
            return None
        try:
            orders = ORDERS.validate_json(body)
        except ValidationError:
            raise Unreadable("the orders are from another version of runyard") from None
        if orders.protocol != PROTOCOL:
            raise Unreadable(f"the orders are in protocol {orders.protocol}, and this agent has {PROTOCOL}")
        return orders

    def send(self, report: Report) -> None:
        account = self._account
        queue = f"{self._sqs.meta.endpoint_url}/{account.identity['Account']}/{account.names.reports_queue}"
        body = REPORT.dump_json(report).decode().translate(_ESCAPES)
        self._sqs.send_message(QueueUrl=queue, MessageBody=body)
