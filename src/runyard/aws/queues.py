"""The stack's queues. Each method blocks, and may raise one of `AWS_ERRORS`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runyard.aws.account import Account

HIDDEN_FOR_S = 10  # what a controller took and did not delete comes again after this
MOST_AT_ONCE = 10


@dataclass(frozen=True, slots=True)
class Message:
    body: str = field(repr=False)
    receipt: str
    sender: str  # as AWS knows it
    waited_s: float  # until it was first taken, by AWS's clock alone
    taken_before: bool


class Queue:
    def __init__(self, account: Account, name: str) -> None:
        self.name = name
        self._client = account.client("sqs")

    @cached_property
    def _url(self) -> str:
        url: str = self._client.get_queue_url(QueueName=self.name)["QueueUrl"]
        return url

    def send(self, body: str) -> None:
        self._client.send_message(QueueUrl=self._url, MessageBody=body)

    def take(self, wait_s: int, hidden_for_s: int = HIDDEN_FOR_S) -> list[Message]:
        found = self._client.receive_message(
            QueueUrl=self._url,
            MaxNumberOfMessages=MOST_AT_ONCE,
            WaitTimeSeconds=wait_s,
            VisibilityTimeout=hidden_for_s,
            AttributeNames=["All"],
        )
        return [_message(each) for each in found.get("Messages", ())]

    def has_any(self, wait_s: int) -> bool:
        """With no wait, SQS asks only some of its servers."""
        return bool(self.take(wait_s, hidden_for_s=0))

    def delete(self, messages: Sequence[Message]) -> None:
        entries = [{"Id": str(number), "ReceiptHandle": each.receipt} for number, each in enumerate(messages)]
        self._client.delete_message_batch(QueueUrl=self._url, Entries=entries)


def _message(found: dict[str, Any]) -> Message:
    about = found["Attributes"]
    waited_ms = int(about["ApproximateFirstReceiveTimestamp"]) - int(about["SentTimestamp"])
    return Message(
        found["Body"],
        found["ReceiptHandle"],
        about["SenderId"],
        waited_ms / 1000,
        int(about["ApproximateReceiveCount"]) > 1,
    )
