"""What `aws deploy` found out and decided, kept in the stack's table for the controller.

The webhook reads it from a cold start, so it does without pydantic.
"""

import json
from dataclasses import asdict, dataclass, field, fields

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.aws.table import Table

_KEY = ("stack", "deployment")


@dataclass(frozen=True, slots=True)
class Deployment:
    serverless: bool  # the one controller is the Lambda
    version: str  # of runyard
    instance_role_id: str  # AWS knows an instance as this, a colon and its id
    subnets: dict[str, list[str]]  # by pool
    webhook_url: str
    config: str = ""  # the Lambda's, as TOML; it names no file and holds no secret
    code: str = ""  # its zip's digest: a Lambda at work hands over early only if this record changes
    offers: list[list[str]] = field(default_factory=list)  # each pool's labels


def save_deployment(account: Account, deployment: Deployment) -> None:
    Table(account).put(*_KEY, json.dumps(asdict(deployment)))


def load_deployment(account: Account) -> Deployment:
    """Raises `AwsError`."""
    place = f"{account.names.stack} in {account.region}"
    try:
        body = Table(account).get(*_KEY)
    except AWS_ERRORS as error:
        if code_of(error) != "ResourceNotFoundException":
            raise AwsError(f"Cannot read the stack {place}: {error}") from error
        body = None
    if body is None:
        raise AwsError(f"There is no stack {place}. Run `runyard aws deploy`.")
    known = {each.name for each in fields(Deployment)}  # a Lambda at work reads what its successor is given
    return Deployment(**{name: value for name, value in json.loads(body).items() if name in known})
