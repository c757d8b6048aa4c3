"""A stack serves one fleet. Two would take each other's messages from its queues."""

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.table import Table, key

CLAIM_LASTS_S = 600  # so that a fleet whose state_dir is lost can be replaced


def claim_stack(account: Account, fleet_id: str, now: float) -> bool:
    """False while another fleet's claim lasts. Claiming again renews it."""
    table = Table(account)
    try:
        table.client.put_item(
            TableName=table.name,
            Item=key("stack", "claim")
            | {"body": {"S": fleet_id}, "until": {"N": str(int(now + CLAIM_LASTS_S))}},
            ConditionExpression="attribute_not_exists(#body) OR #body = :fleet OR #until < :now",
            ExpressionAttributeNames={"#body": "body", "#until": "until"},
            ExpressionAttributeValues={":fleet": {"S": fleet_id}, ":now": {"N": str(int(now))}},
        )
    except AWS_ERRORS as error:
        if code_of(error) == "ConditionalCheckFailedException":
            return False
        raise
    return True
