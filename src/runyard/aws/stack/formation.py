"""Making, changing and deleting the stack itself."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.aws.names import STACK_TAG
from runyard.aws.stack.tags import as_tags, tags_of

POLL_S = 3
# A stack in one of these has never worked, and CloudFormation will only delete it.
_STILLBORN = ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "CREATE_FAILED")
_STARTS = ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "DELETE_IN_PROGRESS")


@dataclass(frozen=True, slots=True)
class Stack:
    id: str
    status: str
    outputs: Mapping[str, str]


def find_stack(account: Account) -> Stack | None:
    """Refuses one of that name that is not runyard's."""
    name = account.names.stack
    try:
        [found] = account.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
    except AWS_ERRORS as error:
        if code_of(error) == "ValidationError" and "does not exist" in str(error):
            return None
        raise
    if tags_of(found).get(STACK_TAG) != name:
        raise AwsError(
            f"The stack {name} in {account.region} is not runyard's. Set aws.stack to another name."
        )
    outputs = {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", [])}
    return Stack(found["StackId"], found["StackStatus"], outputs)


def apply_stack(account: Account, template_url: str, parameters: Mapping[str, str]) -> Stack:
    client, name = account.client("cloudformation"), account.names.stack
    request = {
        "StackName": name,
        "TemplateURL": template_url,  # a few pools' user-data is more than a request may carry
        "Parameters": [{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        "Capabilities": ["CAPABILITY_IAM"],
        "Tags": as_tags({STACK_TAG: name}),
    }
    if (stack := _workable(account)) is None:
        client.create_stack(**request)
    else:
        try:
            client.update_stack(**request)
        except AWS_ERRORS as error:
            if "No updates are to be performed" in str(error):
                return stack
            raise
    if (stack := _settled(account)) is None:
        raise AwsError(f"The stack {name} was deleted meanwhile. Deploy again.")
    if stack.status not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
        raise _failure(account, stack, "deploy")
    return stack


def delete_stack(account: Account, meanwhile: Callable[[], object] = lambda: None) -> None:
    if _settled(account):
        account.client("cloudformation").delete_stack(StackName=account.names.stack)
    if stack := _settled(account, meanwhile):
        raise _failure(account, stack, "run this")


def _workable(account: Account) -> Stack | None:
    """Clears up after an earlier failure. None if there is no stack to update."""
    stack = _settled(account)
    if stack and stack.status in (*_STILLBORN, "DELETE_FAILED"):
        delete_stack(account)
        return None
    if stack and stack.status == "UPDATE_ROLLBACK_FAILED":
        account.client("cloudformation").continue_update_rollback(StackName=stack.id)
        return _settled(account)
    return stack


def _settled(account: Account, meanwhile: Callable[[], object] = lambda: None) -> Stack | None:
    while (stack := find_stack(account)) and stack.status.endswith("_IN_PROGRESS"):
        meanwhile()
        time.sleep(POLL_S)
    return stack


def _failure(account: Account, stack: Stack, retry: str) -> AwsError:
    # One failure cancels the resources that were under way, and they say nothing of the cause.
    causes = [
        f"  {event['LogicalResourceId']} ({event['ResourceType']}): {reason}"
        for event in _latest_events(account, stack)
        if event["ResourceStatus"].endswith(("_FAILED", "ROLLBACK_IN_PROGRESS"))
        and (reason := event.get("ResourceStatusReason"))
        and not reason.endswith("cancelled")
    ]
    heading = f"The stack {account.names.stack} failed ({stack.status}):"
    return AwsError("\n".join((heading, *reversed(causes), f"Put that right, then {retry} again.")))


def _latest_events(account: Account, stack: Stack) -> Iterator[dict[str, Any]]:
    """Those of the last operation, newest first."""
    pages = account.client("cloudformation").get_paginator("describe_stack_events")
    for event in pages.paginate(StackName=stack.id).search("StackEvents"):
        if event.get("PhysicalResourceId") == stack.id and event["ResourceStatus"] in _STARTS:
            return
        yield event
