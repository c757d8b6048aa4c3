"""The stack's one DynamoDB table, as documents of JSON text under a partition and a name."""

from collections.abc import Iterator
from typing import Any

from runyard.aws.account import Account
from runyard.aws.names import EXPIRES, ITEM, PARTITION


def key(partition: str, item: str) -> dict[str, Any]:
    return {PARTITION: {"S": partition}, ITEM: {"S": item}}


class Table:
    """Every read is consistent. Each method may raise one of `AWS_ERRORS`."""

    def __init__(self, account: Account) -> None:
        self.name = account.names.table
        self.client = account.client("dynamodb")

    def get(self, partition: str, item: str) -> str | None:
        found = self.client.get_item(TableName=self.name, Key=key(partition, item), ConsistentRead=True)
        return found["Item"]["body"]["S"] if "Item" in found else None

    def put(self, partition: str, item: str, body: str, expires_at: float | None = None) -> None:
        """DynamoDB deletes an expired item within days, not at once."""
        expiry = {} if expires_at is None else {EXPIRES: {"N": str(int(expires_at))}}
        self.client.put_item(TableName=self.name, Item=key(partition, item) | {"body": {"S": body}} | expiry)

    def delete(self, partition: str, item: str) -> None:
        self.client.delete_item(TableName=self.name, Key=key(partition, item))

    def items(self, partition: str, after: str = "\0") -> Iterator[tuple[str, str]]:
        """Names and bodies, in the order of their names."""
        pages = self.client.get_paginator("query").paginate(
            TableName=self.name,
            ConsistentRead=True,
            KeyConditionExpression="#partition = :partition AND #item > :after",
            ExpressionAttributeNames={"#partition": PARTITION, "#item": ITEM},
            ExpressionAttributeValues={":partition": {"S": partition}, ":after": {"S": after}},
        )
        for page in pages:
            yield from ((each[ITEM]["S"], each["body"]["S"]) for each in page["Items"])
