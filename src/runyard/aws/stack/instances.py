"""The stack's live instances, as deploy and destroy must see them: asked of EC2, not of a controller."""

from dataclasses import dataclass

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.names import POOL_TAG, STACK_TAG
from runyard.aws.stack.tags import tags_of


@dataclass(frozen=True, slots=True)
class Live:
    id: str
    pool: str


def live_instances(account: Account, tag: str = STACK_TAG) -> list[Live]:
    filters = [
        {"Name": f"tag:{tag}", "Values": [account.names.stack]},
        {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]},
    ]
    pages = account.client("ec2").get_paginator("describe_instances").paginate(Filters=filters)
    return [
        Live(each["InstanceId"], tags_of(each).get(POOL_TAG, ""))
        for each in pages.search("Reservations[].Instances[]")
    ]


def end_instance(account: Account, instance_id: str) -> bool:
    """False if EC2 does not know the id, as it may not for a new one."""
    try:
        account.client("ec2").terminate_instances(InstanceIds=[instance_id])
    except AWS_ERRORS as error:
        if code_of(error) == "InvalidInstanceID.NotFound":
            return False
        raise
    return True
